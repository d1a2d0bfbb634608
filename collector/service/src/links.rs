//! The paths of the dashboard's pages, to which alerts link too.

use patchwatch_analysis::cohort_name;
use patchwatch_store::Labels;

/// Text as one segment of a path, or one value of a query.
pub fn encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

pub fn host_url(name: &str) -> String {
    format!("/hosts/{}", encoded(name))
}

pub fn instance_type_url(name: &str, simulated: bool) -> String {
    let filter = if simulated { "?label=simulated%3Dtrue" } else { "" };
    format!("/instance-types/{}{filter}", encoded(name))
}

pub fn rollout_url(id: &str) -> String {
    format!("/rollouts/{}", encoded(id))
}

pub fn cohort_url(rollout: &str, cohort: &Labels) -> String {
    format!("{}?cohort={}", rollout_url(rollout), encoded(&cohort_name(cohort)))
}
