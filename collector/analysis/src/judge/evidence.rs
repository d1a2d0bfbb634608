//! Says in words what a verdict compared, and what it left out and why.

use std::collections::{BTreeMap, BTreeSet};

use crate::comparison::{Comparison, Effect};
use crate::history::PatchHistory;
use crate::panel::{FEWEST_BLOCKS, Row};
use crate::stats::percent;
use crate::study::Study;
use crate::time::{in_words, span_in_words};
use crate::words::{count, some_of};
use crate::{EventKind, Measure, label};

/// The hosts that the patched ones were measured against.
pub(super) fn controls<'a>(study: &Study<'a>, whole: &Comparison) -> BTreeSet<&'a str> {
    let rows = &study.panel.rows;
    let mut hosts = BTreeSet::from_iter(whole.controls.iter().filter_map(|one| rows[one.row].host));
    if is_replaced(study, whole) {
        hosts.extend(rows.iter().filter(|row| row.before > 0).filter_map(|row| row.host));
    }
    hosts
}

/// Whether most patched hosts are new machines, which have only their peers to be compared with.
pub(super) fn is_replaced(study: &Study, whole: &Comparison) -> bool {
    let is_new = |row: &Row| row.loan.is_some_and(|loan| loan.lender.is_none());
    2 * whole.patched.iter().filter(|host| is_new(&study.panel.rows[host.row])).count()
        > whole.patched.len()
}

/// The comparison in a few words, for a table.
pub(super) fn compared_with(study: &Study, whole: &Comparison) -> String {
    let (controls, rows) = (controls(study, whole).len(), &study.panel.rows);
    if is_replaced(study, whole) {
        count(controls, "unpatched host") + ", other machines"
    } else if whole.uncontrolled > 0.5 {
        format!("the {} before, no controls", history_in_words(study))
    } else if controls == 0 {
        "unpatched series, at the same time".to_owned()
    } else if whole.controls.iter().any(|host| rows[host.row].arrival.is_some()) {
        // In waves, a host is a control until its own turn.
        format!("{} while unpatched", count(controls, "host"))
    } else {
        format!("{}, at the same time", count(controls, "unpatched host"))
    }
}

fn history_in_words(study: &Study) -> String {
    let panel = &study.panel;
    span_in_words(panel.arrival.unwrap_or(0) - panel.grid.starts[0])
}

/// The evidence, in sentences, for a study that has a verdict.
pub(super) fn of_verdict(study: &Study, whole: &Comparison, effect: &Effect) -> Vec<String> {
    let (panel, grid) = (&study.panel, study.panel.grid);
    let names = |hosts: BTreeSet<&str>, noun: &str| match hosts.len() {
        0 => format!("the {noun}s"),
        number => format!("{} ({})", count(number, noun), some_of(&Vec::from_iter(hosts))),
    };
    let rows = || whole.patched.iter().map(|host| &panel.rows[host.row]);
    let patched = names(rows().filter_map(|row| row.host).collect(), "patched host");
    let (controls, past) = (names(controls(study, whole), "host"), history_in_words(study));
    let from = in_words(grid.starts[whole.columns.0 as usize].max(panel.arrival.unwrap_or(0)));
    let to = in_words(grid.starts[whole.columns.1 as usize] + grid.width);
    let mut lines = vec![format!("Compared {patched} from {from} to {to} with ")];
    lines[0] += &if is_replaced(study, whole) {
        format!(
            "{controls} without the patch. They are different machines, so the interval includes how much machines differ."
        )
    } else if whole.uncontrolled > 0.5 {
        format!(
            "the {past} before. This is weaker evidence than controls give: anything else that changed then counts too."
        )
    } else {
        format!("{controls} while unpatched, and with the {past} before.")
    };
    if let Some(until) = study.controls_until {
        lines.push(format!(
            "Patched and unpatched hosts last ran side by side at {}. The verdict is the one that they gave, and \
             later hours can only hold the gate.",
            in_words(until)
        ));
    }
    lines.extend(weights(study, whole, effect));
    if study.warm_up.cut >= grid.width {
        lines.push(format!(
            "Left out the first {} after each patch or restart, as warm-up.",
            span_in_words(study.warm_up.cut)
        ));
    }
    if let Some(stalls) = effect.estimate.stalls {
        let (spikes, cost) = (count(stalls.count, "spike"), percent(panel.sign * stalls.cost(0.0)));
        let effect = if stalls.recur {
            "They recur, so they count, and make"
        } else {
            "That may be an accident, and would make"
        };
        lines.push(format!(
            "The patched hosts had {spikes}, more than unpatched hosts have. {effect} {cost:+.1}%."
        ));
    }
    let load = percent(effect.load_shift);
    if panel.is_closed_loop {
        lines.push("Load follows this metric, as with clients that wait for each reply, so it is not allowed for.".into());
    } else if panel.load.is_some() && load.abs() >= 3.0 {
        lines.push(format!(
            "Load differed by {load:+.0}% on the patched side, which is allowed for."
        ));
    }
    if effect.estimate.fading + effect.estimate.one_sided[0].sqrt()
        > 2.0 * effect.estimate.variance.sqrt()
    {
        lines.push("Caches may still be warming, so the cost may yet fall.".into());
    }
    let heirs = Vec::from_iter(
        rows()
            .filter(|row| row.loan.is_some_and(|loan| loan.lender.is_some()))
            .filter_map(|row| row.host),
    );
    if !heirs.is_empty() {
        lines.push(format!(
            "Compared with the machine that had their place in the cluster before them: {}.",
            some_of(&heirs)
        ));
    }
    if let [Some(_)] = Vec::from_iter(rows().map(|row| row.host))[..] {
        lines.push(
            "Only one host is patched, and one host cannot show how others will fare.".into(),
        );
    }
    lines
}

