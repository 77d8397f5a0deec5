//! The handlers. `openapi.json` describes what each takes and gives.

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::{Object, Segment};
use super::browser::SetCookies;
use super::{Api, Refusal};
use crate::{Algorithm, CredentialInfo, Evidence, Session, Token};

pub(super) type Answer<T = Json<Value>> = Result<T, Refusal>;

/// Rides on a response, for the server's log and metrics.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "server"), expect(dead_code))]
pub(crate) enum Outcome {
    Registered(Algorithm),
    SignedIn(Algorithm, Evidence),
    Refused(&'static str),
}

#[derive(Deserialize)]
pub(super) struct Rename {
    label: String,
}

pub(super) async fn session(session: Option<Session>) -> Json<Value> {
    let session = session.as_ref();
    Json(json!({
        "username": session.map(|session| &session.username),
        "user_id": session.map(|session| &session.user_id),
        "key": session.map(|session| &session.credential_id),
    }))
}

pub(super) async fn logout(State(api): State<Api>, headers: HeaderMap) -> Answer<Response> {
    Ok((end_session(&api, &headers).await?, Json(json!({}))).into_response())
}

/// Ends the request's session, and gives the headers that remove its cookies.
pub(crate) async fn end_session(api: &Api, headers: &HeaderMap) -> Answer<SetCookies> {
    if let Some(token) = api.site.token(headers) {
        api.rp.end_session(token).await?;
    }
    Ok(set_cookies(api, headers, None))
}

pub(super) async fn keys(State(api): State<Api>, session: Session) -> Answer {
    let account = api.rp.sessions.live(&session.digest).await?.1;
    let mut keys = Vec::new();
    for credential in &account.credentials {
        // The code of the error that a valid signature would get.
        let refusal = account.admits(credential, &api.rp.config().policy).err();
        let mut key = json!(CredentialInfo::of(credential)?);
        key["refused"] = json!(refusal.map(|error| error.code()));
        keys.push(key);
    }
    Ok(Json(json!({ "keys": keys })))
}

pub(super) async fn rename_key(
    State(api): State<Api>,
    session: Session,
    Segment(id): Segment,
    Object(body): Object<Rename>,
) -> Answer {
    let accounts = api.rp.accounts();
    accounts.relabel(&session.user_id, &id, &body.label).await?;
    Ok(Json(json!({})))
}

pub(super) async fn remove_key(
    State(api): State<Api>,
    session: Session,
    Segment(id): Segment,
) -> Answer {
    api.rp.remove_credential(&session, &id).await?;
    Ok(Json(json!({})))
}

pub(super) async fn browser_module() -> impl IntoResponse {
    let headers = [
        (CONTENT_TYPE, "text/javascript; charset=utf-8"),
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, include_str!("../../web/pqsk.js"))
}

/// The cookies for a new session. The session that it displaces is ended, since signing out could no longer reach it.
pub(super) async fn replace_session(api: &Api, headers: &HeaderMap, session: &Token) -> SetCookies {
    // The ceremony is committed, so a failure here must not be reported as its own.
    if let Some(old) = api.site.token(headers)
        && let Err(error) = api.rp.end_session(old).await
    {
        tracing::warn!(error = error.code(), "cannot end the previous session");
    }
    set_cookies(api, headers, Some(session))
}

/// Whether the request's own session is live and of this account, in which case it ends `new`.
pub(super) async fn keep_session(
    api: &Api,
    headers: &HeaderMap,
    user_id: &str,
    new: &Token,
) -> bool {
    let Some(old) = api.site.token(headers) else {
        return false;
    };
    api.rp
        .session(old)
        .await
        .is_ok_and(|old| old.user_id == user_id)
        && api.rp.end_session(new.as_str()).await.is_ok()
}

pub(super) fn set_cookies(api: &Api, headers: &HeaderMap, session: Option<&Token>) -> SetCookies {
    api.site
        .set_cookies(headers, session, api.guarded.domain.as_deref())
}
