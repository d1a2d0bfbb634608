//! Signing in: a token that may read is traded for a cookie that only the dashboard takes.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::header::{COOKIE, HOST, ORIGIN, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;
use serde::Deserialize;

use super::frame::{Failure, Page};
use super::view::encoded;
use crate::api::{Api, Problem, State, access, extract};
use crate::auth::{Pass, Scope};

/// Proof that a request may see the dashboard, by its cookie or a bearer token.
pub(super) struct Viewer;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Form {
    token: String,
    next: String,
}

const SESSION_SECONDS: u32 = 7 * 24 * 3600;
const FORM_BYTES: usize = 16 << 10;

/// A link that signs in. Browsers send no fragment to any server, nor in a Referer.
pub(crate) fn sign_in_link(url: &str, token: &str) -> String {
    format!("{}/sign-in#token={}", url.trim_end_matches('/'), encoded(token))
}

impl FromRequestParts<Arc<Api>> for Viewer {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Response> {
        let pass = access::bearer(parts).or_else(|| cookie(&parts.headers));
        let Err(problem) = access::check(api, pass.as_ref(), Scope::Read).await else {
            return Ok(Self);
        };
        let next = parts.uri.path_and_query().map_or("/", |target| target.as_str());
        Err(refusal(problem, pass.is_some(), next))
    }
}

pub(super) async fn form() -> Response {
    sign_in_page(None, "/").signed_out(StatusCode::OK)
}

pub(super) async fn sign_in(
    api: State,
    request: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    require_own_form(&request)?;
    let body = extract::read_body(body, FORM_BYTES, Duration::from_secs(20)).await?;
    let form: Form = serde_html_form::from_bytes(&body).unwrap_or_default();
    let (pass, next) = (Pass::of(form.token.trim()), local(&form.next));
    if let Err(problem) = access::check(&api, Some(&pass), Scope::Read).await {
        return Ok(refusal(problem, true, next));
    }
    let cookie = set_cookie(&request, &pass.encode(), SESSION_SECONDS);
    Ok(([(SET_COOKIE, cookie)], Redirect::to(next)).into_response())
}

pub(super) async fn sign_out(request: HeaderMap) -> Result<Response, Failure> {
    require_own_form(&request)?;
    Ok(([(SET_COOKIE, set_cookie(&request, "", 0))], Redirect::to("/sign-in")).into_response())
}

fn refusal(problem: Problem, had_token: bool, next: &str) -> Response {
    match StatusCode::from_u16(problem.status) {
        Ok(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
            // The page gives the remedy in its own words.
            let cause = problem.detail.split(';').next().filter(|_| had_token);
            sign_in_page(cause, next).signed_out(status)
        }
        _ => Failure::from(problem).into_response(),
    }
}

fn sign_in_page(complaint: Option<&str>, next: &str) -> Page {
    let body = html! {
        form #sign-in .card.alone method="post" action="/sign-in" {
            h1 { "Sign in" }
            @if let Some(complaint) = complaint {
                p.notice.sentence role="alert" { (complaint) "." }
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
    Page { title: "Sign in".into(), body }
}

/// `target` if it is a path on this collector. Browsers take `//` and `/\` to name another host.
fn local(target: &str) -> &str {
    let is_plain = target.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && target.starts_with('/') && !target.starts_with("//") { target } else { "/" }
}

fn require_own_form(request: &HeaderMap) -> Result<(), Problem> {
    if request.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none") {
        let detail = "this form was sent from another site; use the dashboard's own";
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    Ok(())
}

/// Cookies do not tell ports apart, so two collectors on one machine need two names.
fn cookie_name(request: &HeaderMap) -> String {
    let port = || request.get(HOST)?.to_str().ok()?.rsplit_once(':')?.1.parse::<u16>().ok();
    port().map_or("patchwatch".into(), |port| format!("patchwatch_{port}"))
}

fn cookie(request: &HeaderMap) -> Option<Pass> {
    let name = cookie_name(request);
    let lines = request.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let all = lines.collect::<Vec<_>>().join(";");
    let mut pairs = all.split(';').filter_map(|pair| pair.trim().split_once('='));
    Pass::decode(pairs.find(|(key, _)| *key == name)?.1)
}

/// The browser's `Origin` shows whether it uses TLS, even where a proxy ends that.
fn set_cookie(request: &HeaderMap, value: &str, seconds: u32) -> String {
    let uses_tls =
        request.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let (name, secure) = (cookie_name(request), if uses_tls { "; Secure" } else { "" });
    format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signing_in_leads_only_to_this_collector() {
        assert_eq!(local("/hosts/db-1?range=6h"), "/hosts/db-1?range=6h");
        for target in ["", "//a.example", "/\\a.example", "https://a.example", "/\t/a", "/a\r\nb"] {
            assert_eq!(local(target), "/", "{target:?}");
        }
    }

    #[test]
    fn a_link_holds_any_token_in_its_fragment() {
        assert_eq!(sign_in_link("http://h:1/", "a b&#"), "http://h:1/sign-in#token=a%20b%26%23");
    }
}
