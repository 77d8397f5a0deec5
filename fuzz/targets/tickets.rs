//! The parsers of attestation tickets: issuers, keys' files and statements, in both schemes.
#![no_main]

use pq_sig::ticket::{self, Bundle, Issuer, Scheme};
use pqsk_ctap::testing::{Registration, TestKey, field};
use pqsk_fuzz::Cases;

pqsk_fuzz::target!(cases);

const INSTALL_TICKETS: u8 = 5;

fn cases() -> Cases {
    let mut cases = Cases::default();
    for scheme in [Scheme::Hash, Scheme::Bilinear] {
        let (issuer, bundles) = ticket::issue(scheme, "example.com", 2, &[1; 32]).unwrap();
        let file = bundles[1].as_bytes();
        let (message, honest) = attest(file).unwrap();

        // Nothing else verifies, and the statement verifies under no other issuer.
        let (trusted, signed, statement) = (issuer.clone(), message.clone(), honest.clone());
        cases.add(&honest, move |bytes| {
            assert_eq!(trusted.verify(&signed, bytes).is_ok(), bytes == statement);
        });
        cases.add(issuer.clone().as_bytes(), move |bytes| {
            if let Ok(other) = Issuer::from_bytes(bytes) {
                assert_eq!(other.as_bytes(), bytes);
                assert_eq!(other.verify(&message, &honest).is_ok(), other == issuer);
            }
        });

        // A file that parses is one that a key installs, and attests with.
        cases.add(file, |bytes| {
            let Ok(bundle) = Bundle::from_bytes(bytes) else {
                return;
            };
            assert_eq!(bundle.as_bytes(), bytes);
            let verified =
                attest(bytes).map(|(message, sig)| bundle.issuer().verify(&message, &sig));
            let expected = bundle
                .issuer()
                .is_for("example.com")
                .then_some(Ok(8 * bundle.key()));
            assert_eq!(verified, expected);
        });
    }
    cases
}

/// The message and the statement of a registration on a new key that has `file`, if it is attested.
fn attest(file: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let mut key = TestKey::new(1);
    key.vendor(None, INSTALL_TICKETS, &[&[0], file].concat())
        .unwrap();
    let credential = key
        .register(&Registration::of(pq_sig::Suite::DEFAULT))
        .unwrap();
    let sig = field(&field(&credential.response, 3)?, "sig")?;
    Some((credential.message, sig.extract_byte_string()?))
}
