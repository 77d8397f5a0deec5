//! A key and a server that live in one temporary folder.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result};
use pqsk_desktop::{Key, Options, Snapshots, Store, Touch};
use pqsk_rp::http::Api;
use pqsk_rp::server::Server;
use pqsk_rp::store::SqlStore;
use pqsk_rp::{Config, RelyingParty};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

/// Fields drop in order, so both sides stop before their folder goes.
pub(super) struct Stage {
    pub(super) socket: PathBuf,
    pub(super) address: SocketAddr,
    pub(super) origin: String,
    _key: Key,
    _server: Runtime,
    _folder: TempDir,
}

impl Stage {
    pub(super) fn start() -> Result<Self> {
        let folder = TempDir::with_prefix("pqsk-").context("cannot make a temporary folder")?;
        // Relative names fit in a socket's address and in a URL, whatever the folder is called.
        std::env::set_current_dir(&folder)?;
        let socket = PathBuf::from("key.sock");
        let store = Store::new("store");
        let options = Options::new(store).socket(&socket).touch(Touch::Auto);
        let key = Key::start(options.snapshots(Snapshots::None)).context("cannot start the key")?;

        let runtime = Runtime::new()?;
        let (address, origin) = runtime
            .block_on(async {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
                let address = listener.local_addr()?;
                let origin = format!("http://localhost:{}", address.port());
                let store = SqlStore::open("sqlite:pqsk.db").await?;
                let rp = RelyingParty::new(Config::new([&origin])?, store).await?;
                tokio::spawn(Server::new(Api::new(rp), listener).run(std::future::pending()));
                anyhow::Ok((address, origin))
            })
            .context("cannot start the server")?;
        Ok(Self {
            socket,
            address,
            origin,
            _key: key,
            _server: runtime,
            _folder: folder,
        })
    }
}
