//! The handlers of the two ceremonies. `openapi.json` describes what each takes and gives.

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::Object;
use super::routes::{Answer, Outcome, keep_session, replace_session, set_cookies};
use super::{Api, Refusal};
use crate::{
    Challenge, Error, LoginRequest, LoginResponse, Registrant, RegistrationRequest,
    RegistrationResponse, Requirement, Session,
};

#[derive(Deserialize)]
pub(super) struct StartRegistration {
    username: Option<String>,
    enrolment: Option<String>,
    label: Option<String>,
    discoverable: Option<bool>,
    /// Only ever add to the session's account.
    #[serde(rename = "addKey")]
    add_key: Option<bool>,
    #[serde(flatten)]
    request: RegistrationRequest,
}

#[derive(Deserialize)]
pub(super) struct StartLogin {
    username: Option<String>,
    #[serde(flatten)]
    request: LoginRequest,
}

#[derive(Deserialize)]
pub(super) struct Finish<T> {
    ceremony: String,
    credential: T,
    /// For a registration: stay in the session that adds the key.
    #[serde(rename = "keepSession")]
    keep_session: Option<bool>,
}

pub(super) async fn start_registration(
    State(api): State<Api>,
    headers: HeaderMap,
    Object(body): Object<StartRegistration>,
) -> Answer<Json<Challenge>> {
    let mut registrant = match (&body.enrolment, &body.username) {
        (Some(token), _) => Registrant::enrolment(token),
        (None, username) if body.add_key == Some(true) => Registrant::signed_in(
            api.site.token(&headers).ok_or(Error::NotSignedIn)?,
            username.as_deref(),
        ),
        (None, Some(username)) => Registrant::named(username).session(api.site.token(&headers)),
        (None, None) => {
            return Err(Refusal::bad_request(
                "The body needs a `username` or an `enrolment` token.",
            ));
        }
    };
    if let Some(label) = &body.label {
        registrant = registrant.label(label);
    }
    if body.discoverable == Some(true) {
        registrant = registrant.discoverable(Requirement::Required);
    }
    Ok(Json(
        api.rp
            .start_registration(registrant.request(&body.request))
            .await?,
    ))
}

pub(super) async fn finish_registration(
    State(api): State<Api>,
    headers: HeaderMap,
    Object(body): Object<Finish<RegistrationResponse>>,
) -> Answer<Response> {
    let done = api
        .rp
        .finish_registration(&body.ceremony, &body.credential)
        .await?;
    let kept = body.keep_session == Some(true)
        && keep_session(&api, &headers, &done.user_id, &done.session).await;
    let cookie = match kept {
        true => None,
        false => Some(replace_session(&api, &headers, &done.session).await),
    };
    let answer = json!({ "username": done.username, "algorithm": done.algorithm.cose() });
    Ok((
        cookie,
        Extension(Outcome::Registered(done.algorithm)),
        Json(answer),
    )
        .into_response())
}

pub(super) async fn start_login(
    State(api): State<Api>,
    Object(body): Object<StartLogin>,
) -> Answer<Json<Challenge>> {
    Ok(Json(
        api.rp
            .start_login_with(body.username.as_deref(), &body.request)
            .await?,
    ))
}

pub(super) async fn finish_login(
    State(api): State<Api>,
    headers: HeaderMap,
    Object(body): Object<Finish<LoginResponse>>,
) -> Answer<Response> {
    let old = api.site.token(&headers);
    let finished = api.rp.logins.finish(old, &body.ceremony, &body.credential);
    let done = finished.await.inspect_err(|_| {
        let rp = api.rp.clone();
        tokio::spawn(async move { rp.logins.note_lockouts().await });
    })?;
    let cookie = set_cookies(&api, &headers, Some(&done.session));
    let outcome = Outcome::SignedIn(done.algorithm, done.evidence);
    let mut answer =
        json!({ "username": done.username, "tier": done.tier.map(|tier| tier.name()) });
    if done.chosen {
        answer["chosen"] = true.into();
    }
    Ok((cookie, Extension(outcome), Json(answer)).into_response())
}

pub(super) async fn signals(State(api): State<Api>, session: Session) -> Answer<Json<Value>> {
    Ok(Json(api.rp.signals(&session).await?))
}
