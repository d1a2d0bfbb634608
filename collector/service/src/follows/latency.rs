//! Reading each host's requests and their time, window by window.

use std::collections::BTreeMap;

use patchwatch_proto::{check_name, without_port};

use super::buckets::{self, Shapes};
use super::queries::{Rises, Selector, Window};
use crate::promql::{Matrix, NativeBucket, Prometheus, QueryError, Steps};

/// The most samples that one query may return, which bounds a round's memory. Beyond it, the batch is halved.
pub(super) const MOST_SAMPLES: usize = 1_000_000;
/// (falls, steps): a counter that falls more often than this within so many steps has several writers.
const MOST_FALLS: (usize, i64) = (3, 60);
/// (share, requests): a restart takes a counter to near zero, meaning under this share of its highest
/// value or under this many requests. A counter that falls without getting that low has several writers.
const NEAR_ZERO: (f64, u32) = (0.1, 1000);

/// One host's requests in one window, in the metric's own unit.
#[derive(Clone, Default)]
pub(super) struct Timed {
    pub(super) count: f64,
    pub(super) sum: Option<f64>,
    pub(super) errors: f64,
    /// They add up to `count`. Empty unless the spread of all its requests is known.
    pub(super) buckets: Vec<NativeBucket>,
    /// Several processes write one of the host's series, so these figures are meaningless.
    pub(super) is_shared: bool,
}

/// By target, and then by the end of the window.
pub(super) type Timings = BTreeMap<String, BTreeMap<i64, Timed>>;

/// The series of a histogram or a summary. A fleet may have several forms of it at once.
pub(super) struct Histograms {
    pub(super) timings: Selector,
    pub(super) errors: Option<Selector>,
    pub(super) host_label: String,
    /// This field and the next two are in PromQL syntax: the host label, the label that marks
    /// failed requests, and the labels that tell copies apart.
    pub(super) by: String,
    pub(super) error_label: Option<String>,
    pub(super) copies: String,
    pub(super) is_classic: bool,
    pub(super) is_native: bool,
    /// How a classic histogram labels its buckets: `le` in Prometheus, or `vmrange` in VictoriaMetrics.
    pub(super) has_le: bool,
    pub(super) has_vmrange: bool,
    pub(super) step_ms: i64,
}

/// The questions about one batch of hosts.
struct Batch<'a> {
    of: &'a Histograms,
    server: &'a mut Prometheus,
    steps: Steps,
    rises: Rises<'a>,
}

impl Histograms {
    pub(super) fn has_buckets(&self) -> bool {
        self.is_native || self.has_le || self.has_vmrange
    }

    /// The selectors for the histogram's classic and native forms, whichever exist.
    pub(super) fn series(&self, of: &Selector) -> Vec<String> {
        let forms = [(self.is_classic, "_count"), (self.is_native, "")];
        forms
            .into_iter()
            .filter(|(is_there, _)| *is_there)
            .map(|(_, suffix)| of.text(suffix))
            .collect()
    }

    pub(super) async fn read(
        &self,
        server: &mut Prometheus,
        targets: &[&str],
        (steps, window): (Steps, Window),
    ) -> Result<Timings, QueryError> {
        let all = self.timings.of_hosts(&self.by, targets.iter().copied());
        // A new series in a process that was already known must have started at zero, as a series of errors does.
        let seen = Vec::from_iter(self.series(&all).iter().map(|series| window.continuing(series)));
        let born = format!(" and on ({}, instance, job) ({})", self.by, seen.join(" or "));
        let rises = Rises { window, by: &self.by, copies: &self.copies, born: None };
        let mut batch = Batch { of: self, server, steps, rises };
        // Failed requests are kept apart: they are often fast, and would look like an improvement.
        let with_error = |test: &str| {
            self.error_label.as_ref().map(|label| all.and(&format!("{label}{test}\"\"")))
        };
        let timings = with_error("=").unwrap_or_else(|| all.clone());
        let mut read = Timings::new();
        if self.is_classic {
            read = batch.classic(&timings, &born).await?;
        }
        if self.is_native {
            merge(&mut read, batch.native(&timings).await?);
        }
        if read.is_empty() && self.error_label.is_none() {
            return Ok(read);
        }
        let from_birth = Rises { born: Some(&born), ..rises };
        let errors = match (&self.errors, with_error("!=")) {
            (Some(errors), _) => vec![
                from_birth.counter(&errors.of_hosts(&self.by, targets.iter().copied()).text("")),
            ],
            (None, Some(failed)) => {
                let classic = self.is_classic.then(|| from_birth.counter(&failed.text("_count")));
                let native = self.is_native.then(|| {
                    from_birth.native((&failed.text(""), &self.unless_classic(&failed)), "count")
                });
                classic.into_iter().chain(native).collect()
            }
            (None, None) => Vec::new(),
        };
        for query in errors {
            add(&mut read, &self.host_label, &batch.ask(&query).await?, |timed, errors| {
                timed.errors += errors
            });
        }
        batch.mark_shared(&timings, &mut read).await?;
        Ok(read)
    }

