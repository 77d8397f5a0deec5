//! The host's end of the cable: CTAP2 to a key on a socket or on USB.

// The CBOR macros name this crate.
extern crate alloc;

mod cbor;
mod ceremony;
mod channel;
mod credentials;
mod error;
mod hid;
mod history;
mod known_keys;
mod pin;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod secret;
mod settings;
mod tickets;
mod usb;

use std::path::Path;

use sk_cbor::Value;
use zeroize::Zeroizing;

pub use self::ceremony::{Assertion, Attestation};
pub use self::channel::Candidate;
pub use self::credentials::{Credential, Position};
pub use self::error::{Error, Status};
use self::hid::Hid;
pub use self::known_keys::{Fingerprint, KnownKeys};
pub use self::pin::{Token, stored_pin};
pub use self::settings::{Info, PinInfo, StorageInfo};
pub use self::tickets::Tickets;
pub use self::usb::{UsbKey, usb_keys};

/// Carries CTAP2 messages to a key and back. All that a [`Client`] sends passes through one.
trait Transport: Send {
    /// Sends a command byte and its CBOR, and returns a status byte and its CBOR.
    fn exchange(
        &mut self,
        request: &[u8],
        waiting: &mut dyn FnMut(Waiting),
    ) -> Result<Vec<u8>, Error>;

    /// Sends a request, and returns what follows a status of success.
    fn call(&mut self, request: &[u8], waiting: &mut dyn FnMut(Waiting)) -> Result<Vec<u8>, Error> {
        match Zeroizing::new(self.exchange(request, waiting)?).as_slice() {
            [] => Err(Error::Malformed("the status")),
            [0, body @ ..] => Ok(body.to_vec()),
            [status, ..] => Err(Error::Refused(Status(*status))),
        }
    }
}

/// What a key says that it is waiting for, several times a second, until it answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Waiting {
    /// The user.
    Touch,
    /// Its own computation.
    Work,
}

/// A connection to one key. Calls block while the key waits for a touch.
pub struct Client {
    transport: Box<dyn Transport>,
}

impl Client {
    /// Connects to a key's Unix socket.
    pub fn socket(path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self {
            transport: Box::new(Hid::socket(path.as_ref())?),
        })
    }

    /// Opens a hidraw device, which must be one of [`usb_keys`].
    pub fn usb(key: &UsbKey) -> Result<Self, Error> {
        Ok(Self {
            transport: Box::new(Hid::hidraw(&key.path)?),
        })
    }

    /// Runs any CTAP2 command. An answer without CBOR comes back as an empty map.
    pub fn call(&mut self, command: u8, parameters: Option<Value>) -> Result<Value, Error> {
        let parameters = Zeroizing::new(parameters.map_or(Ok(Vec::new()), cbor::encode)?);
        let request = Zeroizing::new([&[command], &parameters[..]].concat());
        match Zeroizing::new(self.transport.call(&request, &mut drop)?).as_slice() {
            [] => Ok(Value::map(Vec::new())),
            body => cbor::decode(body),
        }
    }

    /// Runs a command that answers with a map.
    fn ask(&mut self, command: u8, parameters: Value) -> Result<cbor::Map, Error> {
        cbor::Map::new(self.call(command, Some(parameters))?)
    }
}
