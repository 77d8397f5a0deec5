//! The token and userinfo endpoints: OpenID Connect Core, sections 3.1.3, 12 and 5.3.

use axum::Json;
use axum::extract::{FromRequest, Request, State};
use axum::http::header::{AUTHORIZATION, PRAGMA, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode;
use pqsk_rp::database::{Stored, transact};
use serde_json::{Value, json};

use super::params::Params;
use crate::claims::{acr, sid};
use crate::clients::Registration;
use crate::error::Fault;
use crate::grants::{Code, Tokens};
use crate::support::now;
use crate::{Error, Provider};

const STRANGER: Fault = Fault::Refused("invalid_client", "The client's ID or secret is wrong.");

pub(super) async fn token(
    State(provider): State<Provider>,
    request: Request,
) -> Result<Response, Fault> {
    let toll = provider.api.toll(&request);
    let basic = credentials(request.headers(), "Basic").map(str::to_owned);
    let params = Params::from_request(request, &()).await?;
    let client = provider.authenticate(basic.as_deref(), &params).await?;
    // A client with a secret asks for all its users from one address, and strangers cause no write.
    if client.client.settings.public
        && let Err(refusal) = toll()
    {
        return Ok(refusal.into_response());
    }
    // A key that cannot be had must not cost the client its code.
    let signer = provider.keys.signer(client.client.settings.alg).await?;
    let tokens = provider.exchange(&client, &params).await?;
    let id_token = signer.sign(&provider.identity(&client.key, &tokens));
    let body = json!({
        "token_type": "Bearer",
        "access_token": tokens.access,
        "expires_in": tokens.expires.saturating_sub(now()),
        "refresh_token": tokens.refresh,
        "scope": tokens.scope,
        "id_token": id_token.ok_or(Error::SigningKey)?,
    });
    Ok(([(PRAGMA, "no-cache")], Json(body)).into_response())
}

/// It takes a token in the header or in a form, and never in the address (RFC 9700, section 4.3.2).
pub(super) async fn userinfo(
    State(provider): State<Provider>,
    request: Request,
) -> Result<Response, Fault> {
    let header = credentials(request.headers(), "Bearer").map(str::to_owned);
    let form = match *request.method() {
        Method::POST => Params::from_request(request, &()).await.ok(),
        _ => None,
    };
    let token = match (
        &header,
        form.as_ref().and_then(|form| form.get("access_token")),
    ) {
        (Some(_), Some(_)) => {
            let challenge = [(WWW_AUTHENTICATE, r#"Bearer error="invalid_request""#)];
            let fault = Fault::request("Send the access token in one way only.");
            return Ok((challenge, fault).into_response());
        }
        (Some(token), None) => token,
        (None, Some(token)) => token,
        (None, None) => {
            let challenge = [(WWW_AUTHENTICATE, r#"Bearer realm="pqsk""#)];
            return Ok((StatusCode::UNAUTHORIZED, challenge).into_response());
        }
    };
    let ended = Fault::Refused("invalid_token", "The access token is wrong, or has ended.");
    let (scope, session) = provider.grants().access(token).await?.ok_or(ended)?;
    Ok(Json(scope.claims(&session)).into_response())
}

impl Provider {
    /// RFC 6749, section 2.3.1. None of our IDs and secrets has a colon or a space, so the header's
    /// two parts can be unescaped as one.
    async fn authenticate(
        &self,
        basic: Option<&str>,
        params: &Params,
    ) -> Result<Stored<Registration>, Fault> {
        let decode = |text| {
            let escaped = BASE64_STANDARD.decode(text).ok()?;
            String::from_utf8(percent_decode(&escaped).collect()).ok()
        };
        let basic = basic.map(|text| decode(text).ok_or(STRANGER)).transpose()?;
        let (mut id, mut secret) = (params.get("client_id"), params.get("client_secret"));
        if let Some(basic) = &basic {
            let (user, password) = basic.split_once(':').ok_or(STRANGER)?;
            if secret.is_some() || id.is_some_and(|id| id != user) {
                return Err(Fault::request(
                    "Name one client, and send its secret in one way only.",
                ));
            }
            (id, secret) = (Some(user), Some(password).filter(|text| !text.is_empty()));
        }
        let client = self.clients.get(id.unwrap_or_default()).await?;
        client
            .filter(|client| client.is_proved_by(secret))
            .ok_or(STRANGER)
    }

    /// Spends the request's code or refresh token.
    async fn exchange(
        &self,
        client: &Stored<Registration>,
        params: &Params,
    ) -> Result<Tokens, Fault> {
        let (db, grants) = (
            self.api.relying_party().accounts().database(),
            self.grants(),
        );
        let need = |name, description| params.get(name).ok_or(Fault::request(description));
        match need("grant_type", "The grant_type is missing.")? {
            "authorization_code" => {
                let (code, secret) = (need("code", "The code is missing.")?, self.keys.secret()?);
                let uri = need("redirect_uri", "The redirect_uri is missing.")?;
                let code = Code::open(code, secret, client, uri).ok_or(Fault::grant(
                    "The code is not for this client and redirect_uri, or is from a server with another secret file.",
                ))?;
                code.check(params.get("code_verifier"))?;
                transact!(db, tx => Ok(grants.redeem(tx, client, &code).await))?
            }
            "refresh_token" => {
                let token = need("refresh_token", "The refresh_token is missing.")?;
                transact!(db, tx => Ok(grants.refresh(tx, client, token, params.get("scope")).await))?
            }
            _ => Err(Fault::Refused(
                "unsupported_grant_type",
                "The grant_type must be authorization_code or refresh_token.",
            )),
        }
    }

    /// The ID token's claims. Those of userinfo are among them, as many clients read only these.
    fn identity(&self, client_id: &str, tokens: &Tokens) -> Value {
        let session = &tokens.session;
        let mut claims = tokens.scope.claims(session);
        (claims["iss"], claims["aud"]) = (json!(*self.issuer), json!(client_id));
        (claims["iat"], claims["exp"]) = (json!(now()), json!(tokens.expires));
        (claims["acr"], claims["sid"]) = (json!(acr(session)), json!(sid(session)));
        claims["auth_time"] = json!(session.created_at);
        if let Some(nonce) = &tokens.nonce {
            claims["nonce"] = json!(nonce);
        }
        claims
    }
}

/// What follows `scheme` in the `Authorization` header.
fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (name, rest) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    name.eq_ignore_ascii_case(scheme).then(|| rest.trim())
}
