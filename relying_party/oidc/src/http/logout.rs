//! Signing out at a client's request: OpenID Connect RP-Initiated Logout.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use pqsk_rp::Session;
use url::Url;

use super::CONFIRM_LOGOUT;
use super::page::Markup;
use super::params::Params;
use crate::claims::sid;
use crate::error::Fault;
use crate::{Provider, address};

/// Any site can link here, so the user is asked unless the link holds an ID token of this very session.
pub(super) async fn logout(
    State(provider): State<Provider>,
    session: Option<Session>,
    headers: HeaderMap,
    params: Result<Params, Fault>,
) -> Response {
    let farewell = match async { provider.farewell(&params?).await }.await {
        Ok(farewell) => farewell,
        Err(fault) => return provider.dead_end(fault),
    };
    match session {
        Some(session) if farewell.sid != Some(sid(&session)) => {
            let text = format!("You are signed in as {}.", session.username);
            let body = Markup::default().text(&text);
            let body = body.button(CONFIRM_LOGOUT, &farewell.request, "Sign out");
            let stay = farewell.back.as_ref().map_or("/", Url::as_str);
            provider.page(
                StatusCode::OK,
                "Sign out?",
                body.link(stay, "Stay signed in"),
            )
        }
        Some(_) => (provider.sign_out(&headers, farewell)).await,
        // A frame or a picture in another site brings no cookie, and must not clear it either.
        None => farewell.leave(&provider),
    }
}

/// The user's yes. Taking the session refuses another site's form.
pub(super) async fn confirm(
    State(provider): State<Provider>,
    _: Option<Session>,
    headers: HeaderMap,
    params: Params,
) -> Response {
    match provider.farewell(&params).await {
        Ok(farewell) => provider.sign_out(&headers, farewell).await,
        Err(fault) => provider.dead_end(fault),
    }
}

/// What a request to sign out says, once it is checked.
struct Farewell {
    /// The session that its ID token belongs to.
    sid: Option<String>,
    back: Option<Url>,
    request: Params,
}

impl Farewell {
    fn leave(self, provider: &Provider) -> Response {
        match self.back {
            Some(url) => Redirect::to(url.as_str()).into_response(),
            None => {
                let body = Markup::default().link("/", "Sign in again");
                provider.page(StatusCode::OK, "You are signed out", body)
            }
        }
    }
}

impl Provider {
    /// What fails a check is not used, and the user can still sign out (section 4).
    async fn farewell(&self, params: &Params) -> Result<Farewell, Fault> {
        let (hint, named) = (params.get("id_token_hint"), params.get("client_id"));
        let claims = match hint {
            Some(hint) => self.keys.verify(hint).await?,
            None => None,
        };
        let claims = claims.filter(|claims| named.is_none_or(|id| claims["aud"] == id));
        let claim = |name| claims.as_ref()?.get(name)?.as_str();
        let id = if hint.is_some() { claim("aud") } else { named };
        let client = self.clients.get(id.unwrap_or_default()).await?;
        let asked = params.get("post_logout_redirect_uri");
        // RP-Initiated Logout, section 3, lets no port vary.
        let mut back = (client.zip(asked))
            .and_then(|(client, uri)| address::find(&client.client.after_logout(), uri, false));
        if asked.is_some() && back.is_none() {
            tracing::info!(
                "a post_logout_redirect_uri is not registered for its client, or the client is not named"
            );
        }
        if let Some((url, state)) = back.as_mut().zip(params.get("state")) {
            url.query_pairs_mut().append_pair("state", state);
        }
        Ok(Farewell {
            sid: claim("sid").map(str::to_owned),
            back,
            request: params.clone(),
        })
    }

    async fn sign_out(&self, headers: &HeaderMap, farewell: Farewell) -> Response {
        match self.api.sign_out(headers).await {
            Ok(cookies) => (cookies, farewell.leave(self)).into_response(),
            Err(refusal) => refusal.into_response(),
        }
    }
}
