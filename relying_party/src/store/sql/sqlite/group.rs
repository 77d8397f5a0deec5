//! Commits in groups: those that arrive while one transaction is being synced share the next.
//!
//! If a member fails, the group starts again with a savepoint for each, so that it changes nothing
//! and holds up no other. Nobody hears an outcome before the whole group is durable: a conflict may
//! be with a member before it.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::{Condvar, Mutex};
use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::oneshot;

use super::{Change, Fallible, Slot, apply, failed, with_open};

const MAX_MEMBERS: usize = 256;
/// A group waits to be as large as the last, until this long after that one began. A quick disk
/// would otherwise keep a busy server's groups small, and each costs a sync.
const PATIENCE: Duration = Duration::from_millis(3);

/// The way to the thread that commits, which ends when this is dropped.
pub(super) struct Commits(Arc<Queue>);

/// Unlike a channel, it wakes the thread once for a group, and not for each member.
#[derive(Default)]
struct Queue {
    waiting: Mutex<Waiting>,
    filled: Condvar,
}

#[derive(Default)]
struct Waiting {
    members: Vec<Member>,
    wanted: usize,
    is_closed: bool,
}

/// One call to `commit`.
struct Member {
    changes: Vec<Change>,
    reply: oneshot::Sender<Fallible<bool>>,
}

impl Commits {
    pub(super) fn start(writer: Weak<Slot>) -> io::Result<Self> {
        let queue = Arc::<Queue>::default();
        let (thread, served) = (thread::Builder::new(), queue.clone());
        (thread.name("pqsk-commit".into())).spawn(move || served.serve(&writer))?;
        Ok(Self(queue))
    }

    pub(super) async fn make(&self, changes: Vec<Change>) -> Fallible<bool> {
        let (reply, outcome) = oneshot::channel();
        self.0
            .change(|it| it.members.push(Member { changes, reply }));
        outcome.await.map_err(failed)?
    }
}

impl Drop for Commits {
    fn drop(&mut self) {
        self.0.change(|it| it.is_closed = true);
    }
}

impl Waiting {
    fn is_short(&mut self) -> bool {
        self.members.len() < self.wanted && !self.is_closed
    }
}

impl Queue {
    fn change(&self, change: impl FnOnce(&mut Waiting)) {
        let mut waiting = self.waiting.lock();
        change(&mut waiting);
        if !waiting.is_short() {
            self.filled.notify_one();
        }
    }

    /// Waits for one member, and until `deadline` for `wanted`. Says whether the queue is open.
    fn gather(&self, wanted: usize, deadline: Instant) -> bool {
        let mut waiting = self.waiting.lock();
        waiting.wanted = wanted.max(1);
        (self.filled).wait_while_until(&mut waiting, Waiting::is_short, deadline);
        waiting.wanted = 1;
        self.filled.wait_while(&mut waiting, Waiting::is_short);
        !waiting.is_closed
    }

    fn take(&self) -> Vec<Member> {
        let members = &mut self.waiting.lock().members;
        // A caller that has run out of time needs no commit.
        members.retain(|member| !member.reply.is_closed());
        Vec::from_iter(members.drain(..members.len().min(MAX_MEMBERS)))
    }

    fn serve(&self, writer: &Weak<Slot>) {
        let (mut last_len, mut last_began) = (0, Instant::now());
        while self.gather(last_len, last_began + PATIENCE)
            && let Some(writer) = writer.upgrade()
        {
            let (writer, group) = (writer.lock(), self.take());
            (last_len, last_began) = (group.len(), Instant::now());
            let outcomes = with_open(writer, |connection| commit(connection, &group));
            let outcomes = outcomes
                .unwrap_or_else(|cause| group.iter().map(|_| Err(failed(&cause))).collect());
            for (member, outcome) in group.into_iter().zip(outcomes) {
                let _ = member.reply.send(outcome);
            }
        }
    }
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
