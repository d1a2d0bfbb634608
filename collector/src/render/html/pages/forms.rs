//! The forms with which an admin acts. A reader who may not is told how to.

use std::collections::BTreeSet;

use maud::{Markup, html};
use patchwatch_analysis::{Decision, Fact, Finding, Gate, Impact};
use patchwatch_service::overview::RolloutOverview;
use patchwatch_service::{Labels, labels};

use crate::render::html::view::{View, encoded, host_url, rollout_url};

/// Empty for a reader who may change nothing. By default it leads back to this view.
fn form(view: &View, action: &str, next: Option<&str>, fields: &Markup) -> Markup {
    html! {
        @if let Some(key) = &view.form_key {
            form.controls.action method="post" action=(action) {
                input type="hidden" name="form_key" value=(key);
                input type="hidden" name="next" value=(next.map_or_else(|| view.address(), String::from));
                (fields)
            }
        }
    }
}

fn folded(view: &View, title: &str, is_open: bool, form: &Markup) -> Markup {
    keyed(view, (title, title), is_open, form)
}

/// The `key` tells it from the page's other forms, so that a refresh keeps the right one open.
fn keyed(view: &View, (title, key): (&str, &str), is_open: bool, form: &Markup) -> Markup {
    html! { @if view.form_key.is_some() { details.act data-key=(key) open[is_open] { summary { (title) } (form) } } }
}

fn reason(label: &str) -> Markup {
    html! { input.long name="reason" placeholder=(label) aria-label=(label) maxlength="2000" required; }
}

/// A single button that acts on the acceptance, mark or silence with this id.
pub(super) fn button(view: &View, action: &str, next: Option<&str>, id: i64, text: &str) -> Markup {
    form(view, action, next, &html! { input type="hidden" name="id" value=(id); button { (text) } })
}

/// `chosen` is the cohort that the page shows in detail.
pub(super) fn decisions(view: &View, found: &RolloutOverview, chosen: Option<&Impact>) -> Markup {
    let (rollout, url) = (&found.rollout, rollout_url(&found.rollout.id));
    let action = |name: &str| format!("{url}/{name}");
    // The gate needs the whole interval inside the limit, and that moves a little with new data.
    let enough = chosen
        .and_then(Impact::cost_interval_pct)
        .map(|[_, most]| (1.1 * most).ceil())
        .filter(|most| *most > 0.0);
    let accept = html! {
        label { "Up to" input.short type="number" name="up_to" value=[enough] min="0" step="any" required; "%" }
        label { "on" input name="where" value=[chosen.map(|impact| labels::in_words(&impact.cohort))] placeholder="all hosts"; }
        (reason("Why the cost is worth paying"))
        button.primary { "Accept" }
    };
    let dismiss = html! { (reason("Why it needs no watching")) button { "Dismiss" } };
    let note = html! { (reason("For the timeline")) button { "Add note" } };
    html! {
        div.actions {
            @if view.form_key.is_none() {
                p.note { "To accept, pause or silence it here, " a href={ "/sign-in?next=" (encoded(&view.address())) } { "sign in with an admin token" } "." }
            }
            (folded(view, "Accept the cost", found.gate.decision == Decision::Fail, &form(view, &action("accept"), None, &accept)))
            (steering(view, found))
            (waive(view, &action("waive"), &found.gate))
            (silence(view, &[("rollout".into(), rollout.id.clone())].into()))
            @if rollout.dismissed.is_none() { (folded(view, "Dismiss", false, &form(view, &action("dismiss"), None, &dismiss))) }
            (folded(view, "Add a note", false, &form(view, &action("note"), None, &note)))
        }
    }
}

/// Starts the rollout, pauses it or resumes it, whichever can be done.
fn steering(view: &View, found: &RolloutOverview) -> Markup {
    let action = |name: &str| format!("{}/{name}", rollout_url(&found.rollout.id));
    let start = html! {
        label { "On" input name="where" placeholder="all hosts"; }
        label { "first" input name="first" placeholder="such as env=staging"; }
        label { "within" input.short type="number" name="hours" min="1" placeholder="any"; "hours" }
        label { input type="checkbox" name="standalone" value="true"; "hosts in no cluster too, with downtime" }
        button.primary { "Start" }
    };
    let pause = html! { (reason("Why")) button { "Pause" } };
    let resume = html! { button.primary { "Resume" } };
    match &found.started {
        None if found.hosts.waiting.is_empty() => html! {},
        None => {
            folded(view, "Start giving permits", false, &form(view, &action("start"), None, &start))
        }
        Some(started) if started.paused.is_some() => {
            folded(view, "Resume", true, &form(view, &action("resume"), None, &resume))
        }
        Some(_) => folded(view, "Pause", false, &form(view, &action("pause"), None, &pause)),
    }
}

/// Offers the checks that hold the gate, and those that are waived.
fn waive(view: &View, action: &str, gate: &Gate) -> Markup {
    let may_change =
        |one: &&Finding| one.decision != Decision::Pass || matches!(one.fact, Fact::Waived { .. });
    let checks = BTreeSet::from_iter(gate.told().filter(may_change).map(|one| one.check));
    let fields = html! {
        select name="check" aria-label="Check" { @for check in &checks { option { (check) } } }
        label { "on" input name="where" placeholder="all hosts"; }
        label { "for" input.short type="number" name="hours" value="24" min="0" required; "hours (0 ends a waiver)" }
        (reason("Why it can be set aside"))
        button { "Waive" }
    };
    html! { @if !checks.is_empty() { (folded(view, "Waive a check", false, &form(view, action, None, &fields))) } }
}

pub(super) fn silence(view: &View, selector: &Labels) -> Markup {
    let fields = html! {
        @for (name, value) in selector { input type="hidden" name="where" value={ (name) "=" (value) }; }
        label { "Alerts of " (labels::in_words(selector)) " for" input.short type="number" name="hours" value="2" min="1" required; "hours" }
        input.long name="reason" placeholder="Why" aria-label="Why" maxlength="200";
        button { "Silence" }
    };
    keyed(
        view,
        ("Silence", &labels::in_words(selector)),
        false,
        &form(view, "/silences", None, &fields),
    )
}

pub(super) fn mark(view: &View, selector: &str) -> Markup {
    let fields = html! {
        input name="name" placeholder="Rollout's name" aria-label="Rollout's name" required;
        label { "at" input.long name="at" placeholder="now, 2018-01-03 or 2018-01-03T14:00:00Z"; }
        label { "on" input name="where" value=(selector) placeholder="all hosts"; }
        button { "Mark" }
    };
    folded(view, "Mark a patch that hosts cannot see", false, &form(view, "/marks", None, &fields))
}

pub(super) fn retire(view: &View, host: &str) -> Markup {
    let fields = html! { span.quiet { "Its silence then holds up no gate. It returns if it reports again." } button { "Retire" } };
    folded(view, "Retire", false, &form(view, &format!("{}/retire", host_url(host)), None, &fields))
}
