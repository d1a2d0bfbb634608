//! Small panels whose right answers can be worked out by hand. The comparison's tests use them too.

use std::sync::Arc;

use super::{Panel, Treatment};
use crate::history::PatchHistory;
use crate::time::HOUR;
use crate::{EventKind, Grid, Labels, Measure, PatchEvent, Track};

/// The hour in which the first hosts are patched, and the number of hours.
pub(crate) const PATCH: usize = 24;
pub(crate) const HOURS: usize = 37;

pub(crate) struct Fleet {
    labels: Vec<Labels>,
    pub(crate) events: Vec<PatchEvent>,
}

impl Fleet {
    /// The first `patched` hosts are patched in the middle of hour `PATCH`.
    pub(crate) fn new(hosts: usize, patched: usize) -> Self {
        let name = |host: usize| format!("db-{host}");
        let event = |host| PatchEvent {
            rollout: "patch".into(),
            time: PATCH as i64 * HOUR + HOUR / 2,
            host: Some(name(host)),
            ..PatchEvent::default()
        };
        let labels = (0..hosts).map(|host| [("host".into(), name(host))].into()).collect();
        Self { labels, events: (0..patched).map(event).collect() }
    }

    /// Takes each value, and its load, from the host's number and the hour.
    pub(crate) fn measure(&self, at: impl Fn(usize, usize) -> (f32, f32)) -> Measure<'_> {
        let track = |(host, labels)| {
            let (values, loads): (Vec<_>, Vec<_>) = (0..HOURS).map(|hour| at(host, hour)).unzip();
            let (values, loads, spans) = (values.into(), loads.into(), Vec::new().into());
            Track { labels, first: 0, values, loads, spans, error_pct: 0.0 }
        };
        let starts = (0..HOURS as i64).map(|hour| hour * HOUR).collect();
        let tracks = self.labels.iter().enumerate().map(track).collect();
        Measure {
            grid: Arc::new(Grid { starts, width: HOUR, since: 0 }),
            tracks,
            ..Measure::default()
        }
    }

    pub(crate) fn panel<'a>(&'a self, measure: &'a Measure<'a>, treatment: Treatment) -> Panel<'a> {
        Panel::new(measure, &PatchHistory::new(&self.events, "patch"), treatment, || 0.0)
    }
}

fn assert_all_near(cells: &[super::Cell], factor: f32) {
    assert!(!cells.is_empty());
    assert!(cells.iter().all(|cell| (cell.value.exp() - factor).abs() < 2e-3), "{cells:?}");
}

#[test]
fn what_the_controls_share_is_taken_out_and_the_cost_is_left() {
    let fleet = Fleet::new(5, 2);
    let measure = fleet.measure(|host, hour| {
        let deploy = if hour >= 30 { 1.5 } else { 1.0 };
        let cost = if host < 2 && hour >= PATCH { 1.1 } else { 1.0 };
        (100.0 * (1 + host) as f32 * deploy * cost, 1.0)
    });
    let panel = fleet.panel(&measure, Treatment::default());
    for row in &panel.rows[..2] {
        // The hour with the patch in it is on neither side.
        assert_eq!((row.unpatched.len(), row.patched.len()), (24, 12));
        assert_all_near(&row.patched, 1.1);
    }
    assert_all_near(&panel.rows[4].unpatched, 1.0);
    assert!((panel.value_at(panel.rows[1].level) - 200.0).abs() < 1e-3);
}

#[test]
fn a_host_that_got_more_load_is_compared_at_equal_load() {
    let fleet = Fleet::new(4, 1);
    let measure = fleet.measure(|host, hour| {
        let more = if host == 0 && hour >= PATCH { 1.5 } else { 1.0 };
        let load = more * (1.0 + ((host + 3 * hour) % 5) as f32 / 4.0);
        (100.0 * load.sqrt(), load)
    });
    let panel = fleet.panel(&measure, Treatment { at_equal_load: true, ..Treatment::default() });
    assert_all_near(&panel.rows[0].patched, 1.0);
}

#[test]
fn a_later_mark_cuts_off_hours_only_if_the_controls_lack_it() {
    for (host, expected) in [(None, (12, 0)), (Some("db-0".into()), (5, 7))] {
        let mut fleet = Fleet::new(4, 1);
        let (rollout, kind) = ("deploy".into(), EventKind::Declared);
        fleet.events.push(PatchEvent {
            rollout,
            kind,
            host,
            time: 30 * HOUR,
            ..Default::default()
        });
        let measure = fleet.measure(|_, _| (100.0, 1.0));
        let row = &fleet.panel(&measure, Treatment::default()).rows[0];
        assert_eq!((row.patched.len(), row.doubtful.len()), expected);
    }
}
