//! What the server's own pages ask about clients: which a user may open, and an administrator's changes.

use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use pqsk_rp::http::{Administrator, Refusal};
use pqsk_rp::{CoreError, Session};
use serde_json::{Value, json};

use crate::{Client, Clients, Error, Issued, Provider, Result, Settings};

pub(super) fn routes() -> Router<Provider> {
    Router::new()
        .route("/api/applications", get(applications))
        .route("/api/admin/clients", get(list).post(add))
        .route("/api/admin/clients/{id}", delete(remove))
        .route("/api/admin/clients/{id}/secret", post(new_secret))
}

async fn applications(State(provider): State<Provider>, session: Session) -> Result<Json<Value>> {
    let describe = |client: &Client| {
        let (name, url) = (&client.settings.name, client.front_page()?);
        Some(json!({ "name": name, "url": url, "admitted": client.admits(&session) }))
    };
    let clients = provider.clients.list().await?;
    let open = clients.iter().filter(|client| client.is_open_to(&session));
    let clients = Vec::from_iter(open.filter_map(describe));
    Ok(Json(json!({ "clients": clients, "admin": session.admin })))
}

async fn list(admin: Administrator) -> Result<Json<Value>> {
    let clients = Clients::new(admin.accounts).list().await?;
    Ok(Json(json!({ "clients": clients })))
}

async fn add(
    admin: Administrator,
    body: Result<Json<Settings>, JsonRejection>,
) -> Result<Response> {
    let settings = match body {
        Ok(Json(settings)) => settings,
        Err(refused) => return Ok(bad_request(&refused.body_text())),
    };
    check_strength(&admin.session, &settings)?;
    Ok(Json(Clients::new(admin.accounts).add(settings).await?).into_response())
}

async fn remove(admin: Administrator, Path(id): Path<String>) -> Result<Json<Value>> {
    let (clients, name) = claim(admin, &id).await?;
    clients.remove(&name).await?;
    Ok(Json(json!({})))
}

async fn new_secret(admin: Administrator, Path(id): Path<String>) -> Result<Json<Issued>> {
    let (clients, name) = claim(admin, &id).await?;
    Ok(Json(clients.new_secret(&name).await?))
}

/// The name of a client that `admin` may change. Its ID would not do, as that can be another's name.
async fn claim(admin: Administrator, id: &str) -> Result<(Clients, String)> {
    let clients = Clients::new(admin.accounts);
    let found = clients.get(id).await?.ok_or(Error::UnknownClient)?;
    let settings = found.into_inner().client.settings;
    check_strength(&admin.session, &settings)?;
    Ok((clients, settings.name))
}

/// Keeps a classical session from post-quantum clients. Even removing one would weaken it, as a
/// client that is added under its name has its ID.
fn check_strength(session: &Session, settings: &Settings) -> pqsk_rp::Result<()> {
    match settings.post_quantum && !session.is_post_quantum() {
        true => Err(CoreError::PostQuantumRequired(session.algorithm).into()),
        false => Ok(()),
    }
}

fn bad_request(message: &str) -> Response {
    let body = json!({ "error": "bad_request", "message": message });
    (StatusCode::BAD_REQUEST, Json(body)).into_response()
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        match self {
            Self::Party(error) => Refusal::from(error).into_response(),
            error => bad_request(&error.to_string()),
        }
    }
}
