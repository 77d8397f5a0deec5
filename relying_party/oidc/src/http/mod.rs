//! The provider's routes.

mod answer;
mod authorize;
mod discovery;
mod logout;
mod manage;
mod page;
mod params;
mod token;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::Router;
use axum::extract::{FromRef, Request, State};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use pqsk_rp::http::Api;

use self::params::Params;
use crate::Provider;
use crate::error::Fault;

const AUTHORIZE: &str = "/oidc/authorize";
const TOKEN: &str = "/oidc/token";
const USERINFO: &str = "/oidc/userinfo";
const JWKS: &str = "/oidc/jwks";
const LOGOUT: &str = "/oidc/logout";
const CONFIRM_LOGOUT: &str = "/oidc/logout/confirm";

impl Provider {
    /// Discovery, the routes under `/oidc`, and those that show and manage clients.
    pub fn router<S>(&self) -> Router<S> {
        // Another site's form brings no cookie, and the same request as a link does.
        let as_link = |route: &'static str| {
            async move |params: Params| Redirect::to(&format!("{route}?{}", params.encode()))
        };
        let for_browsers = Router::new()
            .route(
                AUTHORIZE,
                get(authorize::authorize).post(as_link(AUTHORIZE)),
            )
            .route(LOGOUT, get(logout::logout).post(as_link(LOGOUT)))
            .route(CONFIRM_LOGOUT, post(logout::confirm));
        let for_programs = [
            (
                "/.well-known/openid-configuration",
                get(discovery::metadata),
            ),
            (JWKS, get(discovery::jwks)),
            (TOKEN, post(token::token)),
            (USERINFO, get(token::userinfo).post(token::userinfo)),
        ];
        let routes = for_programs
            .into_iter()
            .fold(for_browsers, |routes, (path, route)| {
                let route = route.options(answer::preflight);
                routes.route(
                    path,
                    route.route_layer(map_response(answer::allow_any_origin)),
                )
            });
        let state = (self.clone(), Arc::default());
        let routes = routes.route_layer(from_fn_with_state(state, wake));
        Api::bound(routes.merge(manage::routes())).with_state(self.clone())
    }
}

impl FromRef<Provider> for Api {
    fn from_ref(provider: &Provider) -> Self {
        provider.api.clone()
    }
}

/// Hides the routes until this process has seen a client.
async fn wake(
    State((provider, awake)): State<(Provider, Arc<AtomicBool>)>,
    request: Request,
    next: Next,
) -> Result<Response, Fault> {
    if !awake.load(Relaxed) {
        if !provider
            .api
            .relying_party()
            .accounts()
            .has_clients()
            .await?
        {
            return Ok(answer::NOT_FOUND.into_response());
        }
        awake.store(true, Relaxed);
    }
    Ok(next.run(request).await)
}
