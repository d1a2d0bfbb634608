//! The rules that a report must meet to be stored.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Count, Histogram, Host, Measurements, Profile, Report, Stream, limits};

/// What is wrong with a report, and how to put it right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

/// Checks a host name, stream name, label or tag. `what` names it in the error.
pub fn check_name(what: &str, name: &str) -> Result<(), Invalid> {
    require(!name.is_empty(), || format!("{what} is empty; give it a value"))?;
    check_text(what, name, limits::NAME_BYTES)
}

impl Report {
    pub fn validate(&self) -> Result<(), Invalid> {
        require(self.sequence < 1 << 63, || "sequence must be below 2^63".into())?;
        let host = self.host.as_ref();
        host.ok_or_else(|| Invalid("host is missing; send at least its name".into()))?
            .validate()?;
        self.profile.iter().try_for_each(Profile::validate)?;
        let missing = || Invalid("measurements is missing; send at least its millis".into());
        self.measurements.as_ref().ok_or_else(missing)?.validate()
    }
}

impl Host {
    pub fn validate(&self) -> Result<(), Invalid> {
        check_name("host.name", &self.name)?;
        require(!matches!(&*self.name, "." | ".."), || {
            "host.name cannot be a URL's path segment; choose another".into()
        })?;
        self.instance_type.iter().try_for_each(|name| check_name("host.instance_type", name))?;
        let (least, most) = (limits::MIN_INTERVAL_MS, limits::MAX_INTERVAL_MS);
        require((least..=most).contains(&self.interval_ms), || {
            format!("host.interval_ms is {}; it must be from {least} to {most}", self.interval_ms)
        })?;
        check_text("host.boot_id", &self.boot_id, limits::NAME_BYTES)?;
        check_text("host.agent_version", &self.agent_version, limits::NAME_BYTES)?;
        check_map("host.labels", &self.labels, limits::LABELS, limits::NAME_BYTES)?;
        check_map("host.context", &self.context, limits::ENTRIES, limits::TEXT_BYTES)?;
        check_length("host.unavailable", self.unavailable.len(), limits::ENTRIES)?;
        for (sampler, why) in &self.unavailable {
            check_name("a key of host.unavailable", sampler)?;
            check_text("a reason in host.unavailable", &why.reason, limits::TEXT_BYTES)?;
            check_text("a remedy in host.unavailable", &why.remedy, limits::TEXT_BYTES)?;
        }
        let Some(print) = &self.fingerprint else { return Ok(()) };
        check_map("mitigations", &print.mitigations, limits::ENTRIES, limits::TEXT_BYTES)?;
        check_map("database_flags", &print.database_flags, limits::ENTRIES, limits::NAME_BYTES)?;
        check_length("boot_options", print.boot_options.len(), limits::ENTRIES)?;
        for text in print.kernel_build.iter().chain(&print.live_patches) {
            check_text("kernel_build or live_patches", text, limits::TEXT_BYTES)?;
        }
        let mut names = print.kernel.iter().chain(&print.microcode).chain(&print.boot_options);
        names.try_for_each(|name| check_name("a kernel, microcode or boot option", name))
    }
}

