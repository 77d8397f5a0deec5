//! What a request passes before its handler: the origin check, the rate limit, and limits on its body and its time.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Once;
use std::time::Duration;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::CACHE_CONTROL;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio::time::timeout;

use super::limit::Throttle;
use super::{Api, Refusal, body, limit};

const DEADLINE: Duration = Duration::from_secs(10);
const PROXY_HEADERS: [&str; 3] = ["x-forwarded-for", "forwarded", "x-real-ip"];

impl Api {
    /// The address of the client behind any trusted proxies.
    pub(crate) fn client(&self, request: &Request) -> IpAddr {
        let Some(ConnectInfo(peer)) = request.extensions().get::<ConnectInfo<SocketAddr>>() else {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                tracing::warn!("all clients share one rate limit: serve with into_make_service_with_connect_info");
            });
            return Ipv4Addr::UNSPECIFIED.into();
        };
        let (peer, headers) = (peer.ip().to_canonical(), request.headers());
        if !self.trusts(peer)
            && let Some(header) = PROXY_HEADERS
                .into_iter()
                .find(|&name| headers.contains_key(name))
        {
            static WARNING: Throttle = Throttle::new();
            if WARNING.is_due() {
                tracing::warn!(
                    %peer, header,
                    "a proxy's header came from an address that is not trusted, and is ignored: \
                     if that is your proxy, name it with --trusted-proxy"
                );
            }
        }
        limit::client_address(peer, headers, &self.proxies)
    }

    /// Whose share of the connections one from `peer` counts towards. A trusted proxy has no limit.
    #[cfg(feature = "server")]
    pub(crate) fn holder(&self, peer: IpAddr) -> Option<IpAddr> {
        let peer = peer.to_canonical();
        (!self.trusts(peer)).then(|| limit::subscriber(peer))
    }

    fn trusts(&self, peer: IpAddr) -> bool {
        self.proxies.iter().any(|proxy| proxy.contains(&peer))
    }

    pub(super) fn charge(&self, client: IpAddr) -> Result<(), Refusal> {
        self.limit.as_ref().map_or(Ok(()), |limit| {
            limit.charge(client).map_err(Refusal::rate_limited)
        })
    }
}

pub(super) async fn no_store(mut response: Response) -> Response {
    response
        .headers_mut()
        .insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// The whole guard of the JSON routes. It is one layer, as each layer copies those inside it for every request.
pub(super) async fn admit(State(api): State<Api>, request: Request, next: Next) -> Response {
    let outcome: Result<_, Refusal> = async {
        // The origin comes first, so that another site cannot spend its visitors' allowance, even with an image.
        api.site.check_origin(request.headers())?;
        let client = api.client(&request);
        api.charge(client)?;
        let response = deadline(body::buffer(request).await?, next).await?;
        if response.status() == StatusCode::CONFLICT {
            // A retry is a new ceremony, and costs what starting one does.
            api.charge(client)?;
        }
        Ok(response)
    }
    .await;
    no_store(outcome.into_response()).await
}

pub(crate) async fn deadline(request: Request, next: Next) -> Result<Response, Refusal> {
    in_time(next.run(request)).await
}

/// Gives up on a store that neither answers nor fails. Each change is one commit, so it happens whole or not at all.
pub(super) async fn in_time<T>(work: impl Future<Output = T>) -> Result<T, Refusal> {
    timeout(DEADLINE, work).await.map_err(|_| {
        tracing::error!(seconds = DEADLINE.as_secs(), "the store did not answer");
        Refusal::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "store_unavailable",
            "The server is busy. Try again shortly.",
        )
    })
}
