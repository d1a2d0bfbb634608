//! What surrounds a page: its head, its top bar and the policy that confines it.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::assets::{PLOTLY, SCRIPT, STYLE};

pub(crate) struct HtmlPage {
    pub(crate) title: String,
    pub(crate) body: Markup,
}

/// Heat maps are images that plotly paints.
const POLICY: &str = "default-src 'none'; base-uri 'none'; img-src data: blob:";
/// plotly leaves a style element and some style attributes empty, and fills them through the CSSOM.
const EMPTY_STYLE: &str = "'unsafe-hashes' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='";
const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 20 20'%3E\
    %3Cpath d='M2 15h8V5h8' fill='none' stroke='%23d9600f' stroke-width='3'/%3E%3C/svg%3E";

impl HtmlPage {
    /// One file that needs nothing else, and may load nothing else.
    pub(crate) fn into_file(self) -> String {
        let policy = format!(
            "{POLICY}; form-action 'none'; script-src {} {}; style-src {} {EMPTY_STYLE}",
            SCRIPT.source(),
            PLOTLY.source(),
            STYLE.source()
        );
        let head = html! {
            meta http-equiv="Content-Security-Policy" content=(policy);
            style { (PreEscaped(STYLE.text)) }
            script { (PreEscaped(SCRIPT.text)) }
        };
        let body = html! {
            header.bar { span.brand { (brand()) } div.tools { (theme_switch()) } }
            main { (self.body) }
            script { (PreEscaped(PLOTLY.text)) }
        };
        document(&self.title, &head, &body)
    }

    /// For a browser, which must be sent [`served_policy`] with it. Only a page for someone who has
    /// signed in has the links that need a token.
    pub(crate) fn into_served(self, is_signed_in: bool) -> String {
        let head = html! {
            link rel="stylesheet" href=(STYLE.url());
            script src=(SCRIPT.url()) data-plotly=(PLOTLY.url()) {}
        };
        let body = html! {
            header.bar {
                @if is_signed_in {
                    a.brand href="/" { (brand()) }
                    nav { a href="/" { "Fleet" } a href="/rollouts" { "Rollouts" } a href="/hosts" { "Hosts" } a href="/plan" { "Plan" } }
                    div.tools {
                        button #live type="button" title="Pause or resume refreshing" { "Live" }
                        (theme_switch())
                        form method="post" action="/sign-out" { button { "Sign out" } }
                    }
                } @else {
                    span.brand { (brand()) } div.tools { (theme_switch()) }
                }
            }
            main { (self.body) }
        };
        document(&self.title, &head, &body)
    }
}

/// The Content-Security-Policy of a page that is served.
pub(crate) fn served_policy() -> String {
    format!(
        "{POLICY}; script-src 'self'; style-src 'self' {EMPTY_STYLE}; connect-src 'self'; \
         form-action 'self'; frame-ancestors 'none'"
    )
}

fn document(title: &str, head: &Markup, body: &Markup) -> String {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · patchwatch" }
                link rel="icon" href=(ICON);
                (head)
            }
            body { (body) }
        }
    };
    document.into_string()
}

fn brand() -> Markup {
    html! { svg viewBox="0 0 20 20" aria-hidden="true" { path d="M2 15h8V5h8" {} } span { "patchwatch" } }
}

fn theme_switch() -> Markup {
    html! { button #theme type="button" title="Switch between light and dark" { "Theme" } }
}
