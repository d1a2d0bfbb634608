//! The table of kernel functions, as text and HTML both show it.

use patchwatch_analysis::{FunctionCost, FunctionCosts};

use super::words::{amount, count};

pub(super) const HEADER: [&str; 6] =
    ["Function", "Before", "After", "Added", "95% interval", "What it is"];

pub(super) fn title(costs: &FunctionCosts) -> String {
    format!(
        "CPU time for each {}, from profiles of {} and {}",
        if costs.per_request { "request" } else { "second" },
        count(costs.patched_hosts, "patched host"),
        count(costs.control_hosts, "control")
    )
}

/// The greatest cost first, and the total last.
pub(super) fn rows(costs: &FunctionCosts) -> Vec<[String; 6]> {
    let time = |value| amount(value, Some("us"));
    let row = |name: &str, cost: &FunctionCost, job: &str| {
        let interval = cost.interval_us.map(time).join(" to ");
        [
            name.into(),
            time(cost.before_us),
            time(cost.after_us),
            time(cost.added_us),
            interval,
            job.into(),
        ]
    };
    let functions = costs.functions.iter();
    let functions =
        functions.map(|cost| row(&cost.function, cost, cost.family.map_or("", |job| job.words())));
    let own_code = costs
        .own_code
        .iter()
        .map(|cost| row(&cost.function, cost, "the database, outside the kernel"));
    let total = row("[all]", &costs.total, "the databases and interrupt work");
    functions.chain(own_code).chain([total]).collect()
}
