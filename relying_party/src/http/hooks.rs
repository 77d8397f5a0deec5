//! What the routes of other crates of `pqsk serve` share with ours. It is no stable interface.

use axum::Router;
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::middleware::from_fn;
use axum::response::{IntoResponse, IntoResponseParts};

use super::{Api, Refusal, body, guard, routes};

#[doc(hidden)]
impl Api {
    /// Gives `routes` our limits on a request's body and time, and keeps their answers out of caches.
    pub fn bound<S: Clone + Send + Sync + 'static>(routes: Router<S>) -> Router<S> {
        routes.route_layer(from_fn(async |request, next| {
            let outcome = async { guard::deadline(body::buffer(request).await?, next).await };
            guard::no_store(outcome.await.into_response()).await
        }))
    }

    /// A call that counts `request` towards the rate limit, for a handler that decides later.
    pub fn toll(&self, request: &Request) -> impl Fn() -> Result<(), Refusal> + use<'_> {
        let client = self.client(request);
        move || self.charge(client)
    }

    /// Ends the request's session, and gives the headers that remove its cookies.
    pub async fn sign_out(
        &self,
        headers: &HeaderMap,
    ) -> Result<impl IntoResponseParts + use<>, Refusal> {
        routes::end_session(self, headers).await
    }
}
