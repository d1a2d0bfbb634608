//! Comparisons whose right answers can be worked out by hand.

use super::estimate::sum_of_variances;
use super::{Comparer, Estimate, Slice};
use crate::panel::Treatment;
use crate::panel::tests::{Fleet, PATCH};

/// The estimate for three patched hosts and three controls. `cost` gives the factor for a patched host and hour. Every
/// fourth hour has three times the load.
fn estimate(slice: Slice, cost: impl Fn(usize, usize) -> f32) -> Estimate {
    let fleet = Fleet::new(6, 3);
    let measure = fleet.measure(|host, hour| {
        let cost = if host < 3 && hour > PATCH { cost(host, hour) } else { 1.0 };
        (100.0 * cost, if hour % 4 == 0 { 3.0 } else { 1.0 })
    });
    let panel = fleet.panel(&measure, Treatment { by_requests: true, ..Treatment::default() });
    Comparer::new(&panel, false, (0.0, 0.0)).compare(slice).unwrap().effect().estimate
}

fn assert_near(found: f64, exact: f64) {
    assert!((found - exact).abs() < 1e-3, "{found} for {exact}");
}

#[test]
fn hosts_that_agree_leave_only_the_luck_of_their_reboots() {
    let found = estimate(Slice::All, |_, _| 1.1);
    assert_near(found.change().exp(), 1.1);
    // 0.8% over the root of three, times Student's t for 30 degrees of freedom.
    assert_near(found.interval(0.025)[1] - found.change(), 2.042 * 0.008 / 3f64.sqrt());
}

#[test]
fn hosts_that_disagree_widen_the_interval_to_their_standard_error() {
    let found = estimate(Slice::All, |host, _| (0.1 * host as f32).exp());
    assert_near(found.change(), 0.1);
    assert_near(found.variance.sqrt(), 0.1 / 3f64.sqrt());
}

#[test]
fn a_cost_at_the_peak_counts_by_its_requests_and_in_full_in_the_busiest_hours() {
    let cost = |_, hour| if hour % 4 == 0 { 1.5 } else { 1.0 };
    // The three busy hours have a load of 3 each and the other nine have 1 each, so the busy hours weigh half.
    assert_near(estimate(Slice::All, cost).change().exp(), 1.25);
    assert_near(estimate(Slice::Busiest, cost).change().exp(), 1.5);
    assert_near(estimate(Slice::Columns(29, 32), cost).change(), 0.0);
}

#[test]
fn stalls_that_only_patched_hosts_have_count_in_full() {
    let found =
        estimate(Slice::All, |_, hour| if [27, 30, 33].contains(&hour) { 4.0 } else { 1.0 });
    assert_near(found.level, 0.0);
    // Three hours of weight 1 are each 3 above the level, and the total weight is 18.
    assert_near(found.change().exp(), 1.5);
}

#[test]
fn degrees_of_freedom_combine_by_satterthwaites_rule() {
    assert_eq!(sum_of_variances(&[(1.0, 4.0), (1.0, 4.0)]), (2.0, 8.0));
    assert_eq!(sum_of_variances(&[(3.0, 3.0), (1.0, 1.0)]), (4.0, 4.0));
}
