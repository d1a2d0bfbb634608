//! The charts of what a host, or the hosts of an instance type, measured over a range.

use maud::{Markup, html};
use patchwatch_service::measurements::MetricSeries;
use patchwatch_service::overview::{Absence, Activity};
use patchwatch_service::time_of;
use patchwatch_summary::{HostMetric, StreamKey, StreamMetric};
use serde_json::json;

use super::timeline;
use crate::render::html::charts::{Chart, PEAK, PENS, cores};
use crate::render::html::view::{DEFAULT_RANGE, View, encoded};
use crate::render::html::widgets;
use crate::render::words::{self, NONE};

struct Drawing<'a>(&'a Activity);

const STREAMS_SHOWN: usize = 12;
const STREAMS_OFFERED: usize = 100;
const NO_REPORT: &str = "Nothing was reported in this range.";
const NO_STREAM: &str = "No request was timed in this range. Use `patchwatch follow`, or give the agent --otlp, --statsd or --probe.";

/// They belong in a form.
pub(super) fn controls(Activity { streams, chosen, .. }: &Activity, view: &View) -> Markup {
    html! {
        @if streams.len() > 1 {
            select name="stream" aria-label="Latency stream" {
                @for (key, _) in streams.iter().take(STREAMS_OFFERED) { option value=(key.full_name()) selected[Some(key) == chosen.as_ref()] { (key.full_name()) } }
            }
        }
        (widgets::ranges(view, DEFAULT_RANGE))
    }
}

/// `url` is the page's own, without its query.
pub(super) fn sections(activity: &Activity, view: &View, url: &str) -> Markup {
    let drawing = Drawing(activity);
    if let Some(absence) = activity.absence {
        let why = match absence {
            Absence::NoHost => {
                "No host of this type has those labels, so there is nothing to draw."
            }
            Absence::NoReport => NO_REPORT,
        };
        return html! { section.card { (widgets::empty(why)) } };
    }
    html! {
        section.card { div.figures {
            (drawing.latency()) (drawing.throughput()) (drawing.cpu()) (cores::figure(&activity.cores))
            (drawing.syscalls()) (drawing.disks()) (drawing.signals())
            // Merged, canaries keep only the cheapest host's reading.
            @if activity.is_one_host { (drawing.canaries()) }
        } (downloads(activity, view, url)) }
        @if !activity.streams.is_empty() { section.card { (percentiles(view, activity)) } }
        section.card { (timeline::step_table(activity)) }
    }
}

fn downloads(activity: &Activity, view: &View, url: &str) -> Markup {
    let time = |millis| encoded(&time_of(millis).to_rfc3339());
    let labels: String =
        view.label.iter().map(|label| format!("&label={}", encoded(label))).collect();
    let range = format!("from={}&to={}{labels}", time(activity.span.from), time(activity.span.to));
    html! { p.note {
        "Download " a href={ (url) "/series.csv?" (range) } { "these series as CSV" }
        @if let Some(stream) = &activity.chosen {
            " or " a href={ (url) "/latency.hlog?" (range) "&stream=" (encoded(stream.name())) } { "the stream as an HdrHistogram log" }
        }
        "."
    } }
}

