//! `compare_runs` on simulated runs whose true cost is known.

use patchwatch_analysis::{Comparison, Options, RunResult, Verdict, compare_runs};

fn result(case: usize, run: usize, value: f64) -> RunResult {
    let labels = [("workload".to_owned(), format!("q{case}"))].into();
    RunResult { labels, metric: "runtime".into(), run: (run, 0), value, ..RunResult::default() }
}

fn one_case(values: &[f64]) -> Vec<RunResult> {
    values.iter().enumerate().map(|(run, value)| result(0, run, *value)).collect()
}

fn compare(before: &[RunResult], after: &[RunResult]) -> Comparison {
    compare_runs(before, after, &Options::default()).0.remove(0)
}

#[test]
fn the_interval_is_welchs() {
    let logs = |values: [f64; 6]| one_case(&values.map(|value| (value / 100.0).exp()));
    let found = compare(&logs([0., 1., 2., 3., 4., 5.]), &logs([10., 11., 12., 13., 14., 15.]));
    // The standard error is 1.080 hundredths, and t is 2.228 at ten degrees of freedom.
    let [low, high] = found.change.interval_pct.unwrap().map(|pct| (pct / 100.0).ln_1p() * 100.0);
    assert!((low - 7.593).abs() < 0.001 && (high - 12.407).abs() < 0.001, "{low} {high}");
    assert_eq!(found.change.verdict, Verdict::Regression);
}

#[test]
fn the_interval_is_exact_at_one_degree_of_freedom() {
    let found = compare(&one_case(&[100.0, 102.0]), &one_case(&[120.0, 120.0001])).change;
    let [low, high] = found.interval_pct.unwrap();
    assert!((low - 4.8).abs() < 0.05 && (high - 34.7).abs() < 0.05, "{low} {high}");
    assert_eq!(found.verdict, Verdict::Regression);
}

#[test]
fn one_run_a_side_gives_a_difference_and_no_verdict_however_many_cases_agree() {
    let side = |cost: f64| (0..100).map(|case| result(case, 0, cost * (1 + case) as f64)).collect();
    let sides: [Vec<_>; 2] = [side(1.0), side(1.5)];
    let found = compare(&sides[0], &sides[1]).change;
    assert_eq!((found.verdict, found.interval_pct), (Verdict::InsufficientData, None));
    assert!((found.change_pct - 50.0).abs() < 1e-9);
}

#[test]
fn runs_cut_to_whole_seconds_are_not_taken_for_exact() {
    let found = compare(&one_case(&[18.0; 3]), &one_case(&[19.0; 3]));
    assert_eq!(found.change.verdict, Verdict::Inconclusive);
}

#[test]
fn a_case_that_one_side_lacks_is_named_and_stays_out_of_the_mean() {
    let (before, mut after) = (one_case(&[10.1, 10.2]), one_case(&[10.2, 10.1]));
    after.push(result(7, 0, 900.0));
    let (found, unmatched) = compare_runs(&before, &after, &Options::default());
    assert!(found[0].change.change_pct.abs() < 1e-9);
    assert_eq!((unmatched.len(), unmatched[0].only), (1, "after"));
}

#[test]
fn intervals_hold_the_true_cost_though_whole_runs_are_slow_or_fast() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut normal = move || (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0;
    for (runs, shared) in [(2, 0.03), (3, 0.0), (5, 0.03), (20, 0.03)] {
        let (mut held, mut all_cases_held) = (0, 0);
        for _ in 0..400 {
            let [before, after] = [1.0, 1.05].map(|cost: f64| {
                let mut results = Vec::new();
                for run in 0..runs {
                    let luck = shared * normal();
                    let mut value = |case| cost * (case as f64 + luck + 0.02 * normal()).exp();
                    results.extend((0..8).map(|case| result(case, run, value(case))));
                }
                results
            });
            let found = compare(&before, &after);
            let holds =
                |interval: Option<[f64; 2]>| interval.is_some_and(|[a, b]| a < 5.0 && 5.0 < b);
            held += usize::from(holds(found.change.interval_pct));
            all_cases_held += usize::from(found.cases.iter().all(|c| holds(c.change.interval_pct)));
        }
        println!("{runs} runs: {held} and {all_cases_held} of 400");
        assert!(held >= 368 && all_cases_held >= 368, "{runs} runs: {held}, {all_cases_held}");
    }
}
