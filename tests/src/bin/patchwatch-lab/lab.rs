//! The collector and its guests, and what can be done to them and asked about them.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Instant;

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::receiver::Receiver;
use patchwatch_tests::{eventually, now, rfc3339, until};
use serde_json::{Value, json};

use crate::guest::{Guest, Level, Setup};

pub(crate) struct Lab {
    pub(crate) guests: Vec<Guest>,
    pub(crate) receiver: Receiver,
    pub(crate) collector: Collector,
    _database: Database,
    began: Instant,
}

impl Lab {
    /// Boots `count` guests, with these further variables for `tests/lab/init`.
    pub(crate) fn start(images: PathBuf, count: usize, level: Level, variables: &str) -> Self {
        let database = Database::new();
        let collector = Collector::start(&database);
        let receiver = Receiver::register(&collector, &[]);
        let token = collector.post("tokens", json!({"name": "lab", "scope": "ingest"}));
        let variables = format!(
            "PATCHWATCH_TOKEN={} PATCHWATCH_AGENT_INTERVAL=1s \
             PATCHWATCH_AGENT_LABEL=instance_type=qemu {variables}",
            token["token"].as_str().unwrap()
        );
        let setup = Setup { images, collector_port: collector.port, variables };
        let mut guests =
            Vec::from_iter((1..=count).map(|n| Guest::new(&format!("lab-{n}"), level, &setup)));
        let began = Instant::now();
        guests.iter_mut().for_each(Guest::boot);
        Self { guests, receiver, collector, _database: database, began }
    }

    pub(crate) fn say(&self, text: &str) {
        println!("{:>4} s  {text}", self.began.elapsed().as_secs());
    }

    /// The host as the API shows it, or null before its first report.
    pub(crate) fn host(&self, guest: usize) -> Value {
        let mut hosts = self.collector.items("hosts").into_iter();
        hosts.find(|host| host["name"] == self.guests[guest].name).unwrap_or_default()
    }

    pub(crate) fn items(&self, guest: usize, route: &str) -> Vec<Value> {
        self.collector.items(&format!("hosts/{}/{route}", self.guests[guest].name))
    }

    pub(crate) fn stored(&self, guest: usize) -> u64 {
        self.host(guest)["reports"].as_u64().unwrap_or(0)
    }

    /// Waits until every guest has sent `reports` more from its current boot. Returns that time.
    pub(crate) fn run_for(&mut self, reports: u64) -> Range<i64> {
        let began = now();
        let due = |at: usize| self.stored(at).max(self.guests[at].made) + reports;
        for (at, due) in Vec::from_iter((0..self.guests.len()).map(due)).into_iter().enumerate() {
            // Each report gets its own time limit, so a slow machine passes while it makes progress.
            for count in self.stored(at) + 1..=due {
                until(&format!("{} has sent {count} reports", self.guests[at].name), || {
                    self.guests[at].assert_running();
                    self.stored(at) >= count
                });
            }
        }
        began..now()
    }

    /// Reboots these guests into `level`, each with reports left on its disk.
    pub(crate) fn reboot(&mut self, wave: &[usize], level: Level) {
        for &at in wave {
            self.guests[at].shut_down("reboot");
            let guest = &mut self.guests[at];
            assert!(guest.spooled > 0, "{} had nothing to carry over", guest.name);
            guest.level = level;
            guest.boot();
            let Guest { name, spooled, .. } = &self.guests[at];
            let Level { series, option } = level;
            self.say(&format!(
                "{name} reboots into Linux {series} with {option}; {spooled} reports wait on its disk"
            ));
        }
        self.run_for(3);
    }

    /// The median of a host's metric over a time.
    pub(crate) fn median(&self, guest: usize, metric: &str, time: &Range<i64>) -> f64 {
        let (from, to) = (rfc3339(time.start), rfc3339(time.end));
        let route = format!("series?metric={metric}&from={from}&to={to}");
        let series =
            eventually(&format!("there is a {metric}"), || self.items(guest, &route).pop());
        let points = series["points"].as_array().unwrap().iter();
        let mut values = Vec::from_iter(points.map(|point| point["value"].as_f64().unwrap()));
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    }
}