    /// A client may export both forms of one histogram. The classic one counts then, since it is exact.
    fn unless_classic(&self, of: &Selector) -> String {
        if self.is_classic { format!(" unless {}", of.text("_count")) } else { String::new() }
    }
}

impl Batch<'_> {
    async fn ask(&mut self, query: &str) -> Result<Matrix, QueryError> {
        self.server.range(query, self.steps, MOST_SAMPLES, |_| {}).await
    }

    /// `total` writes the query for the `count` or the `sum`.
    async fn totals(&mut self, total: impl Fn(&str) -> String) -> Result<Timings, QueryError> {
        let (mut read, label) = (Timings::new(), &self.of.host_label);
        add(&mut read, label, &self.ask(&total("count")).await?, |timed, count| {
            timed.count += count
        });
        if !read.is_empty() {
            add(&mut read, label, &self.ask(&total("sum")).await?, |timed, sum| {
                *timed.sum.get_or_insert(0.0) += sum
            });
        }
        Ok(read)
    }

    async fn classic(&mut self, timings: &Selector, born: &str) -> Result<Timings, QueryError> {
        let (of, rises) = (self.of, self.rises);
        let mut read =
            self.totals(|part| rises.counter(&timings.text(&format!("_{part}")))).await?;
        if read.is_empty() || !of.has_le && !of.has_vmrange {
            return Ok(read);
        }
        let by = format!("{}, le, vmrange", of.by);
        // VictoriaMetrics's clients begin a bucket's series with its first request.
        let rises = Rises { by: &by, born: Some(born).filter(|_| of.has_vmrange), ..rises };
        if !of.has_vmrange {
            let shapes = buckets::classic(
                &of.host_label,
                &self.ask(&rises.change(&timings.text("_bucket"))).await?,
            );
            shape(&mut read, shapes, |count, total| (total - count).abs() <= 0.01 * count);
        }
        if let Some(lacking) = self.lacking(timings, &read) {
            let shapes = buckets::classic(
                &of.host_label,
                &self.ask(&rises.counter(&lacking.text("_bucket"))).await?,
            );
            // Some of a host's clients may export a summary, which has no buckets. So half of the count is enough.
            shape(&mut read, shapes, |count, total| 2.0 * total >= count);
        }
        Ok(read)
    }

    async fn native(&mut self, timings: &Selector) -> Result<Timings, QueryError> {
        let (of, rises, except) = (self.of, self.rises, self.of.unless_classic(timings));
        let mut read = self.totals(|part| rises.native((&timings.text(""), &except), part)).await?;
        // `increase` needs two samples, which may lie further apart than the windows.
        let Window { width_ms, lookback_ms } = rises.window;
        for millis in [2 * width_ms, width_ms + lookback_ms] {
            let Some(lacking) = self.lacking(timings, &read) else { break };
            let query =
                format!("sum by ({}) (increase({}[{millis}ms]){except})", of.by, lacking.text(""));
            shape(
                &mut read,
                buckets::native(&of.host_label, self.ask(&query).await?),
                |_, total| total > 0.0,
            );
        }
        Ok(read)
    }

    /// The series of the hosts that have a window with requests and no buckets, if there are any.
    fn lacking(&self, timings: &Selector, read: &Timings) -> Option<Selector> {
        let lacks = |windows: &BTreeMap<i64, Timed>| windows.values().any(Timed::lacks_buckets);
        let mut hosts = read
            .iter()
            .filter(|(_, windows)| lacks(windows))
            .map(|(host, _)| host.as_str())
            .peekable();
        hosts.peek().is_some().then(|| timings.of_hosts(&self.of.by, hosts))
    }

    /// Marks the windows in which several processes write one series. Otherwise each fall of the
    /// counter would look like a restart, and its whole total would be counted again.
    async fn mark_shared(
        &mut self,
        timings: &Selector,
        read: &mut Timings,
    ) -> Result<(), QueryError> {
        let (of, (most, steps)) = (self.of, MOST_FALLS);
        let millis = (steps * of.step_ms).max(self.steps.step);
        let classic = of.is_classic.then(|| format!("{}[{millis}ms]", timings.text("_count")));
        let native = of
            .is_native
            .then(|| format!("histogram_count({})[{millis}ms:{}ms]", timings.text(""), of.step_ms));
        let is_shared = |counts: String| {
            let (share, least) = NEAR_ZERO;
            let [falls, low, high] =
                ["resets", "min_over_time", "max_over_time"].map(|of| format!("{of}({counts})"));
            format!("{falls} > {most} or ({falls} > 0 and {low} > {share} * {high} > {least})")
        };
        // The second query reads the samples five times, so it runs only if the first finds a counter that fell.
        let ranges = Vec::from_iter(classic.into_iter().chain(native));
        let falls = Vec::from_iter(ranges.iter().map(|counts| format!("resets({counts}) > 0")));
        let fallen = self.ask(&format!("max by ({}) ({})", of.by, falls.join(" or "))).await?;
        if fallen.is_empty() {
            return Ok(());
        }
        let shared = Vec::from_iter(ranges.into_iter().map(is_shared)).join(" or ");
        for (labels, samples) in self.ask(&format!("max by ({}) ({shared})", of.by)).await? {
            let host =
                labels.get(&of.host_label).and_then(|value| read.get_mut(without_port(value)));
            for (end, timed) in host.into_iter().flatten() {
                timed.is_shared |=
                    samples.values.iter().any(|(time, _)| (*end..end + millis).contains(time));
            }
        }
        Ok(())
    }
}

