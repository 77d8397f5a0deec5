//! The connections to PostgreSQL, none of which is ever waited on without a limit.
//!
//! sqlx's pool tests each connection that comes back, for as long as that takes. One that has gone
//! silent, as in a failover, would keep its place for good.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::{ConnectOptions, Connection, Executor};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::{Fallible, WAIT, failed};
use crate::support::Queues;

const CONNECTIONS: u32 = 10;
/// A connection that has rested this long is tested before use, in case the server has restarted.
const RESTED: Duration = Duration::from_millis(500);
const PING: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(200);

pub(super) struct Pool {
    options: PgConnectOptions,
    /// What each connection runs first.
    setup: &'static str,
    places: Arc<Semaphore>,
    /// Each with the time of its last answer, the latest last.
    idle: Mutex<Vec<(PgConnection, Instant)>>,
    /// Writers of one entry wait here, without a connection. If it is locked, the rest serve others.
    pub(super) writers: Queues<2>,
}

/// A connection in use.
pub(super) struct Lease {
    pool: Arc<Pool>,
    held: Option<(PgConnection, OwnedSemaphorePermit)>,
}

impl Pool {
    pub(super) fn new(options: PgConnectOptions, setup: &'static str) -> Arc<Self> {
        Arc::new(Self {
            options,
            setup,
            places: Arc::new(Semaphore::new(CONNECTIONS as usize)),
            idle: Mutex::default(),
            writers: Queues::default(),
        })
    }

    pub(super) async fn lease(self: &Arc<Self>) -> Fallible<Lease> {
        let mut cause = "all are busy or silent".to_owned();
        let held = timeout(WAIT, async {
            let place = self.places.clone().acquire_owned().await.map_err(failed)?;
            loop {
                match self.connection().await {
                    Ok(connection) => return Ok((connection, place)),
                    Err(error) if may_pass(&error) => cause = error.to_string(),
                    Err(error) => return Err(failed(error)),
                }
                sleep(RETRY).await;
            }
        });
        let held = held.await;
        let held = held.map_err(|_| failed(format!("no connection in {WAIT:?}: {cause}")))?;
        let (pool, held) = (self.clone(), Some(held?));
        Ok(Lease { pool, held })
    }

    pub(super) async fn close(&self) {
        let _all = self.places.acquire_many(CONNECTIONS).await;
        self.places.close();
        let idle = std::mem::take(&mut *self.idle.lock());
        for (connection, _) in idle {
            let _ = timeout(PING, connection.close()).await;
        }
    }

    async fn connection(&self) -> sqlx::Result<PgConnection> {
        let idle = self.idle.lock().pop();
        if let Some((mut connection, since)) = idle
            && (since.elapsed() < RESTED || answers(&mut connection).await)
        {
            return Ok(connection);
        }
        let mut connection = self.options.connect().await?;
        connection.execute(self.setup).await?;
        Ok(connection)
    }

    fn keep(&self, connection: PgConnection) {
        self.idle.lock().push((connection, Instant::now()));
    }
}

impl Lease {
    /// Gives the connection back. One that failed is closed, as it may lead to a demoted server.
    pub(super) fn end<T>(mut self, outcome: sqlx::Result<T>) -> Fallible<T> {
        if let (Some((connection, _place)), Ok(_)) = (self.held.take(), &outcome) {
            self.pool.keep(connection);
        }
        outcome.map_err(failed)
    }
}

/// The caller gave up. If that closed a sound connection, any client could, by hanging up.
impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((mut connection, place)) = self.held.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let pool = self.pool.clone();
            runtime.spawn(async move {
                if answers(&mut connection).await {
                    pool.keep(connection);
                }
                drop(place);
            });
        }
    }
}

impl Deref for Lease {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.held.as_ref().expect("only its end empties a lease").0
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.held.as_mut().expect("only its end empties a lease").0
    }
}

async fn answers(connection: &mut PgConnection) -> bool {
    matches!(timeout(PING, connection.ping()).await, Ok(Ok(())))
}

/// Whether the server may only be restarting, or have too many clients.
fn may_pass(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(error) => error.kind() == std::io::ErrorKind::ConnectionRefused,
        sqlx::Error::Database(error) => matches!(error.code().as_deref(), Some("53300" | "57P03")),
        _ => false,
    }
}