impl Measurements {
    pub fn validate(&self) -> Result<(), Invalid> {
        require((1..=WEEK_MS).contains(&self.millis), || {
            format!("measurements.millis is {}; give the interval's length", self.millis)
        })?;
        check_unique("cpus", self.cpus.iter().map(|cpu| cpu.cpu), limits::CPUS)?;
        let streams = self.streams.iter().map(|s| (&s.name, &s.source, &s.tags, &s.about));
        check_unique("streams", streams, limits::STREAMS)?;
        check_unique("databases", self.databases.iter().map(|d| &d.name), limits::DATABASES)?;
        check_unique("disks", self.disks.iter().map(|disk| &disk.name), limits::DISKS)?;
        check_length("dropped", self.dropped.len(), limits::ENTRIES)?;
        self.dropped.keys().try_for_each(|key| check_name("a key of dropped", key))?;
        check_length("kernel_faults", self.kernel_faults.len(), limits::FAULT_KINDS)?;
        self.kernel_faults
            .keys()
            .try_for_each(|kind| check_name("a kind of kernel_faults", kind))?;
        check_map(
            "faulting_functions",
            &self.faulting_functions,
            limits::FAULT_KINDS,
            limits::NAME_BYTES,
        )?;
        let mut lags = self.databases.iter().filter_map(|database| database.replication_lag_ms);
        lags.try_for_each(|lag| check_number("a database's replication_lag_ms", lag))?;
        self.disks.iter().try_for_each(|disk| check_name("a disk's name", &disk.name))?;
        self.databases.iter().try_for_each(|d| check_name("a database's name", &d.name))?;
        self.streams.iter().try_for_each(|stream| stream.validate(self.millis))?;

        let syscalls = self.databases.iter().filter_map(|d| d.syscalls).chain(self.syscalls);
        let counts = syscalls.filter_map(|syscalls| syscalls.total);
        let counts = counts.chain(self.databases.iter().filter_map(|d| d.requests));
        let errors = counts.filter_map(|count: Count| count.standard_error);
        let canaries = self.canaries.iter();
        let canaries = canaries
            .flat_map(|c| [c.syscall_ns, c.vm_exit_ns, c.context_switch_ns, c.arithmetic_ns]);
        let mut numbers = errors.chain(canaries.flatten());
        numbers.try_for_each(|number| check_number("a canary or standard error", number.into()))
    }
}

impl Profile {
    pub fn validate(&self) -> Result<(), Invalid> {
        require((1..=WEEK_MS).contains(&self.millis), || {
            format!("profile.millis is {}; give the time that it covers", self.millis)
        })?;
        let names = self.functions.iter().map(|function| &function.name);
        check_unique("profile.functions", names.clone(), limits::PROFILE_ENTRIES)?;
        names.into_iter().try_for_each(|name| check_name("a function's name", name))?;
        check_length("profile.calls", self.calls.len(), limits::PROFILE_ENTRIES)?;
        let is_linked = self.calls.iter().enumerate().all(|(at, call)| {
            call.caller as usize <= at && (call.function as usize) < self.functions.len()
        });
        require(is_linked, || "a call must follow its caller and name a listed function".into())?;
        let of_functions =
            self.functions.iter().flat_map(|function| [function.own, function.total]);
        let of_calls = self.calls.iter().map(|call| call.own);
        let requests = self.requests.iter().flat_map(|count| [count.count, count.millis]);
        let mut counts =
            of_functions.chain(of_calls).chain(requests).chain([self.user, self.kernel]);
        require(counts.all(|count| count < 1 << 44), || {
            "a profile's counts must be below 2^44".into()
        })
    }
}

/// A billion a second is far more than any host serves.
const MOST_TIMINGS_PER_MS: u64 = 1_000_000;

impl Stream {
    /// In a report that is `millis` long.
    pub fn validate(&self, millis: u64) -> Result<(), Invalid> {
        check_name("a stream's name", &self.name)?;
        self.about.iter().try_for_each(|host| check_name("a stream's about", host))?;
        // Any name will do, so that a newer agent's source costs it none of its other readings.
        check_name("a stream's source", &self.source)?;
        check_map("a stream's tags", &self.tags, limits::LABELS, limits::NAME_BYTES)?;
        let edges =
            self.buckets.iter().flat_map(|one| [Some(one.ratio), one.lowest_us, one.highest_us]);
        let mut numbers =
            edges.chain([self.standard_error]).flatten().map(f64::from).chain(self.sum_us);
        numbers.try_for_each(|number| {
            check_number("a stream's sum, edge or standard error", number)
        })?;
        let count = Histogram::count_encoded(&self.histogram);
        let count = count.map_err(|error| Invalid(format!("stream {:?}: {error}", self.name)))?;
        let attempts = count.saturating_add(self.errors).saturating_add(self.timeouts);
        require(attempts <= millis.max(1000).saturating_mul(MOST_TIMINGS_PER_MS), || {
            format!(
                "stream {:?} has {attempts} requests in {millis} ms; send only those of the report's own interval",
                self.name
            )
        })?;
        let mean_us = self.sum_us.unwrap_or(0.0) / count.max(1) as f64;
        require(mean_us <= 1e6 || mean_us <= self.longest_mean_us(), || {
            format!(
                "stream {:?} has a sum_us of {mean_us:.0} per request, which its histogram rules out; check the unit",
                self.name
            )
        })
    }