impl Timed {
    fn lacks_buckets(&self) -> bool {
        self.count > 0.0 && self.buckets.is_empty()
    }
}

/// A label's value without its port. `None` if that is not a valid host name.
pub(super) fn target(value: &str) -> Option<String> {
    Some(without_port(value).to_owned())
        .filter(|name| check_name("", name).is_ok() && !matches!(&**name, "." | ".."))
}

pub(super) fn add(
    read: &mut Timings,
    label: &str,
    matrix: &Matrix,
    mut add: impl FnMut(&mut Timed, f64),
) {
    for (labels, samples) in matrix {
        let Some(target) = labels.get(label).and_then(|value| target(value)) else { continue };
        let windows = read.entry(target).or_default();
        for &(end, value) in samples.values.iter().filter(|(_, value)| (0.0..1e18).contains(value))
        {
            add(windows.entry(end).or_default(), value);
        }
    }
}

/// Adds buckets to each window that has none, scaled to the window's count. `fits` is given that
/// count and the buckets' total, and decides whether they are close enough.
fn shape(read: &mut Timings, shapes: Shapes, fits: fn(f64, f64) -> bool) {
    for ((target, end), mut buckets) in shapes {
        let timed = read.get_mut(&target).and_then(|windows| windows.get_mut(&end));
        buckets.retain(|[lower, upper, share]| lower <= upper && (0.0..1e18).contains(share));
        let total: f64 = buckets.iter().map(|bucket| bucket[2]).sum();
        if let Some(timed) = timed.filter(|timed| timed.lacks_buckets() && fits(timed.count, total))
        {
            buckets.iter_mut().for_each(|bucket| bucket[2] *= timed.count / total);
            timed.buckets = buckets;
        }
    }
}

fn merge(read: &mut Timings, more: Timings) {
    for (target, windows) in more {
        let own = read.entry(target).or_default();
        for (end, other) in windows {
            let timed = own.entry(end).or_default();
            match timed.lacks_buckets() || other.lacks_buckets() {
                true => timed.buckets.clear(),
                false => timed.buckets.extend(other.buckets),
            }
            timed.count += other.count;
            timed.sum = timed.sum.into_iter().chain(other.sum).reduce(|a, b| a + b);
        }
    }
}
