//! Attestation statements, and the roots that a site trusts.
//!
//! The certificates are P-256 and run from 2020 to 2120. Each secret key is one byte repeated: 1 for
//! the root, 2 for the intermediate, 3 for every leaf, and 9 for the impostor with the root's name.

use pqsk_rp::{Algorithm, Policy, TrustAnchor};
use serde_cbor_2::Value as Cbor;

use crate::key::{Key, SD_MSS, es256_sign};
use crate::pki::{attested, bytes, statement, x5c};
use crate::site::{Site, code, key};

const ROOT: &str = include_str!("../fixtures/attestation/root.pem");
const IMPOSTOR: &str = include_str!("../fixtures/attestation/impostor-root.pem");
const INTERMEDIATE: &[u8] = include_bytes!("../fixtures/attestation/intermediate.der");
const BATCH: &[u8] = include_bytes!("../fixtures/attestation/batch.der");
const EXPIRED: &[u8] = include_bytes!("../fixtures/attestation/expired.der");
const OTHER_MODEL: &[u8] = include_bytes!("../fixtures/attestation/other-model.der");
const WRONG_UNIT: &[u8] = include_bytes!("../fixtures/attestation/wrong-unit.der");

type Attest = fn(&Key, &[u8]) -> (&'static str, Cbor);

fn packed(algorithm: i32, chain: &[&[u8]], message: &[u8]) -> (&'static str, Cbor) {
    let signature = bytes(&es256_sign(&[3; 32], message));
    let members = [("alg", algorithm.into()), ("sig", signature), x5c(chain)];
    ("packed", statement(members))
}

fn self_signed(algorithm: Algorithm, signature: Vec<u8>) -> (&'static str, Cbor) {
    let members = [("alg", algorithm.cose().into()), ("sig", signature.into())];
    ("packed", statement(members))
}

const GENUINE: Attest = |_, message| packed(-7, &[BATCH, INTERMEDIATE], message);
const SELF_SIGNED: Attest = |key, message| self_signed(key.algorithm, key.sign(message));

async fn trusting(pem: &str) -> Site {
    Site::with(|config| config.policy.trust_roots_pem(pem).unwrap()).await
}

async fn outcome(site: &Site, algorithm: Algorithm, attest: Attest) -> &'static str {
    code(attested(site, &mut key(algorithm), attest).await)
}

#[tokio::test]
async fn a_chain_to_a_trusted_root_attests_any_kind_of_key() {
    let site = trusting(&format!("{IMPOSTOR}{ROOT}")).await;
    let options = site.begin("alice").await.public_key;
    assert_eq!(options["attestation"], "direct");
    for algorithm in [
        SD_MSS,
        Algorithm::MlDsa44,
        Algorithm::Es256,
        Algorithm::EdDsa,
    ] {
        assert_eq!(outcome(&site, algorithm, GENUINE).await, "ok");
    }
    let mut key = key(SD_MSS);
    key.envelope = true;
    let registered = attested(&site, &mut key, GENUINE).await.unwrap();
    assert!(registered.attested && site.credential(&registered.username).await.attested);
}

#[tokio::test]
async fn with_roots_nothing_less_will_do() {
    assert_eq!(
        outcome(&trusting(IMPOSTOR).await, SD_MSS, GENUINE).await,
        "untrusted_attestation"
    );
    let (strict, lax) = (trusting(ROOT).await, Site::new().await);
    let unproven: [Attest; 8] = [
        |_, _| ("unheard-of", statement([])),
        |_, _| ("android-safetynet", statement([("response", bytes(&[0]))])),
        |_, _| ("compound", Cbor::Array(Vec::new())),
        // Ed448.
        |_, message| packed(-53, &[BATCH, INTERMEDIATE], message),
        |_, _| ("none", statement([])),
        SELF_SIGNED,
        |_, message| packed(-7, &[BATCH], message),
        |_, message| packed(-7, &[EXPIRED, INTERMEDIATE], message),
    ];
    for attest in unproven {
        assert_eq!(
            outcome(&strict, Algorithm::MlDsa44, attest).await,
            "untrusted_attestation"
        );
        assert_eq!(outcome(&lax, Algorithm::MlDsa44, attest).await, "ok");
    }
    let accounts = lax.accounts().list(None, 9).await.unwrap();
    assert!(
        accounts
            .iter()
            .all(|account| !account.credentials[0].attested)
    );
}

#[tokio::test]
async fn a_root_can_be_trusted_for_some_models_only() {
    for (model, expected) in [(0xaa, "ok"), (0xbb, "untrusted_attestation")] {
        let root = TrustAnchor::from_pem(ROOT).unwrap().remove(0);
        let roots = vec![root.for_models([[model; 16]]).unwrap()];
        let site = Site::with(|config| config.policy.attestation_roots = Some(roots)).await;
        assert_eq!(outcome(&site, SD_MSS, GENUINE).await, expected);
    }
}

#[tokio::test]
async fn a_false_statement_is_refused_even_without_roots() {
    let site = Site::new().await;
    let false_statements: [Attest; 12] = [
        |_, _| packed(-7, &[BATCH], b"another message"),
        |_, message| packed(-35, &[BATCH], message),
        |_, message| packed(-257, &[BATCH], message),
        |_, message| packed(-7, &[OTHER_MODEL], message),
        |_, message| packed(-7, &[WRONG_UNIT], message),
        |_, message| packed(-7, &[], message),
        |_, message| packed(-7, &[b"not DER"], message),
        |_, message| packed(-7, &[BATCH; 9], message),
        |key, _| self_signed(key.algorithm, key.sign(b"another message")),
        |key, message| self_signed(Algorithm::EdDsa, key.sign(message)),
        |key, message| ("none", GENUINE(key, message).1),
        |key, message| {
            (
                "fido-u2f",
                packed(key.algorithm.cose(), &[BATCH], message).1,
            )
        },
    ];
    for (index, attest) in false_statements.into_iter().enumerate() {
        assert_eq!(
            outcome(&site, Algorithm::Es256, attest).await,
            "invalid_attestation",
            "{index}"
        );
    }
    assert_eq!(
        outcome(&site, SD_MSS, SELF_SIGNED).await,
        "invalid_attestation"
    );
}

#[test]
fn roots_are_read_as_people_save_them() {
    let read = |pem: &str| {
        let mut policy = Policy::default();
        policy
            .trust_roots_pem(pem)
            .map(|()| policy.attestation_roots.unwrap()[0].der().to_vec())
            .map_err(|e| e.to_string())
    };
    for saved in [
        format!("\u{feff}{}", ROOT.replace('\n', "\r\n")),
        format!("Subject: Root\n\n{}\n\n", ROOT.replace('\n', " \n  ")),
        ROOT.replace('\n', ""),
    ] {
        assert_eq!(read(&saved).unwrap(), read(ROOT).unwrap());
    }
    for (other, named) in [
        (ROOT.replace("CERT", "TRUSTED CERT"), "BEGIN TRUSTED"),
        (ROOT.replace("CERTIFICATE", "PKCS7"), "BEGIN PKCS7"),
        (ROOT.replace("-----", "\u{2014}"), "BEGIN CERTIFICATE"),
        (ROOT[30..].to_owned(), "END CERTIFICATE"),
    ] {
        for file in [format!("{ROOT}{other}"), format!("{other}{ROOT}")] {
            assert!(read(&file).unwrap_err().contains(named), "{named}");
        }
    }
    assert!(read("").unwrap_err().contains("BEGIN CERTIFICATE"));
    assert!(
        read(&format!("{ROOT}{}", &ROOT[..200]))
            .unwrap_err()
            .contains("number 2")
    );
}