    /// An application's last bucket has no end, and a sample may miss the slowest request.
    fn longest_mean_us(&self) -> f64 {
        let slowest = || Some(Histogram::decode(&self.histogram).ok()?.quantiles_us([1.0])?[0]);
        let is_exact = self.buckets.is_none() && self.standard_error.is_none();
        slowest().filter(|_| is_exact).map_or(86_400e6, |us| 10.0 * us)
    }
}

/// The longest interval accepted. It is generous because suspending a machine stretches one
/// interval.
const WEEK_MS: u64 = 7 * 24 * 3_600_000;

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid(problem())) }
}

fn check_number(what: &str, number: f64) -> Result<(), Invalid> {
    require((0.0..1e30).contains(&number), || {
        format!("{what} is {number}; leave out a reading that is not a number from 0 up")
    })
}

fn check_text(what: &str, text: &str, most: usize) -> Result<(), Invalid> {
    require(text.len() <= most, || {
        format!("{what} has {} bytes; shorten it to {most}", text.len())
    })?;
    require(!text.chars().any(char::is_control), || {
        format!("{what} has a control character in {text:?}; remove it")
    })
}

fn check_length(what: &str, length: usize, most: usize) -> Result<(), Invalid> {
    require(length <= most, || format!("{what} has {length} entries; send at most {most}"))
}

fn check_map(
    what: &str,
    map: &BTreeMap<String, String>,
    most: usize,
    value_bytes: usize,
) -> Result<(), Invalid> {
    check_length(what, map.len(), most)?;
    map.iter().try_for_each(|(key, value)| {
        require(!key.is_empty(), || format!("{what} has an empty key; give it a name"))?;
        check_text(what, key, limits::NAME_BYTES)?;
        check_text(what, value, value_bytes)
    })
}

fn check_unique<K: Ord + std::fmt::Debug>(
    what: &str,
    keys: impl ExactSizeIterator<Item = K>,
    most: usize,
) -> Result<(), Invalid> {
    check_length(what, keys.len(), most)?;
    let mut seen = BTreeSet::new();
    for key in keys {
        if let Some(key) = seen.replace(key) {
            return Err(Invalid(format!("{what} lists {key:?} twice; merge the two")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use prost::Message;
    use serde_json::json;

    use super::*;

    fn sample() -> serde_json::Value {
        json!({
            "sequence": 7, "time": "2018-01-03T10:00:00Z",
            "host": {"name": "db-1", "interval_ms": 10000},
            "measurements": {"millis": 10000, "cpus": [{"cpu": 0, "idle": 1000}],
                "streams": [{"name": "get", "source": "statsd", "histogram": [[250, 3]]}]}
        })
    }

    #[test]
    fn restarts_and_oom_kills_may_be_absent_from_json() {
        let json = json!({"millis": 1, "databases": [{"name": "a"}, {"name": "b", "restarts": 0}]});
        let sums: Measurements = serde_json::from_value(json).unwrap();
        let read = [sums.oom_kills, sums.databases[0].restarts, sums.databases[1].restarts];
        assert_eq!(read, [None, None, Some(0)]);
    }

    #[test]
    fn each_fault_is_named() {
        for (path, value, expected) in [
            ("/host/name", json!(""), "host.name is empty"),
            ("/host/name", json!("a\0b"), "control character"),
            ("/host/interval_ms", json!(0), "from 100 to 300000"),
            ("/measurements", json!(null), "measurements is missing"),
            ("/measurements/cpus", json!([{"cpu": 1}, {"cpu": 1}]), "cpus lists 1 twice"),
            ("/measurements/streams/0/source", json!(""), "source is empty"),
        ] {
            let mut report = sample();
            *report.pointer_mut(path).unwrap() = value;
            let error = serde_json::from_value::<Report>(report).unwrap().validate().unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_damaged_report_that_passes_still_decodes(at in 0..64_usize, byte: u8) {
            let mut bytes = serde_json::from_value::<Report>(sample()).unwrap().encode_to_vec();
            let at = at % bytes.len();
            bytes[at] = byte;
            if let Ok(report) = Report::decode(&*bytes) && report.validate().is_ok() {
                for stream in report.measurements.unwrap().streams {
                    prop_assert!(Histogram::decode(&stream.histogram).is_ok());
                }
            }
        }
    }
}
