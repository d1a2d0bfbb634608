//! The forms with which an admin acts. A reader who may not is told how to.

use maud::{Markup, html};
use patchwatch_analysis::{Decision, Impact};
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
    html! { @if view.form_key.is_some() { details.act open[is_open] { summary { (title) } (form) } } }
}

fn reason(label: &str) -> Markup {
    html! { input.long name="reason" placeholder=(label) aria-label=(label) maxlength="2000" required; }
}

/// A single button that acts on the acceptance or mark with this id.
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
                p.note { "To accept, dismiss or silence it here, " a href={ "/sign-in?next=" (encoded(&view.address())) } { "sign in with an admin token" } "." }
            }
            (folded(view, "Accept the cost", found.gate.decision == Decision::Fail, &form(view, &action("accept"), None, &accept)))
            (silence(view, &[("rollout".into(), rollout.id.clone())].into()))
            @if rollout.dismissed.is_none() { (folded(view, "Dismiss", false, &form(view, &action("dismiss"), None, &dismiss))) }
            (folded(view, "Add a note", false, &form(view, &action("note"), None, &note)))
        }
    }
}

pub(super) fn silence(view: &View, selector: &Labels) -> Markup {
    let fields = html! {
        @for (name, value) in selector { input type="hidden" name="where" value={ (name) "=" (value) }; }
        label { "Alerts of " (labels::in_words(selector)) " for" input.short type="number" name="hours" value="2" min="1" required; "hours" }
        input.long name="reason" placeholder="Why" aria-label="Why" maxlength="200";
        button { "Silence" }
    };
    folded(view, "Silence", false, &form(view, "/silences", None, &fields))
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
