//! `pqsk serve`: the relying party as a service.

mod args;
mod log;
mod sealer;

use std::io::{Write, stdout};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use pqsk_oidc::Provider;
use pqsk_rp::RelyingParty;
use pqsk_rp::http::Api;
use pqsk_rp::server::Server;
use pqsk_rp::store::SqlStore;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

pub(crate) use self::args::Args;
use self::args::Limits;
pub(crate) use self::log::start_plain as start_log;
use crate::settings::check_shared;

pub(crate) fn run(args: Args) -> Result<()> {
    // With huge pages, which some hosts give unasked, stalled connections take a third more memory.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    let _flush_on_exit = log::start(&args.monitoring);
    log::unknown_variables();
    // As it ends, the runtime waits for SQLite's close, which may be saving a deleted log.
    tokio::runtime::Runtime::new()?.block_on(serve(args))?;
    tracing::info!("stopped");
    Ok(())
}

async fn serve(args: Args) -> Result<()> {
    let listener = bind(args.listen).await?;
    let address = listener.local_addr()?;
    let metrics = match args.monitoring.metrics_listen {
        Some(address) => Some(bind(address).await?),
        None => None,
    };
    let config = args.config(address.port())?;
    check_shared("--rp-id", &config.rp_id, &config.origins)?;
    if let Some(domain) = &args.applications.gate_domain {
        let guarded = args.applications.gate_origins().flat_map(str::parse);
        let origins = Vec::from_iter(config.origins.iter().cloned().chain(guarded));
        check_shared("--gate-domain", domain, &origins)?;
    }
    log::policy(&config, &args.limits);
    let origin = config.origins[0].as_str().trim_end_matches('/').to_owned();
    let applications = &args.applications;
    let backend_token = applications.backend_token()?;
    let logo = args.logo()?;
    let store = SqlStore::open(&args.database)
        .await
        .context("cannot open the database")?;
    let rp = RelyingParty::new(config, store.clone()).await?;
    args.audit
        .start(store.clone(), rp.config().audit_retention)?;

    let Limits {
        rate_limit,
        trusted_proxy,
        ..
    } = args.limits;
    if origin.starts_with("https:") && rate_limit > 0 && trusted_proxy.is_empty() {
        tracing::warn!(
            "without --trusted-proxy, all clients behind the TLS proxy share one rate limit"
        );
    }
    let rp_id = rp.config().rp_id.clone();
    let api = Api::new(rp)
        .rate_limit(rate_limit)
        .trusted_proxies(trusted_proxy)
        .guard(
            applications.gate_origins(),
            applications.gate_domain.as_deref(),
        )?;
    let provider = Provider::new(api.clone(), applications.secret_file(&args.database)?);
    let mut server = Server::new(api, listener).routes(provider.router());
    tokio::spawn(provider.tend_forever());
    if let Some(logo) = logo {
        server = server.logo(logo);
    }
    if let Some(token) = &backend_token {
        server = server.backend(token)?;
    }
    tracing::info!(%address, origin, rp_id, backend = backend_token.is_some(), "listening");
    if let Some(listener) = metrics {
        tracing::info!(address = %listener.local_addr()?, "serving metrics");
        server = server.metrics(listener);
    }
    let stop = stop_signal()?;
    // A service may have nobody reading its output.
    let _ = writeln!(stdout(), "Listening on {address}. Open {origin}");
    server.run(stop).await;
    // A PostgreSQL that has hung must not hold up the exit.
    let _ = tokio::time::timeout(Duration::from_secs(5), store.close()).await;
    Ok(())
}

async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))
}

fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    })
}
