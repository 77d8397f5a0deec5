//! Checks a log against its fingerprint, in one pass and in constant memory.

mod chain;
mod checkpoint;
mod fault;
mod sealed;

use std::io::{self, BufRead};
use std::iter::Peekable;
use std::time::{Duration, Instant};

use pqsk_rp::store::Store;
use serde::Deserialize;

use self::chain::Chain;
pub use self::checkpoint::Checkpoint;
pub use self::fault::Fault;
use self::sealed::{Sealed, Sorted, Sorter};
use crate::clock::{Now, SKEW};
use crate::key::PublicKey;
use crate::seal::{Entry, EventId};
use crate::trail::{Record, Trail};
use crate::{Error, Fingerprint, SEAL_LIFE, export};

/// What a log is held to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    /// What `init` printed.
    pub fingerprint: Fingerprint,
    /// What the last run saw.
    pub checkpoint: Option<Checkpoint>,
    /// How old the newest seal, and an event that is in no seal, may be. At first 30 minutes.
    pub max_age: Duration,
    /// Seals and events that are older may have been deleted. At first 399 days.
    pub retention: Duration,
    /// Whether an export without events will do. At first it will not.
    pub seals_only: bool,
    /// The time, in seconds since 1970.
    pub now: u64,
    pub(crate) seal_life: Duration,
}

/// What a verifier is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)] // The variants' descriptions cover their fields.
pub enum Progress {
    /// It has read so many seals and events.
    Read { seals: u64, events: u64 },
    /// An event was sealed so many seconds after it happened, which is more than `max_age`. The
    /// seal shows only that it was there by then.
    Late {
        event: String,
        seal: u64,
        delay: u64,
    },
}

/// A log in which nothing is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The newest seal, to be kept for the next run.
    pub checkpoint: Checkpoint,
    /// How many events match their seals. `None` for an export that has only seals.
    pub sealed_events: Option<u64>,
    /// How many are in no seal yet, and so could be anyone's.
    pub unsealed_events: u64,
}

/// Verifies the log in a store, which may be in use.
pub async fn verify(
    store: impl Store,
    check: &Check,
    observe: impl FnMut(Progress),
) -> Result<Report, Error> {
    let mut verifier = Verifier::new(check, observe)?;
    Trail(store)
        .read(true, |record| verifier.take(record))
        .await?;
    verifier.finish(true)
}

/// Verifies what [`export`](crate::export()) wrote.
pub fn verify_export(
    file: impl BufRead,
    check: &Check,
    observe: impl FnMut(Progress),
) -> Result<Report, Error> {
    let mut verifier = Verifier::new(check, observe)?;
    let with_events = export::read(file, |record| verifier.take(record))?;
    let report = verifier.finish(with_events)?;
    (with_events || check.seals_only)
        .then_some(report)
        .ok_or(Error::NoEvents)
}

impl Check {
    /// The defaults, at the present time.
    pub fn new(fingerprint: Fingerprint) -> Self {
        Self {
            fingerprint,
            checkpoint: None,
            max_age: Duration::from_secs(30 * 60),
            retention: Duration::from_secs(399 * 24 * 60 * 60),
            seals_only: false,
            now: Now::read().wall,
            seal_life: SEAL_LIFE,
        }
    }

    fn horizon(&self) -> u64 {
        self.now.saturating_sub(self.retention.as_secs())
    }

    /// The horizon for seals. A recent checkpoint does the work of [`SEAL_LIFE`].
    fn seal_horizon(&self) -> u64 {
        match self.checkpoint {
            Some(seen) if seen.seconds > self.horizon() => self.horizon(),
            _ => (self.horizon()).min(self.now.saturating_sub(self.seal_life.as_secs())),
        }
    }

    fn is_too_long(&self, from: u64, to: u64) -> bool {
        to.saturating_sub(from) > self.max_age.as_secs()
    }
}

struct Verifier<'a, F> {
    check: &'a Check,
    observe: F,
    began: Instant,
    chain: Option<Chain>,
    sorter: Sorter,
    /// The seals' entries that no event has reached yet, once the events have begun.
    sealed: Option<Peekable<Sorted>>,
    /// The fault in the earliest seal's events, with that seal's number.
    in_seal: Option<(u64, Fault)>,
    misdated: Option<Fault>,
    unsealed: Option<Fault>,
    seals: u64,
    events: u64,
    sealed_events: u64,
    unsealed_events: u64,
}

impl<'a, F: FnMut(Progress)> Verifier<'a, F> {
    fn new(check: &'a Check, observe: F) -> Result<Self, Error> {
        if check
            .checkpoint
            .is_some_and(|seen| seen.log != check.fingerprint)
        {
            let reason = "it belongs to a log with another fingerprint";
            return Err(Error::Checkpoint(reason.into()));
        }
        Ok(Self {
            check,
            observe,
            began: Instant::now(),
            chain: None,
            sorter: Sorter::default(),
            sealed: None,
            in_seal: None,
            misdated: None,
            unsealed: None,
            seals: 0,
            events: 0,
            sealed_events: 0,
            unsealed_events: 0,
        })
    }

    fn take(&mut self, record: Record) -> Result<(), Error> {
        match record {
            Record::FirstKey(bytes) => {
                let key = PublicKey::from_bytes(&bytes);
                let key = key.filter(|key| key.fingerprint() == self.check.fingerprint);
                self.chain = Some(Chain::new(key.ok_or(Error::Fault(Fault::OtherLog))?));
            }
            Record::Seal { number, bytes } => self.take_seal(number, &bytes)?,
            Record::Event { id, json } => self.take_event(id, &json)?,
            Record::End {} => return Ok(()),
        }
        let (seals, events) = (self.seals, self.events);
        (self.observe)(Progress::Read { seals, events });
        Ok(())
    }

