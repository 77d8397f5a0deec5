//! The files that are built into the server, and the headers that confine them.

use axum::extract::{Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, HeaderName, HeaderValue,
    REFERRER_POLICY, STRICT_TRANSPORT_SECURITY, X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS,
};
use axum::http::{HeaderMap, Uri};
use axum::middleware::{Next, from_fn, from_fn_with_state, map_response};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;

use super::Logo;
use crate::Config;
use crate::http::{Api, deadline, end_session};

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The route, media type and text of a file in `web/`.
macro_rules! web {
    ($name:literal, $media_type:expr) => {
        (
            concat!("/", $name),
            $media_type,
            include_str!(concat!("../../web/", $name)),
        )
    };
}

const FILES: &[(&str, &str, &str)] = &[
    (
        "/",
        "text/html; charset=utf-8",
        include_str!("../../web/index.html"),
    ),
    web!("page.css", "text/css; charset=utf-8"),
    web!("icon.svg", "image/svg+xml"),
    web!("admin.css", "text/css; charset=utf-8"),
    web!("admin.js", SCRIPT),
    web!("admin-invite.js", SCRIPT),
    web!("admin-people.js", SCRIPT),
    web!("admin-shared.js", SCRIPT),
    web!("advice.js", SCRIPT),
    web!("dialogs.js", SCRIPT),
    web!("dom.js", SCRIPT),
    web!("keys.js", SCRIPT),
    web!("page.js", SCRIPT),
    web!("pasted.js", SCRIPT),
    web!("picture.js", SCRIPT),
    web!("register.js", SCRIPT),
    web!("session.js", SCRIPT),
    web!("state.js", SCRIPT),
    web!("view.js", SCRIPT),
    web!("way-back.js", SCRIPT),
    (
        "/openapi.json",
        "application/json",
        include_str!("../../openapi.json"),
    ),
];

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'";

const HEADERS: [(HeaderName, &str); 3] = [
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (REFERRER_POLICY, "same-origin"),
    (
        HeaderName::from_static("cross-origin-resource-policy"),
        "same-origin",
    ),
];

pub(super) fn router(api: &Api, logo: Option<Logo>) -> Router<Api> {
    let files = FILES
        .iter()
        .fold(Router::new(), |router, &(path, media_type, text)| {
            let headers = [(CONTENT_TYPE, media_type), (CACHE_CONTROL, "no-cache")];
            router.route(path, get((headers, text)))
        });
    let has_logo = logo.is_some();
    let page = files
        .route_layer(from_fn_with_state(api.clone(), prefer_localhost))
        .route("/admin", get(admin))
        .route_layer(map_response(part_from_opener))
        .route(
            "/api/site",
            get(async move |State(api)| site(api, has_logo).await).route_layer(from_fn(deadline)),
        )
        .route("/sign-out", get(sign_out).route_layer(from_fn(deadline)));
    match logo {
        Some(logo) => page.route("/logo", logo.route()),
        None => page,
    }
}

/// Cuts a page off from the window that opened it, unless it is on an application's way to sign a
/// user in. That may be in a popup, which must report back.
async fn part_from_opener(uri: Uri, response: Response) -> impl IntoResponse {
    let mut terms = uri.query().unwrap_or_default().split('&');
    let is_on_the_way = uri.path() == "/" && terms.any(|term| term.starts_with("return="));
    let header = [("cross-origin-opener-policy", "same-origin")];
    ((!is_on_the_way).then_some(header), response)
}

/// No site may frame this page, not even one that may frame the sign-in page.
async fn admin() -> impl IntoResponse {
    let policy = format!("{POLICY}; frame-ancestors 'none'");
    let page = Html(include_str!("../../web/admin.html"));
    (
        [(CONTENT_SECURITY_POLICY, policy)],
        [(CACHE_CONTROL, "no-cache")],
        page,
    )
}

/// Where an application sends a user to sign out. The query goes on to the page, which says how it went.
///
/// It takes a link in the same site, or a typed address. Another site's link signs nobody out, and
/// nor does a picture in a comment, or a browser that loads links ahead.
async fn sign_out(State(api): State<Api>, uri: Uri, headers: HeaderMap) -> Response {
    let is_meant = (headers.get("sec-fetch-site")).is_none_or(|site| site != "cross-site")
        && (headers.get("sec-fetch-mode")).is_none_or(|mode| mode == "navigate")
        && !headers.contains_key("sec-purpose");
    let cookies = match is_meant {
        true => end_session(&api, &headers).await.ok(),
        false => None,
    };
    let query = uri.query().map(|query| format!("&{query}"));
    let page = Redirect::to(&format!("./?signed-out{}", query.unwrap_or_default()));
    (cookies, [(CACHE_CONTROL, "no-store")], page).into_response()
}

/// The settings that decide what the page offers, and how it words things.
async fn site(api: Api, has_logo: bool) -> Response {
    let (config, accounts) = (api.relying_party().config(), api.relying_party().accounts());
    let policy = &config.policy;
    // The page must load without the store, to say that it is down.
    let is_trial = config.is_trial() && !accounts.has_clients().await.unwrap_or_default();
    let is_open = accounts.is_open(policy).await;
    let is_unnamed = config.is_trial() && config.rp_name == config.rp_id;
    let site = json!({
        "name": if is_unnamed { "pqsk" } else { &config.rp_name },
        "logo": has_logo,
        "trial": is_trial,
        "openRegistration": is_open.unwrap_or(policy.open_registration),
        "discoverable": policy.discoverable.to_string(),
        "postQuantum": policy.post_quantum.to_string(),
        "lazyCommits": policy.lazy_commits,
        "applications": Vec::from_iter(api.applications()),
        "returnOrigins": Vec::from_iter(api.return_origins()),
    });
    ([(CACHE_CONTROL, "no-store")], Json(site)).into_response()
}

/// WebAuthn needs a host name, so a person who opens the loopback address is sent to `localhost`.
async fn prefer_localhost(State(api): State<Api>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let opened = request.uri().path() == "/"
        && headers
            .get("sec-fetch-mode")
            .is_some_and(|mode| mode == "navigate");
    let port = headers
        .get(HOST)
        .and_then(|host| host.to_str().ok()?.strip_prefix("127.0.0.1:"));
    let named = port
        .filter(|_| opened)
        .map(|port| format!("http://localhost:{port}/"));
    match named.filter(|named| {
        api.relying_party()
            .config()
            .origins
            .iter()
            .any(|origin| origin.as_str() == named)
    }) {
        Some(named) => Redirect::temporary(&named).into_response(),
        None => next.run(request).await,
    }
}

/// What every answer carries, unless it has a header of that name already.
pub(super) fn protective_headers(config: &Config) -> HeaderMap {
    let mut headers =
        HeaderMap::from_iter(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    let parents = config.top_origins.iter();
    let mut parents = Vec::from_iter(parents.map(|url| url.as_str().trim_end_matches('/')));
    if parents.is_empty() {
        parents.push("'none'");
        headers.insert(X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
    }
    let policy = format!("{POLICY}; frame-ancestors {}", parents.join(" "));
    let policy = HeaderValue::try_from(policy).expect("a URL is written in printable ASCII");
    headers.insert(CONTENT_SECURITY_POLICY, policy);
    if config.origins.iter().all(|url| url.scheme() != "http") {
        headers.insert(
            STRICT_TRANSPORT_SECURITY,
            HeaderValue::from_static("max-age=31536000"),
        );
    }
    headers
}
