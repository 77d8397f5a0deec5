//! The relying party as an [axum] router: both ceremonies, a session cookie, and a user's own keys.
//!
//! ```
//! use axum::{Router, routing::get};
//! use pqsk_rp::{RelyingParty, Session, http::Api};
//!
//! fn app(rp: RelyingParty) -> Router {
//!     let api = Api::new(rp);
//!     Router::new()
//!         .route("/whoami", get(async |session: Session| session.username))
//!         .merge(api.router())
//!         .with_state(api)
//! }
//! ```
//!
//! [`Api::gate_router`] and [`Api::backend_router`] have the routes for applications in other processes.
//!
//! Serve it with [`Router::into_make_service_with_connect_info`], so that the rate limit can tell clients apart.

mod admin;
mod backend;
mod body;
mod browser;
mod ceremonies;
mod cookies;
mod forwarded;
mod gate;
mod guard;
mod hooks;
mod limit;
mod refusal;
mod routes;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{FromRef, FromRequestParts, OptionalFromRequestParts};
use axum::http::request::Parts;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, patch, post};
pub use ipnet::IpNet;
use tokio::time::{sleep, timeout};

#[doc(hidden)]
pub use self::admin::Administrator;
use self::browser::Site;
use self::gate::Guarded;
#[cfg(feature = "server")]
pub(crate) use self::guard::deadline;
use self::limit::RateLimit;
#[cfg(feature = "server")]
pub(crate) use self::limit::Throttle;
pub use self::refusal::Refusal;
#[cfg(feature = "server")]
pub(crate) use self::routes::{Outcome, end_session};
use crate::{Error, RelyingParty, Session};

/// A relying party's HTTP interface. Clones share one rate limit.
///
/// With an `Api` in a router's state, a handler can take a [`Session`] or an `Option<Session>`. Either also refuses a
/// forged cross-site request.
#[derive(Clone)]
pub struct Api {
    rp: Arc<RelyingParty>,
    site: Arc<Site>,
    guarded: Arc<Guarded>,
    limit: Option<Arc<RateLimit>>,
    proxies: Arc<[IpNet]>,
}

impl Api {
    /// The rate limit of a new `Api`, in requests a minute.
    pub const DEFAULT_RATE_LIMIT: u32 = 600;

    /// Serves `rp` with the default rate limit, trusting no proxy.
    pub fn new(rp: RelyingParty) -> Self {
        let site = Arc::new(Site::new(rp.config()));
        Self {
            rp: rp.into(),
            site,
            guarded: Arc::default(),
            limit: None,
            proxies: Arc::new([]),
        }
        .rate_limit(Self::DEFAULT_RATE_LIMIT)
    }

    /// Limits the requests a minute from one IPv4 address or IPv6 /64. Zero turns the limit off.
    #[must_use]
    pub fn rate_limit(mut self, per_minute: u32) -> Self {
        self.limit = NonZeroU32::new(per_minute).map(|rate| Arc::new(RateLimit::new(rate)));
        self
    }

    /// Believes what these networks append to `X-Forwarded-For`.
    #[must_use]
    pub fn trusted_proxies(mut self, proxies: impl IntoIterator<Item = IpNet>) -> Self {
        self.proxies = proxies.into_iter().collect();
        self
    }

    /// The relying party that this serves.
    pub fn relying_party(&self) -> &RelyingParty {
        &self.rp
    }

    /// The routes under `/api`, and the browser module at `/pqsk.js`.
    ///
    /// A site with origins outside its RP ID serves `/.well-known/webauthn` itself.
    pub fn router<S>(&self) -> Router<S> {
        Router::new()
            .route("/api/register/start", post(ceremonies::start_registration))
            .route(
                "/api/register/finish",
                post(ceremonies::finish_registration),
            )
            .route("/api/login/start", post(ceremonies::start_login))
            .route("/api/login/finish", post(ceremonies::finish_login))
            .route("/api/signals", get(ceremonies::signals))
            .route("/api/session", get(routes::session))
            .route("/api/logout", post(routes::logout))
            .route("/api/keys", get(routes::keys))
            .route(
                "/api/keys/{id}",
                patch(routes::rename_key).delete(routes::remove_key),
            )
            .route_layer(from_fn_with_state(self.clone(), guard::admit))
            .route("/pqsk.js", get(routes::browser_module))
            .method_not_allowed_fallback(async || Refusal::method_not_allowed())
            .with_state(self.clone())
    }

    /// Deletes expired ceremonies, sessions and events, at least once a minute. Spawn it beside the router.
    pub async fn sweep_forever(self) {
        const MINUTE: Duration = Duration::from_secs(60);
        loop {
            match timeout(MINUTE, self.rp.sweep()).await {
                Ok(Ok(deleted)) => tracing::debug!(deleted, "swept the store"),
                Ok(Err(error)) => tracing::warn!(error = error.code(), "cannot sweep the store"),
                Err(_) => tracing::warn!("the store did not finish a sweep"),
            }
            sleep(MINUTE.min(self.rp.config().ceremony_timeout)).await;
        }
    }
}

impl<S: Send + Sync> OptionalFromRequestParts<S> for Session
where
    Api: FromRef<S>,
{
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Option<Self>, Refusal> {
        let api = Api::from_ref(state);
        // Another site may link to a page for members.
        if !parts.method.is_safe() {
            api.site.check_origin(&parts.headers)?;
        }
        let Some(token) = api.site.token(&parts.headers) else {
            return Ok(None);
        };
        match api.rp.session(token).await {
            Ok(session) => Ok(Some(session)),
            Err(Error::NotSignedIn) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Session
where
    Api: FromRef<S>,
{
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let session = Option::<Self>::from_request_parts(parts, state).await?;
        Ok(session.ok_or(Error::NotSignedIn)?)
    }
}
