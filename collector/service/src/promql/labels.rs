//! What labels are usually called.

use patchwatch_store::Labels;

/// The label that holds a metric's name.
pub const NAME: &str = "__name__";

/// Those that name the machine that a series comes from, the likeliest first.
pub const HOST_LABELS: [&str; 4] = ["host", "hostname", "node", "instance"];
pub const TYPE_LABELS: [&str; 5] = [
    "instance_type",
    "node_kubernetes_io_instance_type",
    "label_node_kubernetes_io_instance_type",
    "machine_type",
    "vm_size",
];

/// Whether PromQL takes a name without quotes.
pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A label as the exporter gave it. Prometheus renames it if the target has one of that name too, as
/// a Helm chart's targets have a `release`.
pub fn own_label<'a>(labels: &'a Labels, name: &str) -> Option<&'a str> {
    labels.get(&format!("exported_{name}")).or(labels.get(name)).map(String::as_str)
}

/// From the `given` label, or else from one of the usual ones.
pub fn instance_type<'a>(labels: &'a Labels, given: Option<&str>) -> Option<&'a str> {
    let names = given.as_ref().map_or(&TYPE_LABELS[..], std::slice::from_ref);
    names.iter().find_map(|name| labels.get(*name)).map(String::as_str)
}