    fn take_seal(&mut self, number: u64, bytes: &[u8]) -> Result<(), Error> {
        self.seals += 1;
        let latest = self.latest();
        let chain = self.chain.as_mut().ok_or(Error::Fault(Fault::NoLog))?;
        let Some(body) = chain.push(number, bytes, self.check, latest) else {
            return Ok(());
        };
        let (seal, seconds) = (number, body.seconds);
        for entry in body.entries {
            let sealed = Sealed {
                entry,
                seal,
                seconds,
            };
            self.sorter.push(sealed).map_err(scratch)?;
        }
        Ok(())
    }

    fn take_event(&mut self, event: String, json: &str) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Dated {
            /// Without it, the event cannot be shown at all.
            #[serde(default)]
            at: u64,
        }
        self.events += 1;
        let Some(id) = EventId::parse(&event) else {
            self.unsealed.get_or_insert(Fault::UnsealedEvent { event });
            return Ok(());
        };
        let (seconds, digest) = (id.seconds(), Entry::new(id, json).digest);
        // Otherwise an event could pass for expired by its ID, and be shown as new.
        if !serde_json::from_str(json).is_ok_and(|dated: Dated| dated.at <= seconds) {
            let event = event.clone();
            self.misdated.get_or_insert(Fault::MisdatedEvent { event });
        }

        let mut first: Option<Sealed> = None;
        while let Some(sealed) = self.next_sealed(Some(id))? {
            if sealed.entry.id != id {
                self.note_absent(sealed);
                continue;
            }
            if sealed.entry.digest != digest {
                let (event, seal) = (event.clone(), sealed.seal);
                self.blame(
                    seal,
                    Fault::ChangedEvent {
                        event,
                        seconds,
                        seal,
                    },
                );
            }
            first.get_or_insert(sealed);
        }
        match first {
            Some(Sealed {
                seal,
                seconds: sealed_at,
                ..
            }) => {
                self.sealed_events += 1;
                if self.check.is_too_long(seconds, sealed_at) {
                    let delay = sealed_at - seconds;
                    (self.observe)(Progress::Late { event, seal, delay });
                }
            }
            None if seconds <= self.check.horizon() => {}
            None if self.check.is_too_long(seconds, self.check.now) || seconds > self.latest() => {
                self.unsealed.get_or_insert(Fault::UnsealedEvent { event });
            }
            None => self.unsealed_events += 1,
        }
        Ok(())
    }

    /// The first fault, going up from seal 0 and leaving what concerns the end for last.
    fn finish(mut self, with_events: bool) -> Result<Report, Error> {
        while with_events && let Some(sealed) = self.next_sealed(None)? {
            self.note_absent(sealed);
        }
        let (check, chain) = (self.check, self.chain.ok_or(Error::Fault(Fault::NoLog))?);
        if let Some((_, fault)) = self.in_seal {
            return Err(Error::Fault(fault));
        }
        let newest = chain.finish().map_err(Error::Fault)?;
        let truncated = check.checkpoint.filter(|seen| seen.number > newest.number);
        let truncated = truncated.map(|seen| Fault::Truncated {
            newest: newest.number,
            checkpoint: seen.number,
        });
        let stale = check
            .is_too_long(newest.seconds, check.now)
            .then(|| Fault::Stale {
                seal: newest.number,
                age: check.now - newest.seconds,
            });
        match self.misdated.or(truncated).or(stale).or(self.unsealed) {
            Some(fault) => Err(Error::Fault(fault)),
            None => Ok(Report {
                checkpoint: newest,
                sealed_events: with_events.then_some(self.sealed_events),
                unsealed_events: self.unsealed_events,
            }),
        }
    }

    /// The next entry of a seal that counts, unless its ID comes after `until`.
    fn next_sealed(&mut self, until: Option<EventId>) -> Result<Option<Sealed>, Error> {
        let chain = self.chain.as_ref().ok_or(Error::Fault(Fault::NoLog))?;
        let entries = self
            .sealed
            .get_or_insert_with(|| self.sorter.finish().peekable());
        let is_later = |sealed: &Sealed| until.is_some_and(|id| sealed.entry.id > id);
        while let Some(sealed) = entries.next_if(|next| !next.as_ref().is_ok_and(is_later)) {
            let sealed @ Sealed { seal, .. } = sealed.map_err(scratch)?;
            if seal == 0 || seal >= chain.jumped_to || seal == chain.key.last_seal(seal) {
                return Ok(Some(sealed));
            }
        }
        Ok(None)
    }

    fn note_absent(&mut self, Sealed { entry, seal, .. }: Sealed) {
        let (event, seconds) = (entry.id.key(), entry.id.seconds());
        if seconds > self.check.horizon() {
            self.blame(
                seal,
                Fault::MissingEvent {
                    event,
                    seconds,
                    seal,
                },
            );
        }
    }

    fn blame(&mut self, seal: u64, fault: Fault) {
        if self.in_seal.as_ref().is_none_or(|(first, _)| seal < *first) {
            self.in_seal = Some((seal, fault));
        }
    }

    /// The latest honest date. It moves on, as the log may grow during a long run.
    fn latest(&self) -> u64 {
        self.check
            .now
            .saturating_add(self.began.elapsed().as_secs() + SKEW)
    }
}

fn scratch(error: io::Error) -> Error {
    Error::Io(
        "use a temporary file, which takes 60 bytes for each event",
        error,
    )
}
