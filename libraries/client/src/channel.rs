//! Pairing, and commands inside the channel (`docs/channel.md`).

use pq_sig::channel::{self, Channel, Step, Trust};
use pqsk_ctap::CHANNEL;

use crate::shared::random;
use crate::{Client, Error, Fingerprint, KnownKeys, Status, Transport, Waiting};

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
        let (client, fingerprint) = self.handshake(Trust::FirstUse, known, waiting)?;
        known.pin(fingerprint, name)?;
        Ok((client, fingerprint))
    }

    /// Opens the channel, after a touch, if this key is one of those that are `known`.
    ///
    /// The client that comes back sends everything inside it. After an error there is no client,
    /// and so no way to go on without the channel by mistake.
    pub fn verify(
        self,
        known: &KnownKeys,
        waiting: impl FnMut(Waiting),
    ) -> Result<(Self, Fingerprint), Error> {
        self.handshake(Trust::Pinned(&known.fingerprints()), known, waiting)
    }

    fn handshake(
        self,
        trust: Trust,
        known: &KnownKeys,
        mut waiting: impl FnMut(Waiting),
    ) -> Result<(Self, Fingerprint), Error> {
        let mut cable = self.transport;
        let exchange = |step, message: &[u8]| send(&mut *cable, step, message, &mut waiting);
        let connected = channel::connect(trust, &known.seen(), &random(), exchange);
        let (channel, seen) = connected.map_err(|error| match error {
            Error::Channel(channel::Error::Unknown { fingerprint }) => {
                Error::UnknownKey(Fingerprint(fingerprint), known.path().into())
            }
            Error::Refused(Status::UNKNOWN_COMMAND) => Error::Unsupported("pairing"),
            error => error,
        })?;
        known.remember(seen);
        let transport = Box::new(Tunnel { cable, channel });
        Ok((Self { transport }, Fingerprint(seen.fingerprint())))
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
