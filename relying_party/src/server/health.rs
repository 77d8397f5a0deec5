//! `/healthz`. Anyone may ask and each answer costs writes, so callers share the probes.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::middleware::from_fn;
use axum::routing::{MethodRouter, get};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::RelyingParty;
use crate::http::{Refusal, deadline};

/// The least time between the starts of two probes.
const PACE: Duration = Duration::from_millis(250);

/// When the last probe began, and what it found.
type LastProbe = Mutex<Option<(Instant, Result<(), Refusal>)>>;

pub(super) fn route<S: Clone + Send + Sync + 'static>(rp: &RelyingParty) -> MethodRouter<S> {
    let state = (rp.clone(), Arc::<LastProbe>::default());
    get(check).layer(from_fn(deadline)).with_state(state)
}

/// Answers from a probe that began after the request came, so the answer is never stale.
async fn check(
    State((rp, last)): State<(RelyingParty, Arc<LastProbe>)>,
) -> Result<Json<Value>, Refusal> {
    let asked = Instant::now();
    let mut last = last.lock().await;
    let outcome = match &*last {
        Some((began, outcome)) if *began > asked => outcome.clone(),
        earlier => {
            sleep_until(earlier.as_ref().map_or(asked, |(began, _)| *began + PACE)).await;
            let began = Instant::now();
            let outcome = rp.health().await.map_err(Refusal::from);
            *last = Some((began, outcome.clone()));
            outcome
        }
    };
    outcome.map(|()| Json(json!({ "status": "ok" })))
}
