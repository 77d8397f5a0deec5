//! Accepts connections, and bounds what a slow or silent client can hold.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::slots::{Slot, Slots};
use crate::http::Api;

const MAX_HEADER_BYTES: usize = 32 * 1024;

/// A connection is dropped when it begins no request for this long. That one rule covers an idle client, one that
/// trickles headers and one that never reads its answers.
const QUIET: Duration = Duration::from_secs(75);
/// The same while every slot is taken, so that many addresses with a few each do not keep others out.
const QUIET_WHEN_FULL: Duration = Duration::from_secs(5);
const LINGER: Duration = Duration::from_secs(2);
/// How long requests in flight get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(10);

/// Serves `app` on up to `count` connections until `stop` changes, then waits for the requests in flight.
pub(super) async fn serve(
    listener: TcpListener,
    app: Router,
    count: u32,
    api: &Api,
    mut stop: watch::Receiver<()>,
) {
    let slots = Slots::new(count);
    loop {
        let next = async {
            let (stream, peer) = accept(&listener).await;
            (stream, peer, slots.take(api.holder(peer.ip())).await)
        };
        let (stream, peer, slot) = tokio::select! {
            next = next => next,
            _ = stop.changed() => break,
        };
        let (app, stop) = (app.clone(), stop.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = converse(stream, peer, app, &slot, stop) => {}
                () = slot.displaced() => {}
            }
        });
    }
    drop(listener);
    if timeout(GRACE, slots.emptied()).await.is_err() {
        tracing::warn!("stopping with requests unfinished");
    }
}

async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse(
    mut stream: TcpStream,
    peer: SocketAddr,
    app: Router,
    slot: &Slot,
    mut stop: watch::Receiver<()>,
) {
    // This fails only if the peer has left, which the first read reports.
    let _ = stream.set_nodelay(true);
    let app = TowerToHyperService::new(app);
    let service = service_fn(|mut request| {
        slot.touch();
        request.extensions_mut().insert(ConnectInfo(peer));
        app.call(request)
    });
    let mut connection = http1::Builder::new()
        // A handler then runs to its end, and is logged, even if its client has left.
        .half_close(true)
        .header_read_timeout(None)
        .max_header_size(MAX_HEADER_BYTES)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(&mut stream), service);
    tokio::select! {
        _ = &mut connection => {}
        () = too_quiet(slot) => return,
        _ = stop.changed() => {
            std::pin::Pin::new(&mut connection).graceful_shutdown();
            let _ = connection.await;
            return;
        }
    }
    drop(connection);
    // Closing with input unread resets the connection, and a client still sending would lose the refusal.
    let _ = timeout(LINGER, copy(&mut stream, &mut sink())).await;
}

async fn too_quiet(slot: &Slot) {
    let patience = || {
        if slot.is_scarce() {
            QUIET_WHEN_FULL
        } else {
            QUIET
        }
    };
    while slot.last_active().elapsed() < patience() {
        sleep(Duration::from_secs(1)).await;
    }
}
