//! The walk along the seals.
//!
//! A key whose last seal is older than the horizon may have been pruned, and counts by that seal
//! alone. Seals come as a stream, so a fault among a key's others is held until its last is seen.

use super::{Check, Checkpoint, Fault};
use crate::key::PublicKey;
use crate::seal::{Body, VERSION};

pub(super) struct Chain {
    pub(super) key: PublicKey,
    /// The newest seal that was accepted.
    pub(super) head: Option<Checkpoint>,
    /// The newest that no jump can take back: seal 0, or a key's last.
    settled: Option<Checkpoint>,
    /// The seals before this one count only if they are seal 0 or a key's last.
    pub(super) jumped_to: u64,
    held: Option<Fault>,
    is_broken: bool,
}

impl Chain {
    pub(super) fn new(key: PublicKey) -> Self {
        Self {
            key,
            head: None,
            settled: None,
            jumped_to: 0,
            held: None,
            is_broken: false,
        }
    }

    /// Takes the next seal that there is, and returns its body if it is accepted. `latest` is the
    /// latest date that it may have.
    pub(super) fn push(
        &mut self,
        number: u64,
        seal: &[u8],
        check: &Check,
        latest: u64,
    ) -> Option<Body> {
        if self.is_broken {
            return None;
        }
        let settles_at = self.settled.map_or(0, |s| self.key.last_seal(s.number + 1));
        let body = Body::verify(seal, number, self.key);
        let is_expired = |body: &Body| body.seconds <= check.seal_horizon();
        let jumps = number == settles_at && number > 0 && body.as_ref().is_some_and(is_expired);
        let verdict = match (jumps, self.held.take()) {
            (true, _) => self.jump(number, body, check),
            (false, Some(fault)) => Err(fault),
            (false, None) => {
                self.follow(number, body, check)
                    .map_err(|fault| match (fault, seal) {
                        (Fault::BadSeal(seal), &[format, ..]) if format > VERSION => {
                            Fault::NewerSeal { seal, format }
                        }
                        (fault, _) => fault,
                    })
            }
        };
        match verdict.and_then(|body| self.accept(body, check, latest)) {
            Ok(body) => {
                if number == settles_at {
                    self.settled = self.head;
                    self.key = body.next_key.unwrap_or(self.key);
                }
                Some(body)
            }
            Err(fault) => {
                (self.held, self.is_broken) = (Some(fault), number >= settles_at);
                None
            }
        }
    }

    /// The newest seal, if all were sound.
    pub(super) fn finish(self) -> Result<Checkpoint, Fault> {
        match self.held {
            Some(fault) => Err(fault),
            None => self.head.ok_or(Fault::MissingSeal(0)),
        }
    }

    fn follow(&self, number: u64, body: Option<Body>, check: &Check) -> Result<Body, Fault> {
        let (expected, previous) = match self.head {
            Some(head) => (head.number + 1, head.digest),
            None => (0, check.fingerprint),
        };
        match body {
            _ if number != expected => Err(Fault::MissingSeal(expected)),
            None => Err(Fault::BadSeal(number)),
            Some(body) if body.previous != previous => Err(Fault::BrokenChain(number)),
            Some(body) => Ok(body),
        }
    }

    fn jump(&mut self, number: u64, body: Option<Body>, check: &Check) -> Result<Body, Fault> {
        (self.head, self.jumped_to) = (self.settled, number);
        let passed = self.head.map_or(0, |head| head.number + 1)..number;
        match check.checkpoint {
            Some(seen) if passed.contains(&seen.number) && seen.seconds > check.horizon() => {
                Err(Fault::Fork(seen.number))
            }
            _ => body.ok_or(Fault::BadSeal(number)),
        }
    }

    fn accept(&mut self, body: Body, check: &Check, latest: u64) -> Result<Body, Fault> {
        let (seal, seconds) = (body.number, body.seconds);
        let head = Checkpoint {
            log: check.fingerprint,
            number: seal,
            seconds,
            digest: body.digest(),
        };
        if self.head.is_some_and(|before| seconds < before.seconds) {
            Err(Fault::Backdated(seal))
        } else if seconds > latest {
            Err(Fault::Postdated { seal, seconds })
        } else if check
            .checkpoint
            .is_some_and(|seen| seen.number == seal && seen != head)
        {
            Err(Fault::Fork(seal))
        } else {
            self.head = Some(head);
            Ok(body)
        }
    }
}
