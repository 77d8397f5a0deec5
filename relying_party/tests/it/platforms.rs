//! The statements of Windows, Android and Apple, in the shapes that real devices give them.

use pqsk_rp::Algorithm;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rsa::pkcs1::DecodeRsaPrivateKey;
use serde_cbor_2::Value as Cbor;
use sha2::{Digest, Sha256};

use crate::pki::{
    Draft, OCTETS, Party, RSA_2048, SEQUENCE, bytes, der, extension, oid, register, trusting, x5c,
};
use crate::site::{Site, code};

const INVALID: &str = "invalid_attestation";
const RS1: i32 = -65535;

/// The parts of a `tpm` statement, before they are signed.
struct Tpm {
    version: &'static str,
    area: Vec<u8>,
    magic: &'static [u8],
    name: Vec<u8>,
    /// What `extraData` is the hash of.
    covered: Vec<u8>,
    subject: Vec<u8>,
    extensions: Vec<Vec<u8>>,
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&u16::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat()
}

fn public_area(key: &Party) -> Vec<u8> {
    let common = [
        &[0, 0x0b, 0, 6, 4, 0x72][..],
        &sized(&[7; 32]),
        &[0, 0x10, 0, 0x10],
    ]
    .concat();
    match key.algorithm {
        Algorithm::Es256 => [
            &[0, 0x23][..],
            &common,
            &[0, 3, 0, 0x10],
            &sized(&key.public(-2)),
            &sized(&key.public(-3)),
        ]
        .concat(),
        // An exponent of zero stands for 65537.
        _ => [
            &[0, 1][..],
            &common,
            &[12, 0, 0, 0, 0, 0],
            &sized(&key.public(-1)),
        ]
        .concat(),
    }
}

fn name_of(area: &[u8]) -> Vec<u8> {
    [&[0, 0x0b][..], &Sha256::digest(area)].concat()
}

async fn tpm(
    site: &Site,
    root: &Party,
    credential: Algorithm,
    algorithm: i32,
    fault: fn(&mut Tpm),
) -> &'static str {
    let credential = Party::new("", credential);
    let signer = Party::with_rsa(
        "",
        Algorithm::from_cose(algorithm.into()).unwrap_or(Algorithm::Rs256),
        RSA_2048,
    );
    let attest = |message: &[u8]| {
        let area = public_area(&credential);
        let mut parts = Tpm {
            version: "2.0",
            name: name_of(&area),
            area,
            magic: b"\xffTCG\x80\x17",
            covered: message.to_vec(),
            subject: der(SEQUENCE, &[]),
            extensions: vec![
                extension("551d25", false, &der(SEQUENCE, &[&oid("6781050803")])),
                extension(
                    "551d11",
                    true,
                    &der(SEQUENCE, &[&der(0xa4, &[&signer.name])]),
                ),
                extension(
                    "551d20",
                    true,
                    &der(SEQUENCE, &[&der(SEQUENCE, &[&oid("2b060104018237151f")])]),
                ),
            ],
        };
        fault(&mut parts);
        let sha1 = |bytes: &[u8]| digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes).as_ref().to_vec();
        let extra_data = if algorithm == RS1 {
            sha1(&parts.covered)
        } else {
            Sha256::digest(&parts.covered).to_vec()
        };
        let info = [
            parts.magic,
            &sized(&[9; 34]),
            &sized(&extra_data),
            &[1; 25],
            &sized(&parts.name),
            &sized(&[8; 34]),
        ]
        .concat();
        let signature = if algorithm == RS1 {
            let digest_info = der(
                SEQUENCE,
                &[
                    &der(SEQUENCE, &[&oid("2b0e03021a"), &[0x05, 0]]),
                    &der(OCTETS, &[&sha1(&info)]),
                ],
            );
            let key = rsa::RsaPrivateKey::from_pkcs1_der(RSA_2048).unwrap();
            key.sign(rsa::Pkcs1v15Sign::new_unprefixed(), &digest_info)
                .unwrap()
        } else {
            signer.sign(&info)
        };
        let certificate = Draft {
            subject: parts.subject,
            extensions: parts.extensions,
            ..root.draft(&signer)
        }
        .sign();
        vec![
            ("ver", Cbor::Text(parts.version.into())),
            ("alg", algorithm.into()),
            ("sig", bytes(&signature)),
            ("pubArea", bytes(&parts.area)),
            ("certInfo", bytes(&info)),
            x5c(&[&certificate]),
        ]
    };
    code(register(site, &credential.cose_key, "tpm", attest).await)
}

#[tokio::test]
async fn a_tpm_attests_with_roots_and_without() {
    let root = Party::new("Root", Algorithm::Es256);
    let (strict, lax) = (trusting(&root.root()).await, Site::new().await);
    for (credential, algorithm) in [
        (Algorithm::Rs256, RS1),
        (Algorithm::Es256, -257),
        (Algorithm::Es256, -7),
    ] {
        assert_eq!(
            tpm(&strict, &root, credential, algorithm, |_| {}).await,
            "ok"
        );
    }
    assert_eq!(tpm(&lax, &root, Algorithm::Rs256, -257, |_| {}).await, "ok");
}

