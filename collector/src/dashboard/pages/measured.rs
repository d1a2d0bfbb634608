//! The charts of what a host, or the hosts of an instance type, measured over a range.

use chrono::Utc;
use maud::{Markup, html};
use patchwatch_store::{Span, Tier};
use patchwatch_summary::{HOUR, HostMetric, MINUTE, StreamKey, StreamMetric, Total};
use serde_json::json;

use super::peaks::{Peaks, peaks};
use super::timeline::Timeline;
use crate::api::measurements::{Latency, Reading, Subject};
use crate::api::{Api, Problem, series};
use crate::dashboard::charts::cores::Cores;
use crate::dashboard::charts::{Chart, PEAK, PENS};
use crate::dashboard::view::{DEFAULT_RANGE, View};
use crate::dashboard::widgets;
use crate::dashboard::words::{self, NONE};
use crate::tracks::{Samples, Track};

pub(super) struct Measured {
    /// They belong in a form.
    pub(super) controls: Markup,
    pub(super) body: Markup,
}

struct Drawing<'a> {
    span: Span,
    samples: &'a Samples,
    stream: Option<&'a StreamKey>,
    timeline: &'a Timeline,
    peaks: Peaks,
    is_one_host: bool,
}

const STREAMS_SHOWN: usize = 12;
const STREAMS_OFFERED: usize = 100;
const NO_REPORT: &str = "Nothing was reported in this range.";
const NO_STREAM: &str =
    "No request was timed in this range. Give the agent --statsd, --probe or --watch-port.";

pub(super) async fn sections(
    api: &Api,
    subject: Subject,
    view: &View,
) -> Result<Measured, Problem> {
    let mut span = view.span()?;
    // A young host would be a sliver at the end of an empty day.
    let born = subject.hosts().iter().map(|host| host.first_seen.timestamp_millis()).min();
    if let Some(born) = born.filter(|_| !view.is_zoomed()) {
        span.from = span.from.max(born.min(span.to - MINUTE));
    }
    // A day is as long as minutes are kept by default, and would just miss them.
    let horizon = api.context.settings.retention.horizon(Tier::Minutes, Utc::now()) + MINUTE;
    if (span.from..span.from + 2 * MINUTE).contains(&horizon) && span.length() > HOUR {
        span.from = horizon;
    }
    let is_one_host = subject.hosts().len() == 1;
    let timeline = Timeline::load(&api.context.store, &subject, span).await?;
    let reading = Reading::over(api, subject, span).await?;
    let (samples, width) = series::samples(api, &reading).await?;
    let samples = Samples::new(samples, 0);
    let (mut total, mut cores) =
        (Total::default(), Cores::new(reading.span, reading.row_ms(), is_one_host));
    let add = |start, sums: &_| {
        total.add(sums);
        cores.add(start, sums);
    };
    reading.visit(add).await?;

    let mut streams: Vec<_> = total
        .streams()
        .map(|(key, sums, timings)| (key, Latency::new(key, sums, timings)))
        .collect();
    streams.sort_by_key(|(_, latency)| std::cmp::Reverse(latency.count));
    let named = streams.iter().find(|(key, _)| stream_name(key) == view.stream);
    let stream = named.or(streams.first()).map(|(key, _)| *key);
    let peaks = peaks(api, &reading, stream, width).await?;
    let drawing =
        Drawing { span, samples: &samples, stream, timeline: &timeline, peaks, is_one_host };
    let controls = html! {
        @if streams.len() > 1 {
            select name="stream" aria-label="Latency stream" {
                @for (key, _) in streams.iter().take(STREAMS_OFFERED) { option value=(stream_name(key)) selected[Some(*key) == stream] { (stream_name(key)) } }
            }
        }
        (widgets::ranges(view, DEFAULT_RANGE))
    };
    let body = html! {
        section.card { div.figures {
            (drawing.latency()) (drawing.throughput()) (drawing.cpu()) (cores.figure())
            (drawing.syscalls()) (drawing.disks())
            // Merged, canaries keep only the cheapest host's reading.
            @if is_one_host { (drawing.canaries()) }
        } }
        @if !streams.is_empty() { section.card { (percentiles(view, &streams)) } }
        section.card { (timeline.step_table(!is_one_host)) }
    };
    Ok(Measured { controls, body })
}

