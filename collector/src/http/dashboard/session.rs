//! Signing in: a token that may read is traded for a cookie that only the dashboard takes.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header::{COOKIE, HOST, ORIGIN, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use patchwatch_service::access::{Denied, Scope, Session, TokenHash};
use patchwatch_service::links::encoded;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::reply::{Failure, serve};
use crate::http::app::{App, State};
use crate::http::problem::Problem;
use crate::http::{access, extract};
use crate::render::html::pages::notices;

/// Proof that a request may see the dashboard, by its cookie or a bearer token.
pub(super) struct Viewer {
    /// What its forms must carry, if it has a session that may change things.
    pub(super) form_key: Option<String>,
}

/// A form that a signed-in admin sent from one of the dashboard's own pages.
pub(super) struct AdminForm<T> {
    /// The name of their token.
    pub(super) actor: Arc<str>,
    pub(super) fields: T,
    /// Back to the page that it was on.
    pub(super) back: Redirect,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    form_key: String,
    next: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct SignInForm {
    token: String,
    next: String,
}

const FORM_TIMEOUT: Duration = Duration::from_secs(20);
const FORM_BYTES: usize = 16 << 10;

/// A link that signs in. Browsers send no fragment to any server, nor in a Referer.
pub(crate) fn sign_in_link(url: &str, token: &str) -> String {
    format!("{}/sign-in#token={}", url.trim_end_matches('/'), encoded(token))
}

impl FromRequestParts<Arc<App>> for Viewer {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let (token, session) = (access::bearer(parts), cookie(&parts.headers));
        let checked = match &token {
            Some(token) => app.access.check(Some(token), Scope::Read).await,
            None => app.access.check_session(session.as_ref(), Scope::Read).await,
        };
        let next = parts.uri.path_and_query().map_or("/", |target| target.as_str());
        let grant = checked
            .map_err(|error| Failure::from(error).into_response())?
            .map_err(|denied| ask_for_token(&denied, next))?;
        Ok(Self {
            form_key: session
                .filter(|_| token.is_none() && grant.scope == Scope::Admin)
                .map(|session| session.form_key()),
        })
    }
}

impl<T: DeserializeOwned> FromRequest<Arc<App>> for AdminForm<T> {
    type Rejection = Response;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Response> {
        let (parts, body) = request.into_parts();
        let fail = |problem: Problem| Failure::from(problem).into_response();
        require_own_form(&parts.headers, app).map_err(fail)?;
        let body = extract::read_body(body, FORM_BYTES, FORM_TIMEOUT).await.map_err(fail)?;
        let Envelope { form_key, next } = serde_html_form::from_bytes(&body).unwrap_or_default();
        let (session, next) = (cookie(&parts.headers), local(&next));
        let checked = app.access.check_session(session.as_ref(), Scope::Admin).await;
        let grant = checked
            .map_err(|error| fail(error.into()))?
            .map_err(|denied| ask_for_token(&denied, next))?;
        if session.is_none_or(|session| session.form_key() != form_key) {
            return Err(fail(Problem::new(
                StatusCode::FORBIDDEN,
                "this form is from another site or an earlier session; reload the page, and send it again",
            )));
        }
        let fields = serde_html_form::from_bytes(&body).map_err(|error| {
            fail(Problem::bad_request(format!(
                "the form cannot be read ({error}); go back, and fill in every field"
            )))
        })?;
        Ok(Self { actor: grant.name, fields, back: Redirect::to(next) })
    }
}

pub(super) async fn form(query: Result<extract::Query<SignInForm>, Problem>) -> Response {
    let next = query.map(|query| query.0.next).unwrap_or_default();
    serve(notices::sign_in(None, local(&next)), StatusCode::OK, false)
}

pub(super) async fn sign_in(
    app: State,
    request: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    require_own_form(&request, &app)?;
    let body = extract::read_body(body, FORM_BYTES, FORM_TIMEOUT).await?;
    let form: SignInForm = serde_html_form::from_bytes(&body).unwrap_or_default();
    let next = local(&form.next);
    let session = match app.access.sign_in(&TokenHash::of(form.token.trim())).await? {
        Ok(session) => session,
        Err(denied) => return Ok(ask_for_token(&denied, next)),
    };
    if let Some(earlier) = cookie(&request) {
        app.access.sign_out(&earlier).await?;
    }
    Ok(([(SET_COOKIE, set_cookie(&request, &session.0, Session::LASTS))], Redirect::to(next))
        .into_response())
}

pub(super) async fn sign_out(app: State, request: HeaderMap) -> Result<Response, Failure> {
    require_own_form(&request, &app)?;
    if let Some(session) = cookie(&request) {
        app.access.sign_out(&session).await?;
    }
    Ok(([(SET_COOKIE, set_cookie(&request, "", Duration::ZERO))], Redirect::to("/sign-in"))
        .into_response())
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

/// Over plain HTTP a browser sends no `Sec-Fetch-Site`, but still its `Origin`.
fn require_own_form(request: &HeaderMap, app: &App) -> Result<(), Problem> {
    let text = |name: &str| request.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_own = match (text("sec-fetch-site"), text(ORIGIN.as_str())) {
        (Some(site), _) => ["same-origin", "none"].contains(&site),
        (None, Some(origin)) => {
            origin == app.service.public_url()
                || origin
                    .split_once("://")
                    .is_some_and(|(_, host)| Some(host) == text(HOST.as_str()))
        }
        (None, None) => true,
    };
    if !is_own {
        let detail = "this form was sent from another site; use the dashboard's own, at the collector's --public-url";
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    Ok(())
}

/// Cookies do not tell ports apart, so two collectors on one machine need two names.
fn cookie_name(request: &HeaderMap) -> String {
    let port = || request.get(HOST)?.to_str().ok()?.rsplit_once(':')?.1.parse::<u16>().ok();
    port().map_or("patchwatch".into(), |port| format!("patchwatch_{port}"))
}

fn cookie(request: &HeaderMap) -> Option<Session> {
    let name = cookie_name(request);
    let lines = request.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    Some(Session(cookies.find(|cookie| cookie.name() == name)?.value().into()))
}

/// The browser's `Origin` shows whether it uses TLS, even where a proxy ends that.
fn set_cookie(request: &HeaderMap, value: &str, lasts: Duration) -> String {
    let uses_tls =
        request.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie = Cookie::build((cookie_name(request), value))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Strict);
    cookie
        .max_age(cookie::time::Duration::seconds(lasts.as_secs() as i64))
        .secure(uses_tls)
        .to_string()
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
