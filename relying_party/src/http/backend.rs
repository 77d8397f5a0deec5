//! The routes by which an application's own server manages accounts.

use std::time::Duration;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::body::{self, Object, Segment};
use super::{Api, Refusal, guard};
use crate::accounts::names::alike;
use crate::{AccountChange, AccountInfo, Accounts, Actor, ConfigError, Error};

const DAY: f64 = 86_400.0;
const MAX_VALID_FOR: f64 = 366.0 * DAY;
/// A token this short may be guessed, as these routes have no rate limit.
const WEAK_TOKEN_LEN: usize = 20;
/// The most accounts in one answer, and the most that one request looks through.
const MAX_PAGE: u32 = 1000;
const MAX_SEARCHED: u32 = 10 * MAX_PAGE;

type Answer = Result<Json<Value>, Refusal>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Search {
    username: Option<String>,
    email: Option<String>,
    group: Option<String>,
    after: Option<String>,
    limit: Option<u32>,
    /// Leaves out each key's recent sign-ins, which are most of a long answer.
    #[serde(default)]
    brief: bool,
}

/// A misspelt member must not give the default, which may be far longer than was meant.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Lifetime {
    /// Python's `timedelta.total_seconds()` gives `3600.0`.
    valid_for: Option<f64>,
    /// Whether the link is for someone whose sign-in was not post-quantum.
    #[serde(default)]
    classical: bool,
}

impl Api {
    /// The routes under `/api/backend`, for whoever sends `Authorization: Bearer` with `token`.
    ///
    /// The bearer can enrol a key for any account, so the token should be 32 random bytes as text.
    pub fn backend_router<S>(&self, token: &str) -> Result<Router<S>, ConfigError> {
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(ConfigError::OutOfRange {
                setting: "the backend's token",
                expected: "one word of ASCII, such as `openssl rand -hex 32` prints",
            });
        }
        if token.len() < WEAK_TOKEN_LEN {
            tracing::warn!("the backend's token is short enough to be guessed");
        }
        let digest: [u8; 32] = Sha256::digest(token).into();
        Ok(routes("/api/backend")
            .route_layer(Extension(self.rp.accounts().by(Actor::named("backend"))))
            .route_layer(from_fn(guard::deadline))
            .route_layer(from_fn_with_state(digest, authorise))
            .route_layer(map_response(guard::no_store))
            .method_not_allowed_fallback(async || Refusal::method_not_allowed())
            .with_state(self.clone()))
    }
}

/// The routes under `root`. They act through the [`Accounts`] that a layer puts in the request.
pub(super) fn routes(root: &str) -> Router<Api> {
    let account = format!("{root}/accounts/{{user_id}}");
    Router::new()
        .route(&format!("{root}/accounts"), get(list).post(create))
        .route(&account, get(show).patch(update).delete(remove))
        .route(&format!("{account}/enrolment"), post(enrol))
        .route(&format!("{account}/sessions"), delete(sign_out))
        .route(&format!("{root}/keys/{{id}}"), delete(revoke))
        .route(&format!("{root}/keys/{{id}}/confirm"), post(confirm))
}

/// No browser sends this header by itself, so there is no forged request to check for.
async fn authorise(
    State(digest): State<[u8; 32]>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let given = bearer(request.headers()).map(Sha256::digest);
    if !given.is_some_and(|given| given.as_slice().ct_eq(&digest).into()) {
        let message = "Send the backend's token as Authorization: Bearer TOKEN.";
        let refusal = Refusal::new(StatusCode::UNAUTHORIZED, "invalid_token", message);
        return Ok(([(WWW_AUTHENTICATE, "Bearer")], refusal).into_response());
    }
    Ok(next.run(body::buffer(request).await?).await)
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then_some(token.trim())
}

