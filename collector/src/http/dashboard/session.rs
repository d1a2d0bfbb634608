//! Signing in: a token that may read is traded for a cookie that only the dashboard takes.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::header::{COOKIE, HOST, ORIGIN, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use patchwatch_service::access::{Denied, Scope, TokenHash};
use serde::Deserialize;

use super::reply::{Failure, serve};
use crate::http::app::{App, State};
use crate::http::problem::Problem;
use crate::http::{access, extract};
use crate::render::html::pages::notices;
use crate::render::html::view::encoded;

/// Proof that a request may see the dashboard, by its cookie or a bearer token.
pub(super) struct Viewer;

#[derive(Default, Deserialize)]
#[serde(default)]
struct SignInForm {
    token: String,
    next: String,
}

const SESSION_SECONDS: u32 = 7 * 24 * 3600;
const FORM_BYTES: usize = 16 << 10;

/// A link that signs in. Browsers send no fragment to any server, nor in a Referer.
pub(crate) fn sign_in_link(url: &str, token: &str) -> String {
    format!("{}/sign-in#token={}", url.trim_end_matches('/'), encoded(token))
}

impl FromRequestParts<Arc<App>> for Viewer {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let token = access::bearer(parts).or_else(|| cookie(&parts.headers));
        let checked = app.access.check(token.as_ref(), Scope::Read).await;
        let next = parts.uri.path_and_query().map_or("/", |target| target.as_str());
        checked
            .map_err(|error| Failure::from(error).into_response())?
            .map(|_| Self)
            .map_err(|denied| ask_for_token(&denied, next))
    }
}

pub(super) async fn form() -> Response {
    serve(notices::sign_in(None, "/"), StatusCode::OK, false)
}

pub(super) async fn sign_in(
    app: State,
    request: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    require_own_form(&request)?;
    let body = extract::read_body(body, FORM_BYTES, Duration::from_secs(20)).await?;
    let form: SignInForm = serde_html_form::from_bytes(&body).unwrap_or_default();
    let (token, next) = (TokenHash::of(form.token.trim()), local(&form.next));
    if let Err(denied) = app.access.check(Some(&token), Scope::Read).await? {
        return Ok(ask_for_token(&denied, next));
    }
    let cookie = set_cookie(&request, &token.encode(), SESSION_SECONDS);
    Ok(([(SET_COOKIE, cookie)], Redirect::to(next)).into_response())
}

pub(super) async fn sign_out(request: HeaderMap) -> Result<Response, Failure> {
    require_own_form(&request)?;
    Ok(([(SET_COOKIE, set_cookie(&request, "", 0))], Redirect::to("/sign-in")).into_response())
}

fn ask_for_token(denied: &Denied, next: &str) -> Response {
    let cause = (!matches!(denied, Denied::NoToken)).then(|| denied.to_string());
    serve(notices::sign_in(cause.as_deref(), next), access::status_of(denied), false)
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

fn cookie(request: &HeaderMap) -> Option<TokenHash> {
    let name = cookie_name(request);
    let lines = request.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    TokenHash::decode(cookies.find(|cookie| cookie.name() == name)?.value())
}

/// The browser's `Origin` shows whether it uses TLS, even where a proxy ends that.
fn set_cookie(request: &HeaderMap, value: &str, seconds: u32) -> String {
    let uses_tls =
        request.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie = Cookie::build((cookie_name(request), value))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Strict);
    cookie.max_age(cookie::time::Duration::seconds(seconds.into())).secure(uses_tls).to_string()
}

#[cfg(test)]
mod tests {
    use crate::http::dashboard::session::local;
    use crate::http::sign_in_link;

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
