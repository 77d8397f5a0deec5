//! The core as a WebAssembly module: one call in JSON, and one reply. `lib/core.js` is the other end.
//!
//! Each instance serves one relying party, and keeps nothing else between calls.

mod calls;
mod credential;
mod failure;

use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use pqsk_rp_core::RelyingParty;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::failure::Failure;

static SITE: OnceLock<RelyingParty> = OnceLock::new();

/// The first call is the site's settings. Each later one is a [`calls::Call`].
fn answer(call: &[u8], now: SystemTime) -> Result<String, Failure> {
    if let Some(rp) = SITE.get() {
        return calls::answer(rp, read(call)?, now, host::random);
    }
    let rp = RelyingParty::new(read(call)?).map_err(Failure::misuse)?;
    SITE.get_or_init(|| rp);
    pqsk_rp_core::verify_on_host(host::verifies);
    Ok("null".to_owned())
}

/// An error names the member at fault, which takes a second, slower reading.
fn read<T: DeserializeOwned>(json: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(json).or_else(|_| {
        let mut reader = serde_json::Deserializer::from_slice(json);
        Ok(serde_path_to_error::deserialize(&mut reader)?)
    })
}

#[expect(unsafe_code, reason = "the module's one export and four imports")]
mod host {
    use super::{Duration, SystemTime, answer, json};

    #[link(wasm_import_module = "host")]
    unsafe extern "C" {
        fn read_call(to: *mut u8, len: usize);
        fn write_reply(from: *const u8, len: usize);
        fn fill_random(to: *mut u8, len: usize);
        fn verify(question: *const u8, len: usize) -> u32;
    }

    /// Answers the call of `len` bytes that the host holds, at `now` milliseconds since 1970.
    #[unsafe(no_mangle)]
    extern "C" fn run(len: usize, now: f64) {
        let mut call = vec![0; len];
        // SAFETY: The host writes `len` bytes, which is the buffer's size.
        unsafe { read_call(call.as_mut_ptr(), len) };
        let now = SystemTime::UNIX_EPOCH + Duration::from_millis(now as u64);
        let reply = match answer(&call, now) {
            Ok(value) => format!(r#"{{"value":{value}}}"#),
            Err(failure) => json!(failure).to_string(),
        };
        // SAFETY: The host copies these bytes before it returns.
        unsafe { write_reply(reply.as_ptr(), reply.len()) };
    }

    pub(crate) fn verifies(question: &str) -> bool {
        // SAFETY: The host only reads these bytes, before it returns.
        unsafe { verify(question.as_ptr(), question.len()) == 1 }
    }

    pub(crate) fn random(bytes: &mut [u8]) {
        // SAFETY: The host writes as many bytes as the slice has.
        unsafe { fill_random(bytes.as_mut_ptr(), bytes.len()) };
    }
}
