//! The admin page's routes: the backend's, for an administrator's session in place of its token.

use axum::extract::rejection::QueryRejection;
use axum::extract::{FromRef, FromRequestParts, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::json;

use super::routes::Answer;
use super::{Api, Refusal, backend};
use crate::{Accounts, Session};

const EVENTS_PER_PAGE: u32 = 100;

/// An administrator who has lately signed in with a PIN or a fingerprint. A handler that takes this
/// refuses everyone else, and forged requests.
#[doc(hidden)]
pub struct Administrator {
    pub session: Session,
    /// They record each action under the session's name, and grant no more than it has.
    pub accounts: Accounts,
}

impl<S: Send + Sync> FromRequestParts<S> for Administrator
where
    Api: FromRef<S>,
{
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let session = Session::from_request_parts(parts, state).await?;
        if !session.admin {
            let message = "Only administrators can use this page.";
            let status = StatusCode::FORBIDDEN;
            return Err(Refusal::new(status, "not_administrator", message));
        }
        session.check_recent()?;
        let accounts = Api::from_ref(state).rp.accounts().by(&session);
        Ok(Self { session, accounts })
    }
}

#[derive(Deserialize)]
struct Trail {
    username: Option<String>,
    after: Option<String>,
}

impl Api {
    /// The routes under `/api/admin`. They have no rate limit, as a pasted list is many requests.
    #[doc(hidden)]
    pub fn admin_router<S>(&self) -> Router<S> {
        let routes = backend::routes("/api/admin")
            .route("/api/admin/session", get(session))
            .route("/api/admin/events", get(events))
            .route_layer(from_fn_with_state(self.clone(), act));
        Self::bound(routes)
            .method_not_allowed_fallback(async || Refusal::method_not_allowed())
            .with_state(self.clone())
    }
}

async fn act(admin: Administrator, mut request: Request, next: Next) -> Response {
    request.extensions_mut().insert(admin.accounts);
    next.run(request).await
}

async fn session(session: Session) -> Answer {
    let post_quantum = session.is_post_quantum();
    Ok(Json(
        json!({ "user_id": session.user_id, "post_quantum": post_quantum }),
    ))
}

async fn events(
    Extension(accounts): Extension<Accounts>,
    trail: Result<Query<Trail>, QueryRejection>,
) -> Answer {
    let Query(trail) = trail.map_err(|refused| Refusal::bad_request(refused.body_text()))?;
    let (username, after) = (trail.username.as_deref(), trail.after.as_deref());
    let events = accounts.events(username, after, EVENTS_PER_PAGE).await?;
    let next = (events.get(EVENTS_PER_PAGE as usize - 1)).map(|last| &last.id);
    Ok(Json(json!({ "events": events, "next": next })))
}
