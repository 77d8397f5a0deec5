//! Stand-ins for the keys of users who do not exist, so that signing in does not reveal who does.

use hkdf::Hkdf;
use sha2::Sha256;

use crate::algorithm::Algorithm;
use crate::ceremony::RelyingParty;
use crate::credential::Credential;
use crate::words::Requirement;

/// The sizes of the base IDs that pqsk keys make, and the first byte of the longer, its version.
const DISCOVERABLE_ID_LEN: usize = 32;
const WRAPPED_ID_LEN: usize = 241;
const WRAPPED_ID_VERSION: u8 = 1;

impl RelyingParty {
    /// A credential to list, and later to verify against, for a name that has none.
    ///
    /// It is an sd-MSS credential like those that the policy registers by default, but its leaves
    /// are noise, so it goes down the same path as a real one and never signs in. It depends only on
    /// `secret`, which the site draws once and keeps, and on `name` in the form that the site compares.
    pub fn decoy(&self, secret: &[u8; 32], name: &str) -> Credential {
        let policy = &self.config().policy;
        let hkdf = Hkdf::<Sha256>::new(None, secret);
        let noise = |label: &str, len| {
            let mut bytes = vec![0; len];
            hkdf.expand_multi_info(&[label.as_bytes(), &[0], name.as_bytes()], &mut bytes)
                .expect("no record comes near HKDF's limit of 8,160 bytes");
            bytes
        };
        let id = match policy.discoverable {
            Requirement::Discouraged => {
                [vec![WRAPPED_ID_VERSION], noise("id", WRAPPED_ID_LEN - 1)].concat()
            }
            _ => noise("id", DISCOVERABLE_ID_LEN),
        };

        // A record starts with its parameters, its epoch and its two counters.
        let suite = policy.first_suite();
        let mut record = [&suite.params().to_bytes()[..], &noise("epoch", 16), &[0; 8]].concat();
        record.extend(noise(
            "record",
            suite.params().public_key_len() - record.len(),
        ));

        let mut decoy = Credential::from_parts(id, Algorithm::SdMss(suite), record);
        decoy.user_handle = Some(noise("handle", 32));
        decoy
    }
}
