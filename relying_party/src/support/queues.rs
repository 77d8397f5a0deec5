//! A queue for each key that someone is waiting for.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Queues that each let `WIDTH` callers through at a time.
#[derive(Default)]
pub(crate) struct Queues<const WIDTH: usize>(Mutex<HashMap<String, Weak<Semaphore>>>);

impl<const WIDTH: usize> Queues<WIDTH> {
    /// The caller's turn, which lasts until it is dropped, and whether it had to wait.
    pub(crate) async fn take(&self, key: &str) -> (OwnedSemaphorePermit, bool) {
        let queue = self.queue(key);
        match queue.clone().try_acquire_owned() {
            Ok(turn) => (turn, false),
            Err(_) => (queue.acquire_owned().await.expect("none is closed"), true),
        }
    }

    fn queue(&self, key: &str) -> Arc<Semaphore> {
        let mut queues = self.0.lock();
        queues.retain(|_, queue| queue.strong_count() > 0);
        let entry = queues.entry(key.to_owned()).or_default();
        let queue = (entry.upgrade()).unwrap_or_else(|| Semaphore::new(WIDTH).into());
        *entry = Arc::downgrade(&queue);
        queue
    }
}