#[tokio::test]
async fn a_false_statement_of_a_tpm_is_refused() {
    let (site, root) = (Site::new().await, Party::new("Root", Algorithm::Es256));
    let faults: [fn(&mut Tpm); 10] = [
        |parts| parts.version = "1.2",
        |parts| parts.magic = b"\xffTCG\x80\x18",
        |parts| parts.covered.push(0),
        |parts| parts.name[9] ^= 1,
        |parts| {
            parts.area = public_area(&Party::new("", Algorithm::Es256));
            parts.name = name_of(&parts.area);
        },
        |parts| parts.area.truncate(60),
        |parts| parts.subject = Party::new("Named", Algorithm::Es256).name,
        |parts| drop(parts.extensions.remove(0)),
        |parts| drop(parts.extensions.remove(1)),
        |parts| {
            parts.extensions.push(extension(
                "2b0601040182e51c010104",
                false,
                &der(OCTETS, &[&[0xbb; 16]]),
            ))
        },
    ];
    for (index, fault) in faults.into_iter().enumerate() {
        assert_eq!(
            tpm(&site, &root, Algorithm::Es256, -7, fault).await,
            INVALID,
            "{index}"
        );
    }
}

#[tokio::test]
async fn android_attests_at_any_level_and_only_its_own_signing_keys() {
    // `[1] SET { VERIFY, SIGN }`, unsorted as some keystores leave it; `[702]` 0 and 2; `[600]`.
    const SIGNS: &[u8] = &[0xa1, 8, 0x31, 6, 2, 1, 3, 2, 1, 2];
    const GENERATED: &[u8] = &[0xbf, 0x85, 0x3e, 3, 2, 1, 0];
    const IMPORTED: &[u8] = &[0xbf, 0x85, 0x3e, 3, 2, 1, 2];
    const SHARED: &[u8] = &[0xbf, 0x84, 0x58, 2, 5, 0];
    const NEWER: &[u8] = &[0xbf, 0x86, 0x00, 2, 4, 0];
    type List = &'static [&'static [u8]];

    let root = Party::new("Root", Algorithm::Es256);
    let site = trusting(&root.root()).await;
    let outcome = async |level: u8, software: List, hardware: List, fresh: bool, own: bool| {
        let [credential, other] =
            [(); 2].map(|()| Party::new("Android Keystore Key", Algorithm::Es256));
        let signer = if own { &credential } else { &other };
        let attest = |message: &[u8]| {
            let challenge = if fresh {
                &message[message.len() - 32..]
            } else {
                &[0; 32]
            };
            let versioned = [0x02, 1, 4, 0x0a, 1, level];
            let lists = [der(SEQUENCE, software), der(SEQUENCE, hardware)].concat();
            let description = der(
                SEQUENCE,
                &[
                    &versioned,
                    &versioned,
                    &der(OCTETS, &[challenge]),
                    &[OCTETS, 0],
                    &lists,
                ],
            );
            let certificate = root.certify(
                signer,
                &[extension("2b06010401d679020111", false, &description)],
            );
            vec![
                ("alg", (-7).into()),
                ("sig", bytes(&signer.sign(message))),
                x5c(&[&certificate, &root.root()]),
            ]
        };
        code(register(&site, &credential.cose_key, "android-key", attest).await)
    };
    let cases: [(u8, List, List, &str); 8] = [
        (0, &[SIGNS, GENERATED], &[], "ok"),
        (1, &[NEWER], &[SIGNS, GENERATED], "ok"),
        (2, &[SIGNS], &[GENERATED, NEWER], "ok"),
        (1, &[], &[SIGNS, IMPORTED], INVALID),
        (1, &[GENERATED], &[SIGNS, IMPORTED], INVALID),
        (1, &[], &[GENERATED], INVALID),
        (1, &[], &[SIGNS], INVALID),
        (1, &[SHARED], &[SIGNS, GENERATED], INVALID),
    ];
    for (index, (level, software, hardware, expected)) in cases.into_iter().enumerate() {
        assert_eq!(
            outcome(level, software, hardware, true, true).await,
            expected,
            "{index}"
        );
    }
    assert_eq!(
        outcome(1, &[], &[SIGNS, GENERATED], false, true).await,
        INVALID
    );
    assert_eq!(
        outcome(1, &[], &[SIGNS, GENERATED], true, false).await,
        INVALID
    );
}

#[tokio::test]
async fn apple_attests_one_key_for_one_registration() {
    let [root, credential, other] =
        ["Root", "Key", "Key"].map(|name| Party::new(name, Algorithm::Es256));
    let site = trusting(&root.root()).await;
    for (subject, tail, expected) in [
        (&credential, "", "ok"),
        (&credential, "x", INVALID),
        (&other, "", INVALID),
    ] {
        let attest = |message: &[u8]| {
            let nonce = der(
                OCTETS,
                &[&Sha256::digest([message, tail.as_bytes()].concat())],
            );
            let nonce = extension(
                "2a864886f763640802",
                false,
                &der(SEQUENCE, &[&der(0xa1, &[&nonce])]),
            );
            vec![x5c(&[&root.certify(subject, &[nonce])])]
        };
        assert_eq!(
            code(register(&site, &credential.cose_key, "apple", attest).await),
            expected
        );
    }
}
