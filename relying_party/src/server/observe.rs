//! One log line and a few counters for each request.
//!
//! Neither holds any text that a client chose: a route is named by its pattern, and a refusal by its code.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{MatchedPath, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use tokio::time::timeout;

use crate::http::{Api, Outcome};

type Labels<const N: usize, Value = &'static str> = [(&'static str, Value); N];

pub(super) struct Metrics {
    registry: Registry,
    durations: Family<Labels<2, String>, Histogram>,
    refusals: Family<Labels<1>, Counter>,
    registrations: Family<Labels<1>, Counter>,
    sign_ins: Family<Labels<2>, Counter>,
    epoch_changes: Family<Labels<1>, Counter>,
    skipped_leaves: Counter,
    clone_warnings: Counter,
}

impl Metrics {
    pub(super) fn new() -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("pqsk");
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.0005, 2.0, 15));
        let durations = Family::new_with_constructor(histogram);
        registry.register(
            "request_duration_seconds",
            "Time to answer a request",
            durations.clone(),
        );
        Self {
            durations,
            refusals: add(
                &mut registry,
                "refusals",
                "Requests refused, retries included",
            ),
            registrations: add(&mut registry, "registrations", "Credentials registered"),
            sign_ins: add(&mut registry, "sign_ins", "Sign-ins accepted"),
            epoch_changes: add(
                &mut registry,
                "epoch_changes",
                "Sign-ins that began a new epoch",
            ),
            skipped_leaves: add(
                &mut registry,
                "skipped_leaves",
                "Leaves spent on responses that never arrived",
            ),
            clone_warnings: add(
                &mut registry,
                "clone_warnings",
                "Sign-ins accepted with signs of a clone",
            ),
            registry,
        }
    }

    fn count(&self, outcome: Outcome) {
        match outcome {
            Outcome::Refused(code) => {
                self.refusals.get_or_create(&[("error", code)]).inc();
            }
            Outcome::Registered(algorithm) => {
                self.registrations
                    .get_or_create(&[("algorithm", algorithm.name())])
                    .inc();
            }
            Outcome::SignedIn(algorithm, evidence) => {
                let tier = match evidence.tier {
                    Some(_) if evidence.chosen => "chosen",
                    tier => tier.map_or("none", |tier| tier.name()),
                };
                self.sign_ins
                    .get_or_create(&[("algorithm", algorithm.name()), ("tier", tier)])
                    .inc();
                self.skipped_leaves.inc_by(evidence.skipped);
                self.clone_warnings.inc_by(evidence.clone_warning.into());
                if let Some(reason) = evidence.new_epoch {
                    self.epoch_changes
                        .get_or_create(&[("reason", reason.name())])
                        .inc();
                }
            }
        }
    }
}

pub(super) async fn record(api: &Api, metrics: &Metrics, request: Request, next: Next) -> Response {
    const METHODS: [Method; 5] = [
        Method::GET,
        Method::HEAD,
        Method::POST,
        Method::PATCH,
        Method::DELETE,
    ];
    let began = Instant::now();
    let client = api.client(&request);
    let method = METHODS.into_iter().find(|known| known == request.method());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;

    let elapsed = began.elapsed();
    let method = method.as_ref().map_or("other", Method::as_str);
    let route = route.as_ref().map_or("other", MatchedPath::as_str);
    let status = response.status().as_u16();
    let outcome = response.extensions().get::<Outcome>().copied();
    let error = match outcome {
        Some(Outcome::Refused(code)) => Some(code),
        _ => None,
    };
    if (route, status) != ("/healthz", 200) {
        tracing::info!(%client, method, route, status, error, micros = elapsed.as_micros() as u64, "request");
    }
    let labels = [("route", route.to_owned()), ("status", status.to_string())];
    metrics
        .durations
        .get_or_create(&labels)
        .observe(elapsed.as_secs_f64());
    if let Some(outcome) = outcome {
        metrics.count(outcome);
    }
    response
}

pub(super) async fn scrape(
    State((api, metrics)): State<(Api, Arc<Metrics>)>,
) -> Result<impl IntoResponse, StatusCode> {
    // The counters matter most when the database is down, so they do not wait for it.
    let lag = timeout(
        Duration::from_secs(2),
        api.relying_party().accounts().seal_lag(),
    )
    .await;
    let mut stored = Registry::with_prefix("pqsk");
    if let Ok(Ok(Some(seconds))) = lag {
        let help = "Age of the oldest event that waits for a seal";
        stored.register("audit_lag_seconds", help, ConstGauge::new(seconds));
    }
    let mut text = String::new();
    encode_registry(&mut text, &stored)
        .and_then(|()| encode(&mut text, &metrics.registry))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok((
        [(
            CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        text,
    ))
}
