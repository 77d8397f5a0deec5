//! The handlers. `openapi.json` describes what each takes and gives.

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, SET_COOKIE};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::Object;
use super::{Api, Refusal};
use crate::{Algorithm, Reason, Session, Tier, Token};

pub(super) type Answer<T = Json<Value>> = Result<T, Refusal>;

/// Rides on a response, for the server's log and metrics.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "server"), expect(dead_code))]
pub(crate) enum Outcome {
    Registered(Algorithm),
    SignedIn {
        algorithm: Algorithm,
        tier: Option<Tier>,
        skipped: u64,
        new_epoch: Option<Reason>,
        clone_warning: bool,
    },
    Refused(&'static str),
}

#[derive(Deserialize)]
pub(super) struct Rename {
    label: String,
}

pub(super) async fn session(session: Option<Session>) -> Json<Value> {
    let (username, key) = session
        .map(|session| (session.username, session.credential_id))
        .unzip();
    Json(json!({ "username": username, "key": key }))
}

pub(super) async fn logout(State(api): State<Api>, headers: HeaderMap) -> Answer<Response> {
    if let Some(token) = api.site.token(&headers) {
        api.rp.end_session(token).await?;
    }
    Ok((
        [(SET_COOKIE, api.site.set_cookie(&headers, None))],
        Json(json!({})),
    )
        .into_response())
}

pub(super) async fn keys(State(api): State<Api>, session: Session) -> Answer {
    let account = api.rp.accounts().get(&session.username).await?;
    Ok(Json(json!({ "keys": account.credentials })))
}

pub(super) async fn rename_key(
    State(api): State<Api>,
    session: Session,
    id: Result<Path<String>, PathRejection>,
    Object(body): Object<Rename>,
) -> Answer {
    api.rp
        .accounts()
        .rename(&session.username, &key_id(id)?, &body.label)
        .await?;
    Ok(Json(json!({})))
}

pub(super) async fn remove_key(
    State(api): State<Api>,
    session: Session,
    id: Result<Path<String>, PathRejection>,
) -> Answer {
    api.rp.remove_credential(&session, &key_id(id)?).await?;
    Ok(Json(json!({})))
}

pub(super) async fn browser_module() -> impl IntoResponse {
    let headers = [
        (CONTENT_TYPE, "text/javascript; charset=utf-8"),
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, include_str!("../../web/pqsk.js"))
}

/// The cookie for a new session. The session that it displaces is ended, since signing out could no longer reach it.
pub(super) async fn replace_session(api: &Api, headers: &HeaderMap, session: &Token) -> String {
    // The ceremony is committed, so a failure here must not be reported as its own.
    if let Some(old) = api.site.token(headers)
        && let Err(error) = api.rp.end_session(old).await
    {
        tracing::warn!(error = error.code(), "cannot end the previous session");
    }
    api.site.set_cookie(headers, Some(session.as_str()))
}

fn key_id(path: Result<Path<String>, PathRejection>) -> Answer<String> {
    path.map(|Path(id)| id)
        .map_err(|rejection| Refusal::bad_request(rejection.body_text()))
}