impl Drawing<'_> {
    fn latency(&self) -> Markup {
        use StreamMetric::{LatencyMean, LatencyP50, LatencyP99};
        let mut chart =
            self.of_stream(&[("p50", LatencyP50), ("mean", LatencyMean), ("p99", LatencyP99)]);
        chart.line(
            if self.is_one_host { "peak p99" } else { "worst host's p99" },
            PEAK,
            &self.peaks.p99,
        );
        let note = format!(
            "Microseconds, of {}. Times are UTC.",
            self.stream.map(stream_name).unwrap_or_default()
        );
        let chart = chart
            .set("yaxis.type", "log")
            .set("yaxis.ticksuffix", "")
            .set("yaxis.tickformat", ",~r");
        chart.figure("Latency", &note, NO_STREAM)
    }

    fn throughput(&self) -> Markup {
        let chart = self.of_stream(&[
            ("requests", StreamMetric::Throughput),
            ("failures", StreamMetric::Failures),
        ]);
        let note = if self.is_one_host {
            "Of the same stream."
        } else {
            "Of the same stream, on the average host."
        };
        chart.set("yaxis.rangemode", "tozero").figure(
            "Requests",
            note,
            "No request was timed in this range.",
        )
    }

    fn cpu(&self) -> Markup {
        let own = [
            ("busy", HostMetric::CpuBusy),
            ("system", HostMetric::CpuSystem),
            ("interrupts", HostMetric::CpuInterrupt),
            ("steal", HostMetric::CpuSteal),
            ("hottest core", HostMetric::CpuHottestCore),
        ];
        let mut chart = self.of_host(&own[..own.len() - usize::from(!self.is_one_host)]);
        chart.line(if self.is_one_host { "peak" } else { "busiest host" }, PEAK, &self.peaks.cpu);
        chart.set("yaxis.range", json!([0, 101])).figure(
            "CPU",
            "Share of all cores' time.",
            NO_REPORT,
        )
    }

    fn syscalls(&self) -> Markup {
        let classes =
            HostMetric::ALL.iter().filter_map(|m| Some((m.name().strip_prefix("syscalls_")?, *m)));
        let mut chart = self.of_host(&classes.collect::<Vec<_>>());
        let mut note = if self.is_one_host {
            "Calls a second."
        } else {
            "Calls a second on the average host."
        };
        if chart.is_empty() {
            (chart, note) =
                (self.of_host(&[("all", HostMetric::Syscalls)]), "Only the total was counted.");
        }
        let if_empty = "No syscall was counted. The agent needs root, or CAP_BPF and CAP_PERFMON.";
        chart.set("yaxis.rangemode", "tozero").figure("Syscalls by class", note, if_empty)
    }

    fn disks(&self) -> Markup {
        let chart =
            self.of_host(&[("mean", HostMetric::DiskLatency)]).set("yaxis.rangemode", "tozero");
        chart.figure(
            "Disk latency",
            "Of a read or write, over all disks.",
            "No disk was used in this range.",
        )
    }

    fn canaries(&self) -> Markup {
        let chart = self.of_host(&[
            ("syscall", HostMetric::CanarySyscall),
            ("VM exit", HostMetric::CanaryVmExit),
            ("context switch", HostMetric::CanaryContextSwitch),
            ("arithmetic", HostMetric::CanaryArithmetic),
        ]);
        let note = "The cost of one operation. A patch moves these whatever the load.";
        chart.set("yaxis.rangemode", "tozero").figure(
            "Canaries",
            note,
            "No canary ran in this range.",
        )
    }

    fn of_host(&self, lines: &[(&str, HostMetric)]) -> Chart {
        let tracks = lines.iter().map(|(name, metric)| (*name, self.samples.host(*metric)));
        self.chart(tracks.collect(), lines.first().map(|(_, metric)| metric.unit()), None)
    }

    fn of_stream(&self, lines: &[(&str, StreamMetric)]) -> Chart {
        let tracks = lines
            .iter()
            .filter_map(|(name, metric)| Some((*name, self.samples.stream(self.stream?, *metric))));
        let unit = lines.first().map(|(_, metric)| metric.unit());
        self.chart(tracks.collect(), unit, self.stream.map(StreamKey::name))
    }

    fn chart(&self, tracks: Vec<(&str, Track)>, unit: Option<&str>, stream: Option<&str>) -> Chart {
        let mut chart = Chart::over_time(self.span, unit);
        for (at, ((name, track), pen)) in tracks.iter().zip(PENS).enumerate() {
            // A further line that lies on the axis would only crowd the legend.
            if at == 0 || track.points.iter().any(|point| point.value != 0.0) {
                chart.line(
                    name,
                    pen,
                    &track.points.iter().map(|p| (p.time, p.value)).collect::<Vec<_>>(),
                );
            }
        }
        let metrics: Vec<_> = tracks.iter().map(|(_, track)| track.metric).collect();
        chart.mark(&self.timeline.events(&metrics, stream), self.span);
        chart
    }
}

fn percentiles(view: &View, streams: &[(&StreamKey, Latency)]) -> Markup {
    html! {
        h2 { "Percentiles over the range" }
        div.scroll { table {
            thead { tr {
                th { "Stream" } th.number.wide { "Requests" } th.number { "p50" } th.number.wide { "p90" }
                th.number { "p99" } th.number.wide { "p99.9" } th.number { "Slowest" }
            } }
            @for (key, latency) in streams.iter().take(STREAMS_SHOWN) {
                @let us = |value: Option<f64>| value.map_or(NONE.into(), |us| words::amount(us, Some("us")));
                tr {
                    th scope="row" { a href=(view.with(|view| view.stream = stream_name(key))) { (stream_name(key)) } }
                    td.number.wide { (words::grouped(latency.count)) }
                    td.number { (us(latency.p50_us)) }
                    td.number.wide { (us(latency.p90_us)) }
                    td.number { (us(latency.p99_us)) }
                    td.number.wide { (us(latency.p999_us)) }
                    td.number { (us(latency.max_us)) }
                }
            }
        } }
        (widgets::more(streams.len(), STREAMS_SHOWN))
    }
}

fn stream_name(key: &StreamKey) -> String {
    let about = key.about().map(|host| format!(", about {host}")).unwrap_or_default();
    format!("{key} ({}{about})", key.source())
}