/// Which patched hosts the estimate mostly rests on, and which have no part in it.
fn weights(study: &Study, whole: &Comparison, effect: &Effect) -> Vec<String> {
    let (panel, mut lines) = (&study.panel, Vec::new());
    let (mut shares, mut outliers) = (BTreeMap::<&str, f64>::new(), Vec::new());
    for (change, share) in whole.patched.iter().zip(&effect.shares) {
        let Some(host) = panel.rows[change.row].host else { continue };
        if *share > 0.0 {
            *shares.entry(host).or_default() += share;
        } else {
            outliers.push(format!(
                "{host} {:+.1}%",
                percent(panel.sign * (change.value - whole.controls_change()))
            ));
        }
    }
    let mut shares = Vec::from_iter(shares);
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    if let [(_, most), .., (_, least)] = shares[..]
        && most > 2.0 * least
    {
        let named = Vec::from_iter(
            shares.iter().map(|(host, share)| format!("{host} {:.0}%", 100.0 * share)),
        );
        lines.push(format!(
            "Stable hosts, and those patched for longer, carry more of the weight: {}.",
            some_of(&named)
        ));
    }
    if !outliers.is_empty() {
        lines.push(format!(
            "Judged apart for moving far more than any peer, which is worth a look: {}.",
            some_of(&outliers)
        ));
    }
    lines
}

/// Says which data are missing, for a study that has no verdict.
pub(super) fn of_missing_data(
    study: &Study,
    measure: &Measure,
    history: &PatchHistory,
) -> Vec<String> {
    let (panel, grid) = (&study.panel, study.panel.grid);
    let mut lines = vec![if lacks_baseline(study) {
        format!(
            "Too little history: a verdict needs {} of the same workload and version from before the patch, \
             and waiting will not bring that.",
            span_in_words((FEWEST_BLOCKS as i64 + 2) * grid.width)
        )
    } else {
        let needed = span_in_words(panel.fewest_patched() as i64 * grid.width);
        format!("A verdict needs {needed} of patched measurements after warm-up.")
    }];
    // A declared date with all of the data on one side of it may be mistyped.
    let dates = measure.tracks.iter().filter_map(|track| history.arrival(track.labels));
    let date =
        dates.filter(|event| event.kind == EventKind::Declared).map(|event| event.time).min();
    let lives = || measure.tracks.iter().filter_map(|track| track.lifetime(grid));
    if let Some(((date, first), last)) =
        date.zip(lives().map(|life| life.0).min()).zip(lives().map(|life| life.1).max())
        && (date <= first || date > last)
    {
        let [date, first, last] = [date, first, last].map(in_words);
        lines.push(format!("The patch is dated {date}, but the data run from {first} to {last}."));
    }
    lines
}

/// Whether there are too few unpatched blocks, which waiting cannot change.
pub(super) fn lacks_baseline(study: &Study) -> bool {
    let rows = &study.panel.rows;
    rows.iter().all(|row| row.unpatched.len() < FEWEST_BLOCKS + 2)
}

/// Notes on workloads, days left out, rollbacks, and other rollouts.
pub(super) fn of_events(study: &Study, measure: &Measure, history: &PatchHistory) -> Vec<String> {
    let (mut lines, tracks) = (Vec::new(), || measure.tracks.iter());
    if BTreeSet::from_iter(tracks().filter_map(|track| track.label(label::WORKLOAD))).len() > 1 {
        lines.push(
            "Workloads are combined by geometric mean, each compared only with itself.".into(),
        );
    }
    if tracks().filter_map(|track| history.arrival(track.labels)).any(|event| event.whole_day) {
        lines.push("The day of the patch is left out, since its hour is not known.".into());
    }
    for (other, coincides) in &study.panel.other_rollouts {
        lines.push(match coincides {
            true => {
                format!("Rollout {other} came at the same time, and the two cannot be told apart.")
            }
            false => {
                format!("Rollout {other} is judged apart: what it changed is not in this verdict.")
            }
        });
    }
    let rolled_back = tracks()
        .filter(|track| history.is_rolled_back(track.labels))
        .filter_map(|track| track.host());
    let rolled_back = Vec::from_iter(BTreeSet::from_iter(rolled_back));
    if !rolled_back.is_empty() {
        lines.push(format!("Rolled back, and unpatched from then on: {}.", some_of(&rolled_back)));
    }
    lines
}
