//! What surrounds a page: its head, its top bar and the headers that confine it.

use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::assets::{PLOTLY, SCRIPT, STYLE};
use crate::api::Problem;

pub(super) struct Page {
    pub(super) title: String,
    pub(super) body: Markup,
}

/// A problem, shown as a page.
pub(super) struct Failure(Problem);

pub(super) type Answer = Result<Page, Failure>;

/// Heat maps are images that plotly paints.
const POLICY: &str = "default-src 'none'; base-uri 'none'; img-src data: blob:";
/// plotly leaves a style element and some style attributes empty, and fills them through the CSSOM.
const EMPTY_STYLE: &str = "'unsafe-hashes' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='";
const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 20 20'%3E\
    %3Cpath d='M2 15h8V5h8' fill='none' stroke='%23d9600f' stroke-width='3'/%3E%3C/svg%3E";

impl Page {
    /// One file that needs nothing else, and may load nothing else.
    pub(super) fn into_file(self) -> String {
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

    /// With none of the links that need a token.
    pub(super) fn signed_out(self, status: StatusCode) -> Response {
        let bar = html! { span.brand { (brand()) } div.tools { (theme_switch()) } };
        let mut response = self.serve(status, &bar);
        if status == StatusCode::UNAUTHORIZED {
            let challenge = axum::http::HeaderValue::from_static("Bearer");
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        response
    }

    fn signed_in(self, status: StatusCode) -> Response {
        let bar = html! {
            a.brand href="/" { (brand()) }
            nav { a href="/" { "Fleet" } a href="/hosts" { "Hosts" } }
            div.tools {
                button #live type="button" title="Pause or resume refreshing" { "Live" }
                (theme_switch())
                form method="post" action="/sign-out" { button { "Sign out" } }
            }
        };
        self.serve(status, &bar)
    }

    fn serve(self, status: StatusCode, bar: &Markup) -> Response {
        let head = html! {
            link rel="stylesheet" href=(STYLE.url());
            script src=(SCRIPT.url()) data-plotly=(PLOTLY.url()) {}
        };
        let body = html! { header.bar { (bar) } main { (self.body) } };
        let policy = format!(
            "{POLICY}; script-src 'self'; style-src 'self' {EMPTY_STYLE}; connect-src 'self'; \
             form-action 'self'; frame-ancestors 'none'"
        );
        let headers = [
            (CONTENT_SECURITY_POLICY, policy.as_str()),
            (CACHE_CONTROL, "no-store"),
            (REFERRER_POLICY, "same-origin"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        (status, headers, Html(document(&self.title, &head, &body))).into_response()
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        self.signed_in(StatusCode::OK)
    }
}

impl<E: Into<Problem>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::BAD_REQUEST);
        let title = status.canonical_reason().unwrap_or("Error").to_owned();
        let body = html! {
            section.card.alone {
                h1 { (title) }
                p.sentence { (self.0.detail) "." }
                a href="/" { "Back to the fleet" }
            }
        };
        Page { title, body }.signed_in(status)
    }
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
