//! Pairing, and commands inside the channel (`docs/channel.md`).

use pq_sig::channel::{self, Channel, Seen, Step, Trust};
use pqsk_ctap::CHANNEL;

use crate::secret::random;
use crate::{Client, Error, Fingerprint, KnownKeys, Status, Transport, Waiting};

/// A key that has proved an identity, which the user has yet to accept.
pub struct Candidate {
    client: Client,
    seen: Seen,
    was_refused: bool,
}

impl Candidate {
    /// The fingerprint of its identity.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(self.seen.fingerprint())
    }

    /// Whether it was refused earlier for going back to one-time keys that it had used.
    pub fn was_refused(&self) -> bool {
        self.was_refused
    }

    /// Trusts it from now on, and returns the channel to it. A known key keeps its name.
    pub fn pin(self, known: &mut KnownKeys, name: &str) -> Result<(Client, Fingerprint), Error> {
        known.pin(self.fingerprint(), name)?;
        Ok(self.accept(known))
    }

    /// Returns the channel to it, and pins nothing. That hides commands from a listener on the
    /// cable, but not from something that poses as the key.
    pub fn trust_once(self) -> Result<Client, Error> {
        match self.was_refused {
            true => Err(Error::WentBack(self.fingerprint())),
            false => Ok(self.client),
        }
    }

    fn accept(self, known: &KnownKeys) -> (Client, Fingerprint) {
        known.history().remember(self.seen);
        (self.client, Fingerprint(self.seen.fingerprint()))
    }
}

impl Client {
    /// Pins the identity of whichever key this is, after a touch, and opens the channel to it.
    ///
    /// A key that has no identity makes one first. One that `known` has already keeps its name.
    pub fn pair(
        self,
        known: &mut KnownKeys,
        name: &str,
        waiting: impl FnMut(Waiting),
    ) -> Result<(Self, Fingerprint), Error> {
        self.meet(known, None, waiting)?.pin(known, name)
    }

    /// The first half of [`Client::pair`], which pins nothing. If an identity is `expected`, a key
    /// with any other is refused.
    pub fn meet(
        self,
        known: &KnownKeys,
        expected: Option<Fingerprint>,
        waiting: impl FnMut(Waiting),
    ) -> Result<Candidate, Error> {
        let Some(expected) = expected else {
            return self.handshake(Trust::FirstUse, known, waiting);
        };
        let met = self.handshake(Trust::Pinned(&[expected.0]), known, waiting);
        met.map_err(|error| match error {
            Error::UnknownKey(found, _) => Error::OtherKey { expected, found },
            error => error,
        })
    }

    /// As [`Client::meet`], but the key first destroys its identity and makes a new one.
    pub fn meet_anew(
        self,
        known: &KnownKeys,
        waiting: impl FnMut(Waiting),
    ) -> Result<Candidate, Error> {
        self.handshake(Trust::NewIdentity, known, waiting)
    }

    /// Opens the channel, after a touch, if this key is one of those that are `known`.
    ///
    /// The client that comes back sends everything inside it. After an error there is no client,
    /// and so no way to go on without the channel by mistake. A key that has once gone back to
    /// used one-time keys is refused until it is paired anew.
    pub fn verify(
        self,
        known: &KnownKeys,
        waiting: impl FnMut(Waiting),
    ) -> Result<(Self, Fingerprint), Error> {
        let key = self.handshake(Trust::Pinned(&known.fingerprints()), known, waiting)?;
        match key.was_refused {
            true => Err(Error::WentBack(key.fingerprint())),
            false => Ok(key.accept(known)),
        }
    }

    fn handshake(
        self,
        trust: Trust,
        known: &KnownKeys,
        mut waiting: impl FnMut(Waiting),
    ) -> Result<Candidate, Error> {
        let mut cable = self.transport;
        let exchange = |step, message: &[u8]| send(&mut *cable, step, message, &mut waiting);
        let earlier = known.history().seen;
        let connected = channel::connect_in_any_order(trust, &earlier, &random(), exchange);
        let (channel, seen) = connected.map_err(|error| match error {
            Error::Channel(channel::Error::Unknown { fingerprint }) => {
                Error::UnknownKey(Fingerprint(fingerprint), known.path().into())
            }
            Error::Refused(Status::UNKNOWN_COMMAND) => Error::Unsupported("pairing"),
            Error::Refused(Status::NOT_ALLOWED) => Error::ChannelRefused,
            error => error,
        })?;
        // Another program may have added to it while the key waited for its touch.
        let history = known.history();
        let fingerprint = Fingerprint(seen.fingerprint());
        let was_refused = history.is_refused(fingerprint);
        if !was_refused && !seen.follows(&earlier) {
            history.refuse(fingerprint);
            return Err(channel::Error::RolledBack.into());
        }
        let transport = Box::new(Tunnel { cable, channel });
        Ok(Candidate {
            client: Self { transport },
            seen,
            was_refused,
        })
    }
}

struct Tunnel {
    cable: Box<dyn Transport>,
    channel: Channel,
}

impl Transport for Tunnel {
    fn exchange(
        &mut self,
        request: &[u8],
        waiting: &mut dyn FnMut(Waiting),
    ) -> Result<Vec<u8>, Error> {
        let record = self.channel.seal(request.to_vec())?;
        let answer = send(&mut *self.cable, Step::Record, &record, waiting)
            .and_then(|record| Ok(self.channel.open(record)?));
        // Anyone on the cable can fake a failure, so it says nothing of what the key did.
        answer.map_err(|cause| {
            self.channel.close();
            Error::Unconfirmed(Box::new(cause))
        })
    }
}

fn send(
    cable: &mut dyn Transport,
    step: Step,
    message: &[u8],
    waiting: &mut dyn FnMut(Waiting),
) -> Result<Vec<u8>, Error> {
    cable.call(&[&[CHANNEL, step as u8], message].concat(), waiting)
}
