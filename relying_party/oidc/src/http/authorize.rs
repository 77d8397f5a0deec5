//! The authorization endpoint: OpenID Connect Core, section 3.1.2.

use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::ACCEPT;
use axum::response::{IntoResponse, Redirect, Response};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pqsk_rp::Session;
use url::Url;

use super::AUTHORIZE;
use super::answer::status_of;
use super::page::{CANNOT_CONTINUE, Markup, TELL_THE_OPERATOR};
use super::params::Params;
use crate::claims::{CLASSICAL, POST_QUANTUM, Scope, lists, sid};
use crate::clients::Registration;
use crate::error::Fault;
use crate::grants::Code;
use crate::support::{from_b64, now};
use crate::{Client, Provider, address};

/// Our own parameter, on the way back from the sign-in page: the session that was too old, if any.
/// It needs no protection, as whoever could forge it could take out `prompt` and `max_age` instead.
/// That is why a client checks `auth_time`.
const REPLACES: &str = "pqsk_replaces";
/// How long the way back from the sign-in page may take, with a stop there to add a key.
const WAY_BACK_SECONDS: u64 = 5 * 60;
const MAX_NONCE_BYTES: usize = 512;

pub(super) async fn authorize(
    State(provider): State<Provider>,
    session: Option<Session>,
    headers: HeaderMap,
    params: Result<Params, Fault>,
) -> Response {
    let answer = async {
        let params = params?;
        let id = params.get("client_id").unwrap_or_default();
        let client = provider.clients.get(id).await?;
        let client = client.ok_or(Fault::request("The client_id is not registered here."))?;
        let (uri, settings) = (
            params.get("redirect_uri").unwrap_or_default(),
            &client.client.settings,
        );
        let back =
            address::find(&settings.redirect_uris, uri, settings.public).ok_or(Fault::request(
                "The redirect_uri is not exactly one of those that are registered for this client.",
            ))?;
        let visit = Visit {
            provider: &provider,
            session: session.as_ref(),
            params: &params,
            client: &client,
            uri,
            back,
        };
        Ok(visit
            .decide()
            .await
            .unwrap_or_else(|fault| visit.refuse(fault, &headers)))
    };
    answer
        .await
        .unwrap_or_else(|fault| provider.dead_end(fault))
}

/// A request whose client and address are known to be good.
struct Visit<'a> {
    provider: &'a Provider,
    session: Option<&'a Session>,
    params: &'a Params,
    client: &'a Registration,
    /// The address as the client spelt it, and as it is followed.
    uri: &'a str,
    back: Url,
}

impl Visit<'_> {
    async fn decide(&self) -> Result<Response, Fault> {
        let terms = Terms::read(self.params, &self.client.client)?;
        let expected = self.hinted_user().await?;
        let Some(session) = self.session else {
            return self.sign_in(&terms, false);
        };
        let is_other = expected.is_some_and(|user| user != session.user_id);
        let age = now().saturating_sub(session.created_at);
        let is_new = (self.params.get(REPLACES)).is_some_and(|old| old != sid(session))
            && age < WAY_BACK_SECONDS;
        if !is_new && (is_other || terms.max_age.is_some_and(|max| age >= max)) {
            return self.sign_in(&terms, true);
        }
        if is_other {
            return Err(Fault::Refused(
                "login_required",
                "Another user has signed in.",
            ));
        }
        if !self.client.client.is_open_to(session) {
            let description = "The account is in none of the groups that may use this application.";
            return Err(Fault::Refused("access_denied", description));
        }
        if terms.post_quantum && !session.is_post_quantum() {
            return self.sign_in(&terms, false);
        }
        let code = Code::new(session, terms.scope, terms.challenge, terms.nonce);
        let code = code.seal(self.provider.keys.secret()?, self.client, self.uri);
        Ok(Redirect::to(self.response(&[("code", &code)]).as_str()).into_response())
    }

    /// The user whom `id_token_hint` names.
    async fn hinted_user(&self) -> Result<Option<String>, Fault> {
        let Some(hint) = self.params.get("id_token_hint") else {
            return Ok(None);
        };
        let claims = self.provider.keys.verify(hint).await?;
        let user = claims.and_then(|claims| Some(claims["sub"].as_str()?.to_owned()));
        user.map(Some)
            .ok_or(Fault::request("The id_token_hint is not from this server."))
    }

    /// Sends the browser to the sign-in page, and from there to this request again.
    fn sign_in(&self, terms: &Terms, fresh: bool) -> Result<Response, Fault> {
        if self.is_silent() {
            return Err(Fault::Refused(
                "login_required",
                "The user must sign in first.",
            ));
        }
        let replaces = self.session.map_or_else(|| "none".to_owned(), sid);
        let params = self.params.clone().with(REPLACES, replaces).encode();
        let issuer = &self.provider.issuer;
        let again = format!("{issuer}{AUTHORIZE}?{params}");
        let demand = if terms.post_quantum {
            "post-quantum=1&"
        } else {
            ""
        };
        let fresh = if fresh { "fresh=1&" } else { "" };
        let again = utf8_percent_encode(&again, NON_ALPHANUMERIC);
        Ok(Redirect::to(&format!("{issuer}/?{demand}{fresh}return={again}")).into_response())
    }

    /// Tells the client. A person first gets a page if they are not allowed, lest the client send them
    /// round again, and if they are not signed in (RFC 9700, section 4.11.2).
    fn refuse(&self, fault: Fault, headers: &HeaderMap) -> Response {
        let (error, description) = fault.report();
        let back = self.response(&[("error", error), ("error_description", description)]);
        let accepted = headers.get(ACCEPT).and_then(|types| types.to_str().ok());
        let is_watched =
            accepted.is_some_and(|types| types.contains("text/html")) && !self.is_silent();
        let name = &self.client.client.settings.name;
        let (heading, text) = match self.session {
            Some(Session { username, .. }) if is_watched && error == "access_denied" => (
                "You are not allowed in",
                format!("You are signed in as {username}, and that account may not use {name}."),
            ),
            None if is_watched => (CANNOT_CONTINUE, description.to_owned()),
            _ => return Redirect::to(back.as_str()).into_response(),
        };
        let body = Markup::default().text(&text).text(TELL_THE_OPERATOR);
        let body = body.link(back.as_str(), &format!("Go back to {name}"));
        (self.provider).page(status_of(error), heading, body.link("/", "Your account"))
    }

    /// The client's address with an answer, which always names the issuer (RFC 9207).
    fn response(&self, answer: &[(&str, &str)]) -> Url {
        let mut url = self.back.clone();
        (url.query_pairs_mut().extend_pairs(answer))
            .extend_pairs(self.params.get("state").map(|state| ("state", state)))
            .append_pair("iss", &self.provider.issuer);
        url
    }

    fn is_silent(&self) -> bool {
        self.params
            .get("prompt")
            .is_some_and(|prompt| prompt.trim() == "none")
    }
}