async fn list(
    Extension(accounts): Extension<Accounts>,
    search: Result<Query<Search>, QueryRejection>,
) -> Answer {
    let Query(search) = search.map_err(|refused| Refusal::bad_request(refused.body_text()))?;
    let limit = search.limit.unwrap_or(100);
    if !(1..=MAX_PAGE).contains(&limit) {
        let message = format!("`limit` must be from 1 to {MAX_PAGE}.");
        return Err(Refusal::bad_request(message));
    }
    let has = |wanted: &Option<String>, values: &[String]| {
        (wanted.as_ref()).is_none_or(|wanted| values.iter().any(|own| alike(own, wanted.trim())))
    };
    let matches = |account: &AccountInfo| {
        has(&search.email, account.email.as_slice()) && has(&search.group, &account.groups)
    };
    let (mut found, mut next) = (Vec::new(), None);
    if let Some(username) = &search.username {
        match accounts.get(username).await {
            Err(Error::UnknownAccount) => {}
            account => found.extend(Some(account?).filter(matches)),
        }
    } else {
        let is_filtered = search.email.is_some() || search.group.is_some();
        let size = if is_filtered { MAX_PAGE } else { limit };
        next.clone_from(&search.after);
        for _ in 0..MAX_SEARCHED / MAX_PAGE {
            let page = accounts.list(next.take().as_deref(), size).await?;
            next = (page.get(size as usize - 1)).map(|last| last.username.clone());
            let room = limit as usize - found.len();
            found.extend(page.into_iter().filter(matches).take(room));
            if let Some(last) = found.get(limit as usize - 1) {
                next = Some(last.username.clone());
            }
            if next.is_none() || found.len() == limit as usize {
                break;
            }
        }
    }
    if search.brief {
        let keys = found
            .iter_mut()
            .flat_map(|account| &mut account.credentials);
        keys.for_each(|key| key.recent.clear());
    }
    let found = Vec::from_iter(found.into_iter().map(|account| describe(account).0));
    Ok(Json(json!({ "accounts": found, "next": next })))
}

async fn create(
    Extension(accounts): Extension<Accounts>,
    Object(body): Object<AccountChange>,
) -> Answer {
    if body.username.is_none() {
        return Err(Refusal::bad_request("The body needs a `username`."));
    }
    Ok(describe(accounts.create_with(&body).await?))
}

async fn show(Extension(accounts): Extension<Accounts>, Segment(id): Segment) -> Answer {
    Ok(describe(accounts.get_by_id(&id).await?))
}

async fn update(
    Extension(accounts): Extension<Accounts>,
    Segment(id): Segment,
    Object(body): Object<AccountChange>,
) -> Answer {
    Ok(describe(accounts.update(&id, &body).await?))
}

async fn remove(Extension(accounts): Extension<Accounts>, Segment(id): Segment) -> Answer {
    accounts.delete_by_id(&id).await?;
    Ok(Json(json!({})))
}

async fn enrol(
    Extension(accounts): Extension<Accounts>,
    Segment(id): Segment,
    Object(body): Object<Lifetime>,
) -> Answer {
    let seconds = body.valid_for.unwrap_or(DAY);
    if !(1.0..=MAX_VALID_FOR).contains(&seconds) || seconds.fract() != 0.0 {
        let message = format!("`valid_for` must be whole seconds, from 1 to {MAX_VALID_FOR}.");
        return Err(Refusal::bad_request(message));
    }
    let accounts = match body.classical {
        true => accounts.by(accounts.actor.clone().classical()),
        false => accounts,
    };
    let token = accounts
        .create_enrolment_by_id(&id, Duration::from_secs_f64(seconds))
        .await?;
    Ok(Json(json!({ "enrolment": token.as_str() })))
}

async fn sign_out(Extension(accounts): Extension<Accounts>, Segment(id): Segment) -> Answer {
    accounts.end_sessions(&id).await?;
    Ok(Json(json!({})))
}

async fn revoke(Extension(accounts): Extension<Accounts>, Segment(id): Segment) -> Answer {
    accounts.revoke(&id).await?;
    Ok(Json(json!({})))
}

async fn confirm(Extension(accounts): Extension<Accounts>, Segment(id): Segment) -> Answer {
    accounts.confirm(&id).await?;
    Ok(Json(json!({})))
}

fn describe(account: AccountInfo) -> Json<Value> {
    Json(json!({
        "user_id": account.user_id,
        "username": account.username,
        "display_name": account.display_name,
        "email": account.email,
        "groups": account.groups,
        "admin": account.admin,
        "disabled": account.disabled,
        "created_at": account.created_at,
        "keys": account.credentials,
    }))
}
