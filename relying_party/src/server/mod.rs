//! A whole sign-in service: the [`Api`] with its gate, a page that uses it, a health check, logs and metrics.

mod connections;
mod health;
mod logo;
mod observe;
mod page;
mod slots;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

pub use self::logo::Logo;
use self::observe::Metrics;
use crate::ConfigError;
use crate::http::{Api, Refusal};

/// Together these leave room for the database under the usual limit of 1,024 open files.
const CONNECTIONS: u32 = 900;
const METRICS_CONNECTIONS: u32 = 32;

/// What `pqsk serve` runs.
pub struct Server {
    api: Api,
    listener: TcpListener,
    metrics: Option<TcpListener>,
    more: Router<Api>,
    logo: Option<Logo>,
}

impl Server {
    /// A server that will answer plain HTTP on `listener`.
    pub fn new(api: Api, listener: TcpListener) -> Self {
        Self {
            api,
            listener,
            metrics: None,
            more: Router::new(),
            logo: None,
        }
    }

    /// Also serves `/metrics` for Prometheus, on a listener that can stay private.
    #[must_use]
    pub fn metrics(mut self, listener: TcpListener) -> Self {
        self.metrics = Some(listener);
        self
    }

    /// Shows the operator's logo on the page.
    #[must_use]
    pub fn logo(mut self, logo: Logo) -> Self {
        self.logo = Some(logo);
        self
    }

    /// Also serves [the backend's routes](Api::backend_router) to the bearer of `token`.
    pub fn backend(self, token: &str) -> Result<Self, ConfigError> {
        let routes = self.api.backend_router(token)?;
        Ok(self.routes(routes))
    }

    /// Also serves `routes`, with the same log, metrics and protective headers as its own.
    #[must_use]
    pub fn routes(mut self, routes: Router<Api>) -> Self {
        self.more = self.more.merge(routes);
        self
    }

    /// Serves until `stop` completes, then finishes the requests in flight.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let metrics = Arc::new(Metrics::new());
        let (stopping, stopped) = watch::channel(());
        let site = connections::serve(
            self.listener,
            app(&self.api, self.more, self.logo, metrics.clone()),
            CONNECTIONS,
            &self.api,
            stopped.clone(),
        );
        let scrapes = async {
            if let Some(listener) = self.metrics {
                let app = Router::new()
                    .route("/metrics", get(observe::scrape))
                    .with_state((self.api.clone(), metrics));
                connections::serve(listener, app, METRICS_CONNECTIONS, &self.api, stopped).await;
            }
        };
        let upkeep = async {
            tokio::select! {
                () = stop => stopping.send_replace(()),
                () = self.api.clone().sweep_forever() => {}
            }
        };
        tokio::join!(site, scrapes, upkeep);
    }
}

fn app(api: &Api, more: Router<Api>, logo: Option<Logo>, metrics: Arc<Metrics>) -> Router {
    let not_found = async || {
        Refusal::new(
            StatusCode::NOT_FOUND,
            "not_found",
            "There is nothing at this address.",
        )
    };
    page::router(api, logo)
        .route("/healthz", health::route(api.relying_party()))
        .route("/.well-known/webauthn", get(related_origins))
        .method_not_allowed_fallback(async || Refusal::method_not_allowed())
        .merge(api.router())
        .merge(api.gate_router())
        .merge(api.admin_router())
        .merge(more)
        .fallback(not_found)
        .layer(from_fn_with_state(
            Arc::new(Outermost {
                api: api.clone(),
                headers: page::protective_headers(api.relying_party().config()),
                metrics,
            }),
            Outermost::answer,
        ))
        .with_state(api.clone())
}

/// What surrounds every route.
struct Outermost {
    api: Api,
    headers: HeaderMap,
    metrics: Arc<Metrics>,
}

impl Outermost {
    async fn answer(State(this): State<Arc<Self>>, request: Request, next: Next) -> Response {
        let mut response = observe::record(&this.api, &this.metrics, request, next).await;
        let headers = response.headers_mut();
        headers.reserve(this.headers.len());
        for (name, value) in &this.headers {
            headers.entry(name).or_insert_with(|| value.clone());
        }
        response
    }
}

/// Where a browser asks whether an origin under another domain may use the RP ID.
async fn related_origins(State(api): State<Api>) -> Json<Value> {
    let origins = api
        .relying_party()
        .config()
        .origins
        .iter()
        .filter(|url| url.origin().is_tuple());
    json!({ "origins": Value::from_iter(origins.map(|url| url.origin().ascii_serialization())) })
        .into()
}