/// What a well-formed request asks for.
struct Terms<'a> {
    scope: Scope,
    challenge: Option<&'a str>,
    nonce: Option<&'a str>,
    /// The age in seconds at which a session is too old.
    max_age: Option<u64>,
    post_quantum: bool,
}

impl<'a> Terms<'a> {
    fn read(params: &'a Params, client: &Client) -> Result<Self, Fault> {
        let has = |name| params.get(name).is_some();
        let has_word = |name, word| params.get(name).is_some_and(|list| lists(list, word));
        let is_not = |name, value| params.get(name).is_some_and(|sent| sent.trim() != value);
        let scope = Scope::parse(params.get("scope").unwrap_or_default());
        let (challenge, nonce) = (params.get("code_challenge"), params.get("nonce"));
        let is_s256 = params.get("code_challenge_method") == Some("S256")
            && challenge
                .and_then(from_b64)
                .is_some_and(|hash| hash.len() == 32);
        let max_age = params.get("max_age").map(str::parse::<u64>).transpose();

        const INVALID: &str = "invalid_request";
        #[rustfmt::skip]
        let faults = [
            (has("request"), "request_not_supported", "Send the parameters themselves."),
            (has("request_uri"), "request_uri_not_supported", "Send the parameters themselves."),
            (has("registration"), "registration_not_supported", "An operator registers clients."),
            (!has("response_type"), INVALID, "The response_type is missing."),
            (is_not("response_type", "code"), "unsupported_response_type", "The response_type must be code."),
            (is_not("response_mode", "query"), INVALID, "The response_mode must be query."),
            (!scope.has("openid"), "invalid_scope", "The scope must include openid."),
            (has_word("prompt", "none") && is_not("prompt", "none"), INVALID, "The prompt none must stand alone."),
            (max_age.is_err(), INVALID, "The max_age must be a number of seconds."),
            (nonce.is_some_and(|nonce| nonce.len() > MAX_NONCE_BYTES), INVALID, "The nonce must have at most 512 bytes."),
            (!is_s256 && (challenge.is_some() || has("code_challenge_method")), INVALID, "PKCE needs the code_challenge_method S256, and a code_challenge of 43 characters."),
            (!is_s256 && client.requires_pkce, INVALID, "This client must use PKCE, as it is public or has used it before."),
            (!is_s256 && !has("state") && nonce.is_none(), INVALID, "Use PKCE, a nonce or a state, or the response can be forged."),
        ];
        if let Some((_, error, description)) = faults.into_iter().find(|(applies, ..)| *applies) {
            return Err(Fault::Refused(error, description));
        }

        let must_sign_in = has_word("prompt", "login") || has_word("prompt", "select_account");
        let asks_post_quantum =
            has_word("acr_values", POST_QUANTUM) && !has_word("acr_values", CLASSICAL);
        Ok(Self {
            scope,
            challenge,
            nonce,
            max_age: must_sign_in.then_some(0).or(max_age.unwrap_or_default()),
            post_quantum: client.settings.post_quantum || asks_post_quantum,
        })
    }
}
