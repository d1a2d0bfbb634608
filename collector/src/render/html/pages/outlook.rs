//! Who is next, and what to do.

use maud::{Markup, html};
use patchwatch_service::rollouts::{Advice, AdviceKind, Capacity, Forecast, HostForecast, Peak};

use crate::render::html::view::{View, host_url};
use crate::render::html::widgets;
use crate::render::words::{self, NONE};

const ADVICE_SHOWN: usize = 40;
const AT_RISK_SHOWN: usize = 10;
const TYPES_SHOWN: usize = 30;
/// A forecast past 100% is demand that cannot be met.
const GAUGE_PCT: f64 = 115.0;

pub(super) fn advice(view: Option<&View>, all: &[Advice]) -> Markup {
    html! {
        section #advice .card {
            h2 { "What to do" }

            div.advice { @for advice in all.iter().take(ADVICE_SHOWN) {
                article {
                    h3 { (heading(advice.kind)) " " span.tag { (words::cohort(&advice.cohort)) } }
                    p.sentence { (advice.text) }
                    p.quiet { (advice.measurement) }
                    @if !advice.hosts.is_empty() {
                        p.note { (widgets::host_names(view, &advice.hosts, advice.hosts.len())) }
                    }
                }
            } }
            (widgets::more(all.len(), ADVICE_SHOWN))
        }
    }
}

pub(super) fn forecast(view: Option<&View>, forecast: &Forecast) -> Markup {
    let tightest: Vec<_> = forecast.hosts.iter().rev().take(AT_RISK_SHOWN).collect();
    let is_complete = forecast.omitted_hosts == 0;
    html! {
        section #forecast .card {
            h2 { "Who is next" }
            @if forecast.text.is_empty() { (widgets::empty("No live host is waiting for this patch.")) }
            ul { @for line in &forecast.text { li { (line) } } }
            @if !tightest.is_empty() {
                h3 { "Least headroom at the daily peak" }
                p.note {
                    "Headroom is the points of CPU left under the nearer limit, in the worst likely case. "
                    span.wide { "○ now, ● with the patch and its 95% interval, │ the limit." }
                }
                (hosts(view, forecast, &tightest))
            }
            @if !forecast.capacity.is_empty() { h3 { "Capacity once all is patched" } (capacity(&forecast.capacity)) }
            @if !forecast.hosts.is_empty() {
                details {
                    summary {
                        @if is_complete { "By headroom, most first: " } @else { "By headroom, most first: the last " }
                        (words::count(forecast.hosts.len(), "host"))
                    }
                    (hosts(view, forecast, &forecast.hosts.iter().collect::<Vec<_>>()))
                }
            }
            @if !forecast.refused.is_empty() {
                details {
                    summary { "Hosts with no forecast" }
                    ul { @for refusal in forecast.refused.iter().take(TYPES_SHOWN) {
                        li { (widgets::host_names(view, &refusal.hosts, refusal.hosts.len())) ": " (refusal.reason) }
                    } }
                    (widgets::more(forecast.refused.len(), TYPES_SHOWN))
                }
            }
        }
    }
}

fn hosts(view: Option<&View>, forecast: &Forecast, hosts: &[&HostForecast]) -> Markup {
    html! {
        table.forecast {
            thead { tr {
                th { "Host" } th.wide { "Instance type" }
                th.number { "CPU" } th.gauge.wide {} th.number { "Hottest core" } th.gauge.wide {}
                th.number { "Headroom" }
            } }
            @for host in hosts { tr {
                @let (cpu, core) = host.peaks();
                th scope="row" {
                    (widgets::link(view, &host_url(&host.host), &host.host))
                    @if let Some(promoted) = &host.if_promoted { " " span.tag { "as " (promoted.role) } }
                    @if host.out_of_headroom { " " span.tag.bad { "no headroom" } }
                }
                td.wide.quiet { (host.instance_type.as_deref().unwrap_or(NONE)) }
                (peak(Some(cpu), forecast.cpu_limit_pct))
                (peak(core, forecast.core_limit_pct))
                td.number { (host.headroom_pct().round() as i64) }
            } }
        }
    }
}

