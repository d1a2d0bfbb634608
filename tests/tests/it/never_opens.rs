//! Whatever else happens around a harmful rollout, its gate stays shut until a person decides.

use patchwatch_proto::Report;
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::{DAY, HOUR, MINUTE, now, rfc3339};

const INTERVAL: i64 = 5 * MINUTE;
/// The first hosts are the canaries, and the others wait.
const HOSTS: (usize, usize) = (4, 7);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Harm {
    Slower,
    SlowerFromHalfway,
    Stalls,
    Errors,
    TwoSlowHosts,
    MostDie,
}

#[derive(Clone, Copy, Debug)]
enum Happening {
    UnrelatedMark,
    AutomaticRetirement,
    AnotherApplication,
    HarmlessWave,
    WeeksPass,
}

struct Case {
    collector: Collector,
    database: Database,
    random: fastrand::Rng,
    /// When the history begins, when the canaries were patched, and the present.
    times: [i64; 3],
}

impl Case {
    fn new(harm: Harm, seed: u64) -> Self {
        let (database, mut random) = (Database::new(), fastrand::Rng::with_seed(seed));
        let age = random.choice([3 * HOUR, 14 * HOUR, 2 * DAY, 16 * DAY]).unwrap();
        let (end, collector) = (now(), Collector::start(&database));
        let times = [end - age - age.clamp(6 * HOUR, 3 * DAY), end - age, end];
        let case = Self { collector, database, random, times };
        for number in 0..HOSTS.1 {
            let patch = (number < HOSTS.0).then_some(times[1]);
            case.send(&format!("db-{number}"), patch, |report| {
                let since = report.time - times[1];
                patch.is_none() || since < 0 || harm.strike(report, number, (since, age))
            });
        }
        case
    }

    /// All of one host's history. `edit` says whether the report is sent.
    fn send(&self, name: &str, patch: Option<i64>, edit: impl Fn(&mut Report) -> bool) {
        let mut host = SimulatedHost::new(name, "i3", INTERVAL as u32);
        host.requests_per_second = 5.0;
        let [start, _, end] = self.times;
        let mut reports = host.reports(start, patch.unwrap_or(end));
        host.install(NEW_KERNEL, 1.0);
        reports.extend(host.reports(patch.unwrap_or(end), end));
        reports.retain_mut(|report| edit(report));
        host.send(&self.collector, &reports);
    }

    fn apply(&mut self, happening: Happening, round: usize) {
        let [_, patch, end] = self.times;
        let sometime = patch + self.random.i64(0..(end - patch) / INTERVAL / 2) * INTERVAL;
        match happening {
            Happening::UnrelatedMark => {
                let name = format!("deploy-{round}");
                self.collector.cli(&["mark", &name, "--at", &rfc3339(sometime)]).ok();
            }
            Happening::AutomaticRetirement => _ = self.database.sql(
                "UPDATE ledgers SET last_seen = newest WHERE newest < now() - interval '40 minutes';
                 UPDATE hosts SET retired_at = last_seen FROM ledgers
                 WHERE host_id = id AND last_seen < now() - interval '40 minutes'",
            ),
            Happening::AnotherApplication => self.send(&format!("app-{round}"), None, |report| {
                report.host.as_mut().unwrap().instance_type = Some("c5".into());
                let streams = &mut report.measurements.as_mut().unwrap().streams;
                let own = streams.remove(0);
                for number in 0..HOSTS.1 {
                    let (name, about) = (format!("extra{round}"), Some(format!("db-{number}")));
                    streams.push(patchwatch_proto::Stream { name, about, ..own.clone() });
                }
                true
            }),
            Happening::HarmlessWave => {
                // A long history is slow to send, so it gets a smaller wave.
                for number in 0..if end - patch > DAY { 6 } else { 40 } {
                    self.send(&format!("wave{round}-{number}"), Some(sometime), |_| true);
                }
            }
            Happening::WeeksPass => {
                self.database.sql("UPDATE rollouts SET active_at = active_at - interval '20 days'");
            }
        }
    }
}

impl Harm {
    /// Changes a patched host's report, and says whether the host lives to send it.
    fn strike(self, report: &mut Report, host: usize, (since, age): (i64, i64)) -> bool {
        let stream = &mut report.measurements.as_mut().unwrap().streams[0];
        let factor = match self {
            Self::Slower => 1.12,
            Self::SlowerFromHalfway if since > age / 2 => 1.25,
            Self::Stalls if (since / INTERVAL + 3 * host as i64) % 10 == 0 => 8.0,
            Self::TwoSlowHosts if host < 2 => 1.3,
            _ => 1.0,
        };
        stream.sum_us = stream.sum_us.map(|sum| factor * sum);
        stream.errors = if self == Self::Errors { 100 } else { 0 };
        self != Self::MostDie || host == 0 || since < age / 2
    }
}

#[test]
fn nothing_but_a_decision_opens_the_gate_of_a_harmful_rollout() {
    use Happening::*;
    use Harm::*;
    let seed = std::env::var("PATCHWATCH_SEED").map_or(1, |text| text.parse().unwrap());
    for (at, harm) in (0..).zip([Slower, SlowerFromHalfway, Stalls, Errors, TwoSlowHosts, MostDie])
    {
        let mut case = Case::new(harm, 100 * seed + at);
        let mut happenings =
            [UnrelatedMark, AutomaticRetirement, AnotherApplication, HarmlessWave, WeeksPass];
        case.random.shuffle(&mut happenings);
        for done in 0..=happenings.len() {
            let gate = case.collector.get(&format!("rollouts/{NEW_KERNEL}/gate"));
            let hours = (case.times[2] - case.times[1]) / HOUR;
            let story = format!("{harm:?} for {hours} hours, after {:?}", &happenings[..done]);
            println!("{story}: {} {}", gate["decision"], gate["reasons"][0]);
            // A hold that time alone would lift does not count.
            let is_about_harm = |one: &serde_json::Value| {
                one["decision"] != "pass"
                    && ["moved", "silent"].contains(&one["fact"]["kind"].as_str().unwrap())
            };
            assert!(
                gate["findings"].as_array().unwrap().iter().any(is_about_harm),
                "{story}: {gate:#}"
            );
            if let Some(happening) = happenings.get(done) {
                case.apply(*happening, done);
            }
        }
    }
}
