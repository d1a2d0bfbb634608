//! Sampled percentiles against always-on ones, from agents that take turns on steady load.
//!
//! In `accuracy` both agents run at once, so the windows see a server under two sets of hooks.

use std::time::Instant;

use patchwatch_proto::Histogram;

use crate::load::Load;
use crate::support::agent::{Agent, reporting};
use crate::support::collector::MockCollector;

pub(crate) fn run(seconds: u64) {
    let (load, collector) = (Load::redis(), MockCollector::start(None));
    let mut timings = [Histogram::default(), Histogram::default()];
    let (began, mut pairs) = (Instant::now(), 0);
    while began.elapsed().as_secs() < seconds {
        // The sampling agent's first interval begins exact, so its second is taken.
        for ((budget, intervals), timings) in
            [("0.5%", 2), ("off", 1)].into_iter().zip(&mut timings)
        {
            let state = tempfile::tempdir().unwrap();
            let flags = format!("--interval 1s --overhead-budget {budget} {}", load.watch());
            collector.deliveries().clear();
            let agent = Agent::start(&mut reporting(&collector.url, state.path(), &flags));
            let report = collector.wait_for(intervals).remove(intervals - 1);
            agent.kill();
            for stream in report.measurements.unwrap().streams {
                timings.merge_encoded(&stream.histogram).unwrap();
            }
        }
        pairs += 1;
    }
    for (what, quantile) in [("p50", 0.5), ("p99", 0.99)] {
        let [sampled, exact] = timings.each_ref().map(|all| all.quantile_us(quantile).unwrap());
        let change = 100.0 * (sampled / exact - 1.0);
        println!("{what} over {pairs} pairs: {sampled:.1} us against {exact:.1}, {change:+.2}%");
    }
}