fn peak(peak: Option<Peak>, limit_pct: f64) -> Markup {
    let Some(Peak { now_pct, forecast_pct, interval_pct: [low, high] }) = peak else {
        return html! { td.number { (NONE) } td.gauge.wide {} };
    };
    let at = |pct: f64| format!("{:.1}%", 100.0 * (pct / GAUGE_PCT).clamp(0.0, 1.0));
    html! {
        td.number title=(format!("95% interval {low:.0}% to {high:.0}%")) {
            span.quiet { (format!("{now_pct:.0} → ")) } b { (format!("{forecast_pct:.0}%")) }
        }
        td.gauge.wide {
            svg.regression[forecast_pct > limit_pct] {
                title { (format!("{now_pct:.0}% now; {low:.0}% to {high:.0}% with the patch")) }
                line.grid x1="0" x2="100%" y1="50%" y2="50%" {}
                line.zero x1=(at(limit_pct)) x2=(at(limit_pct)) y1="0" y2="100%" {}
                circle.hollow cx=(at(now_pct)) cy="50%" r="3" {}
                line.interval x1=(at(low)) x2=(at(high)) y1="50%" y2="50%" {}
                circle cx=(at(forecast_pct)) cy="50%" r="4" {}
            }
        }
    }
}

fn capacity(all: &[Capacity]) -> Markup {
    let has_prices = all.iter().any(|kind| kind.extra_cost_per_month.is_some());
    html! {
        div.scroll { table {
            thead { tr {
                th { "Instance type" } th.number.wide { "Hosts" } th.number { "CPU for the same work" }
                th.number { "Extra hosts to stay under the limit" }
                @if has_prices { th.number { "Their cost a month" } }
                th.number { "Or to restore all headroom" }
                @if has_prices { th.number { "Their cost a month" } }
            } }
            @for kind in all.iter().take(TYPES_SHOWN) { tr {
                th scope="row" { (kind.instance_type.as_deref().unwrap_or("unknown")) }
                td.number.wide { (words::grouped(kind.hosts)) }
                td.number { (words::percent(kind.cpu_change_pct)) }
                td.number { b { (words::grouped(kind.extra_hosts)) } }
                @if has_prices {
                    td.number { (kind.extra_cost_per_month.map_or(NONE.into(), |cost| words::grouped(cost.round() as i64))) }
                }
                td.number { b { (words::grouped(kind.extra_hosts_to_restore)) } }
                    @if has_prices { td.number { (kind.price_of(kind.extra_hosts_to_restore).map_or(NONE.into(), |cost| words::grouped(cost.round() as i64))) } }
            } }
        } }
        (widgets::more(all.len(), TYPES_SHOWN))
    }
}

fn heading(kind: AdviceKind) -> &'static str {
    match kind {
        AdviceKind::SpreadInterrupts => "Spread network interrupts",
        AdviceKind::ScaleOut => "Scale out",
        AdviceKind::EnablePcid => "Enable PCID",
        AdviceKind::UpgradeKernel => "Upgrade the kernel",
        AdviceKind::LeaveXenPv => "Leave Xen PV",
        AdviceKind::ChangeInstanceType => "Change instance type",
        AdviceKind::CheckDiskDriver => "Check the disk driver",
        AdviceKind::RaiseMtu => "Raise the MTU",
        AdviceKind::AddNicQueues => "Add NIC queues",
        AdviceKind::BatchRequests => "Batch requests",
        AdviceKind::ReduceLockContention => "Reduce lock contention",
        AdviceKind::HugePages => "Consider huge pages",
        AdviceKind::DiagnoseWithNopti => "Diagnose with nopti",
    }
}
