//! The pages that show no data: signing in, and errors.

use maud::html;

use crate::render::html::frame::HtmlPage;

pub(crate) fn sign_in(refusal: Option<&str>, next: &str) -> HtmlPage {
    let body = html! {
        form #sign-in .card.alone method="post" action="/sign-in" {
            h1 { "Sign in" }
            @if let Some(refusal) = refusal {
                p.notice.sentence role="alert" { (refusal) "." }
            }
            input type="hidden" name="next" value=(next);
            label { "Token" input type="password" name="token" autocomplete="off" required autofocus; }
            button.primary { "Sign in" }
            p.quiet {
                "Open the link that " code { "patchwatch up" } " prints, or make a token with "
                code { "patchwatch token create NAME --scope read" } "."
            }
        }
    };
    HtmlPage { title: "Sign in".into(), body }
}

pub(crate) fn error(title: &str, detail: &str) -> HtmlPage {
    let body = html! {
        section.card.alone {
            h1 { (title) }
            p.sentence { (detail) "." }
            a href="/" { "Back to the fleet" }
        }
    };
    HtmlPage { title: title.into(), body }
}
