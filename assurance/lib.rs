//! The stand-in browser, joined to a key in memory, for the simulation and the fuzz targets.

extern crate alloc;

use futures_util::FutureExt;
use pqsk_browser::{Assertion, Browser, Request};
use pqsk_ctap::testing::sk_cbor::{self, cbor_map, cbor_map_options};
use pqsk_ctap::testing::{
    Credential, Error, Registration, TestKey, Token, bytes, descriptor, field,
};
use pqsk_rp::Challenge;
use serde_json::Value;

/// Where the browser is.
pub const ORIGIN: &str = "https://example.com";
/// That origin's relying party ID.
pub const SITE: &str = "example.com";

const GET_ASSERTION: u8 = 0x02;
const GET_NEXT_ASSERTION: u8 = 0x08;

/// A key's answer to one sign-in.
pub struct Answer {
    /// The ceremony that it answers.
    pub ceremony: String,
    /// What the key said.
    pub assertion: Assertion,
}

/// Makes a credential of a COSE `algorithm`, of which ES256 means the envelope. A `token` makes it
/// discoverable.
pub fn create(
    key: &mut TestKey,
    challenge: &Challenge,
    algorithm: i32,
    token: Option<Token>,
) -> Result<(Credential, Value), Error> {
    let creation = Browser::at(ORIGIN).create(&challenge.public_key).unwrap();
    let mut request = Registration::offering(&[algorithm.into()]);
    request.user = creation.user_id.clone();
    (request.discoverable, request.token) = (token.is_some(), token);
    let credential = key.register(&request)?;

    let auth_data = bytes(&credential.response, 2);
    let id = &auth_data[55..][..u16::from_be_bytes([auth_data[53], auth_data[54]]).into()];
    let object =
        cbor_map! { "fmt" => "none", "attStmt" => cbor_map! {}, "authData" => &auth_data[..] };
    let mut encoded = Vec::new();
    sk_cbor::write(object, &mut encoded).unwrap();
    Ok((credential, creation.answer(id, &encoded)))
}

/// What the browser makes of a sign-in's options.
pub fn request(challenge: &Challenge) -> Request {
    Browser::at(ORIGIN).get(&challenge.public_key).unwrap()
}

/// Puts `request` to the key, and fetches every answer that it has. A fault ends them.
pub fn get(key: &mut TestKey, ceremony: &str, request: &Request) -> (Vec<Answer>, Option<Error>) {
    let allowed = Vec::from_iter(request.allowed.iter().map(|id| descriptor(id)));
    let parameters = cbor_map_options! {
        1 => request.rp_id.as_str(),
        2 => &request.client_data.hash()[..],
        3 => (!allowed.is_empty()).then(|| sk_cbor::Value::array(allowed)),
    };
    let (mut answers, mut count) = (Vec::new(), 1);
    let mut next = key.call(GET_ASSERTION, Some(parameters));
    loop {
        let response = match next {
            Ok(response) => response,
            Err(error) => return (answers, Some(error)),
        };
        count =
            field(&response, 5).map_or(count, |count| count.extract_unsigned().unwrap() as usize);
        let assertion = Assertion {
            id: bytes(&field(&response, 1).unwrap(), "id"),
            client_data: request.client_data.clone(),
            auth_data: bytes(&response, 2),
            signature: bytes(&response, 3),
            user_handle: field(&response, 4).map(|user| bytes(&user, "id")),
        };
        answers.push(Answer {
            ceremony: ceremony.into(),
            assertion,
        });
        if answers.len() == count {
            return (answers, None);
        }
        next = key.call(GET_NEXT_ASSERTION, None);
    }
}

/// The result of a future that never waits, as none does on a store in memory.
pub fn now<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().unwrap()
}
