//! Commits in groups: those that arrive while one transaction is being synced share the next.
//!
//! If a member fails, the group starts again with a savepoint for each, so that it changes nothing
//! and holds up no other. Nobody hears an outcome before the whole group is durable: a conflict may
//! be with a member before it.

use std::sync::{Weak, mpsc};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::oneshot;

use super::{Change, Fallible, Slot, apply, failed, with_open};

const MAX_MEMBERS: usize = 256;
/// A group waits to be as large as the last, until this long after that one began. A quick disk
/// would otherwise keep a busy server's groups small, and each costs a sync and the readers' caches.
const PATIENCE: Duration = Duration::from_millis(3);

/// One call to `commit`.
pub(super) struct Member {
    pub(super) changes: Vec<Change>,
    pub(super) reply: oneshot::Sender<Fallible<bool>>,
}

/// Starts the thread that commits. It ends with the store.
pub(super) fn start(writer: Weak<Slot>) -> io::Result<mpsc::Sender<Member>> {
    let (sender, queue) = mpsc::channel::<Member>();
    thread::Builder::new()
        .name("pqsk-commit".into())
        .spawn(move || {
            let (mut last_len, mut last_began) = (0, Instant::now());
            while let (Ok(first), Some(writer)) = (queue.recv(), writer.upgrade()) {
                let patience = || PATIENCE.saturating_sub(last_began.elapsed());
                let awaited = (1..last_len).map_while(|_| queue.recv_timeout(patience()).ok());
                let gathered = Vec::from_iter(iter::once(first).chain(awaited));
                let writer = writer.lock();
                // A caller that has run out of time needs no commit.
                let waiting = gathered.into_iter().chain(queue.try_iter());
                let waiting = waiting.filter(|member| !member.reply.is_closed());
                let group = Vec::from_iter(waiting.take(MAX_MEMBERS));
                (last_len, last_began) = (group.len(), Instant::now());
                let outcomes = with_open(writer, |connection| commit(connection, &group));
                let outcomes = outcomes
                    .unwrap_or_else(|cause| group.iter().map(|_| Err(failed(&cause))).collect());
                for (member, outcome) in group.into_iter().zip(outcomes) {
                    let _ = member.reply.send(outcome);
                }
            }
        })?;
    Ok(sender)
}

fn commit(connection: &mut Connection, group: &[Member]) -> rusqlite::Result<Vec<Fallible<bool>>> {
    let tx = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // A savepoint copies each page that its member changes, and few groups need one.
    let mut changes = group.iter().flat_map(|member| &member.changes);
    if changes.all(|change| apply(&tx, change) == Ok(true)) {
        return tx
            .commit()
            .map(|()| group.iter().map(|_| Ok(true)).collect());
    }
    // Dropping it rolls it back, unless an error already has.
    drop(tx);

    let tx = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let run = |sql| tx.prepare_cached(sql)?.execute([]);
    let mut outcomes = Vec::new();
    for member in group {
        run("SAVEPOINT member")?;
        let mut applied = member.changes.iter().map(|change| apply(&tx, change));
        let outcome = applied
            .find(|applied| *applied != Ok(true))
            .unwrap_or(Ok(true));
        match outcome {
            Ok(true) => {}
            // Some errors, such as a full disk, undo the whole transaction.
            Err(error) if tx.is_autocommit() => return Err(error),
            _ => _ = run("ROLLBACK TO member")?,
        }
        run("RELEASE member")?;
        outcomes.push(outcome.map_err(failed));
    }
    tx.commit().map(|()| outcomes)
}
