//! A queue for each account's sign-ins.
//!
//! Of commits that race for one account, one wins and all others must verify again. In a queue each
//! verifies twice at most, and an account that the database has locked holds one connection.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{Mutex as Queue, OwnedMutexGuard};

/// The queues in one replica, by the account's key.
#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<String, Weak<Queue<()>>>>);

/// The right to commit, until it is dropped.
pub(super) type Turn = OwnedMutexGuard<()>;

impl Turns {
    /// The caller's turn, and whether it had to wait for it.
    pub(super) async fn take(&self, account: &str) -> (Turn, bool) {
        let queue = self.queue(account);
        match queue.clone().try_lock_owned() {
            Ok(turn) => (turn, false),
            Err(_) => (queue.lock_owned().await, true),
        }
    }

    fn queue(&self, account: &str) -> Arc<Queue<()>> {
        let mut queues = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        queues.retain(|_, queue| queue.strong_count() > 0);
        let entry = queues.entry(account.to_owned()).or_default();
        let queue = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&queue);
        queue
    }
}
