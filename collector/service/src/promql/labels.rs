//! What labels are usually called.

use std::net::IpAddr;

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

/// A database's exporter and the node's listen on different ports of one host.
pub fn without_port(target: &str) -> &str {
    let host = match target.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() && target.parse::<IpAddr>().is_err() => {
            host
        }
        _ => target,
    };
    host.trim_start_matches('[').trim_end_matches(']')
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_port_is_dropped_from_a_target() {
        let targets = ["db-1:9100", "db-1", "[fd00::1]:9100", "fd00::1"];
        assert_eq!(targets.map(super::without_port), ["db-1", "db-1", "fd00::1", "fd00::1"]);
    }
}
