//! What a client reads to set itself up: the provider's metadata, and its public keys.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::answer::NOT_FOUND;
use super::params::Params;
use super::{AUTHORIZE, JWKS, LOGOUT, TOKEN, USERINFO};
use crate::claims::{CLASSICAL, POST_QUANTUM, SCOPES};
use crate::error::Fault;
use crate::{Algorithm, Provider};

/// OpenID Connect Discovery, section 3. `alg` is passed on to the JWKS.
pub(super) async fn metadata(
    State(provider): State<Provider>,
    params: Params,
) -> Result<Response, Fault> {
    if provider.algorithms().await?.is_empty() {
        return Ok(NOT_FOUND.into_response());
    }
    let at = |route: &str| format!("{}{route}", provider.issuer);
    let only = only(&params)?.map(|alg| format!("?alg={alg}"));
    let metadata = json!({
        "issuer": *provider.issuer,
        "authorization_endpoint": at(AUTHORIZE),
        "token_endpoint": at(TOKEN),
        "userinfo_endpoint": at(USERINFO),
        "jwks_uri": at(JWKS) + &only.unwrap_or_default(),
        "end_session_endpoint": at(LOGOUT),
        "scopes_supported": SCOPES,
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": ["authorization_code", "refresh_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": Algorithm::ALL,
        "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post", "none"],
        "code_challenge_methods_supported": ["S256"],
        "acr_values_supported": [POST_QUANTUM, CLASSICAL],
        "prompt_values_supported": ["none", "login", "consent", "select_account"],
        "claims_supported": [
            "iss", "sub", "aud", "exp", "iat", "auth_time", "nonce", "acr", "sid",
            "preferred_username", "name", "email", "email_verified", "groups",
        ],
        "authorization_response_iss_parameter_supported": true,
        // Unlike its siblings, this one defaults to true.
        "request_uri_parameter_supported": false,
    });
    Ok(Json(metadata).into_response())
}

/// With `alg`, it has only those keys, for a client that fails on a kind of key that it does not know.
pub(super) async fn jwks(
    State(provider): State<Provider>,
    params: Params,
) -> Result<Response, Fault> {
    let (algorithms, only) = (provider.algorithms().await?, only(&params)?);
    if algorithms.is_empty() {
        return Ok(NOT_FOUND.into_response());
    }
    let mut keys = Vec::new();
    for alg in algorithms {
        if only.is_none_or(|only| only == alg) {
            keys.extend(provider.keys.published(alg).await?.map(|key| key.jwk()));
        }
    }
    Ok(Json(json!({ "keys": keys })).into_response())
}

fn only(params: &Params) -> Result<Option<Algorithm>, Fault> {
    let alg = params.get("alg").map(str::parse).transpose();
    alg.or(Err(Fault::request(
        "The alg must be RS256, ES256 or ML-DSA-44.",
    )))
}