impl Drawing<'_> {
    fn latency(&self) -> Markup {
        use StreamMetric::{LatencyMean, LatencyP50, LatencyP99};
        let mut chart =
            self.of_stream(&[("p50", LatencyP50), ("mean", LatencyMean), ("p99", LatencyP99)]);
        chart.line(
            if self.0.is_one_host { "peak p99" } else { "worst host's p99" },
            PEAK,
            &self.0.peaks.p99,
        );
        let chosen = self.0.streams.iter().find(|(key, _)| Some(key) == self.0.chosen.as_ref());
        let error = chosen.and_then(|(_, latency)| latency.percentile_error_pct);
        let error = error
            .map(|error| format!(" Percentiles may be off by {error:.0}%."))
            .unwrap_or_default();
        let note = format!(
            "Microseconds, of {}.{error} Times are UTC.",
            self.0.chosen.as_ref().map(StreamKey::full_name).unwrap_or_default()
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
        let note = if self.0.is_one_host {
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
        let mut chart = self.of_host(&own[..own.len() - usize::from(!self.0.is_one_host)]);
        chart.line(
            if self.0.is_one_host { "peak" } else { "busiest host" },
            PEAK,
            &self.0.peaks.cpu,
        );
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
        let mut note = if self.0.is_one_host {
            "Calls a second."
        } else {
            "Calls a second on the average host."
        };
        if chart.is_empty() {
            (chart, note) =
                (self.of_host(&[("all", HostMetric::Syscalls)]), "Only the total was counted.");
        }
        let if_empty = "No syscall was counted. A host's page says under \"What it cannot measure\" why, if it has an agent.";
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

    /// Only those that the hosts have.
    fn signals(&self) -> Markup {
        use HostMetric::{
            DiskFlushLatency, DiskStall, MajorFaults, MemoryAvailable, MemoryKernel,
            ReclaimedPages, ReplicationLag, TcpRetransmits,
        };
        let all = [
            (
                "Memory",
                "Bytes, at their worst.",
                &[("available", MemoryAvailable), ("the kernel's own", MemoryKernel)][..],
            ),
            (
                "Memory shortage",
                "Pages a second.",
                &[("major faults", MajorFaults), ("reclaimed", ReclaimedPages)],
            ),
            ("Disk flushes", "The mean time of one.", &[("flush", DiskFlushLatency)]),
            ("Disk stalls", "Share of the time in which a task waited.", &[("stalled", DiskStall)]),
            (
                "TCP retransmits",
                "Share of the segments sent.",
                &[("retransmitted", TcpRetransmits)],
            ),
            ("Replication lag", "At its worst.", &[("lag", ReplicationLag)]),
        ];
        html! { @for (title, note, lines) in all {
            @let chart = self.of_host(lines).set("yaxis.rangemode", "tozero");
            @if !chart.is_empty() { (chart.figure(title, note, NO_REPORT)) }
        } }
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
            "Syscall benchmark",
            note,
            "It did not run in this range.",
        )
    }

    fn of_host(&self, lines: &[(&str, HostMetric)]) -> Chart {
        let all = lines.iter().map(|(name, metric)| (*name, self.0.samples.host(*metric)));
        self.chart(all.collect(), lines.first().map(|(_, metric)| metric.row().unit), None)
    }

    fn of_stream(&self, lines: &[(&str, StreamMetric)]) -> Chart {
        let all = lines.iter().filter_map(|(name, metric)| {
            Some((*name, self.0.samples.stream(self.0.chosen.as_ref()?, *metric)))
        });
        let unit = lines.first().map(|(_, metric)| metric.row().unit);
        self.chart(all.collect(), unit, self.0.chosen.as_ref().map(StreamKey::name))
    }

    fn chart(
        &self,
        all: Vec<(&str, MetricSeries)>,
        unit: Option<&str>,
        stream: Option<&str>,
    ) -> Chart {
        let mut chart = Chart::over_time(self.0.span, unit);
        for (at, ((name, series), pen)) in all.iter().zip(PENS).enumerate() {
            // A further line that lies on the axis would only crowd the legend.
            if at == 0 || series.points.iter().any(|point| point.value != 0.0) {
                chart.line(
                    name,
                    pen,
                    &series.points.iter().map(|p| (p.time, p.value)).collect::<Vec<_>>(),
                );
            }
        }
        let metrics: Vec<_> = all.iter().map(|(_, series)| series.metric).collect();
        chart.mark(&timeline::markers(self.0, &metrics, stream), self.0.span);
        chart
    }
}

fn percentiles(view: &View, Activity { streams, covered, .. }: &Activity) -> Markup {
    html! {
        h2 { "Percentiles" }
        p.note { "Of " (words::stamp(time_of(covered.from))) " to " (words::stamp(time_of(covered.to).min(chrono::Utc::now()))) " UTC. Older data is kept by the whole minute or hour." }
        div.scroll { table {
            thead { tr {
                th { "Stream" } th.number.wide { "Requests" } th.number { "Mean" } th.number { "p50" } th.number.wide { "p90" }
                th.number { "p99" } th.number.wide { "p99.9" } th.number { "Slowest" } th.number.wide { "Percentiles may be off by" }
            } }
            @for (key, latency) in streams.iter().take(STREAMS_SHOWN) {
                @let us = |value: Option<f64>| value.map_or(NONE.into(), |us| words::amount(us, Some("us")));
                tr {
                    th scope="row" { a href=(view.with(|view| view.stream = key.full_name())) { (key.full_name()) } }
                    td.number.wide { (words::grouped(latency.count)) }
                    td.number { (us(latency.mean_us)) }
                    td.number { (us(latency.p50_us)) }
                    td.number.wide { (us(latency.p90_us)) }
                    td.number { (us(latency.p99_us)) }
                    td.number.wide { (us(latency.p999_us)) }
                    td.number { (us(latency.max_us)) }
                    td.number.wide { (latency.percentile_error_pct.map_or(NONE.into(), |error| format!("{error:.0}%"))) }
                }
            }
        } }
        (widgets::more(streams.len(), STREAMS_SHOWN))
    }
}
