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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_full_queue_holds_up_no_other_and_an_empty_one_is_forgotten() {
        let queues = Queues::<2>::default();
        let at_once = |key| queues.take(key).now_or_never().map(|(turn, _)| turn);
        let turns = ["a", "a", "b"].map(|key| at_once(key).unwrap());
        let mut third = Box::pin(queues.take("a"));
        assert!((&mut third).now_or_never().is_none());
        drop(turns);
        assert!(third.now_or_never().is_some_and(|(_, waited)| waited));
        at_once("c");
        assert_eq!(Vec::from_iter(queues.0.lock().keys()), ["c"]);
    }
}
