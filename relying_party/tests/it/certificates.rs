//! Paths from an attestation certificate to a site's anchors.

use pqsk_rp::{Algorithm, Config};

use crate::pki::{
    Draft, Party, SEQUENCE, authority, bytes, der, extension, oid, pem, register, trusting, x5c,
};
use crate::site::{ORIGIN, code};

const UNTRUSTED: &str = "untrusted_attestation";

/// What a site that trusts `anchor` makes of a `packed` statement by `batch`.
async fn outcome(anchor: &[u8], batch: &Party, chain: &[&[u8]]) -> &'static str {
    let attest = |message: &[u8]| {
        vec![
            ("alg", batch.algorithm.cose().into()),
            ("sig", bytes(&batch.sign(message))),
            x5c(chain),
        ]
    };
    let credential = Party::new("", Algorithm::Es256).cose_key;
    let registered = register(&trusting(anchor).await, &credential, "packed", attest).await;
    code(registered.inspect(|(_, registered)| assert!(registered.attested)))
}

fn parties() -> [Party; 3] {
    ["Root", "Middle", "Batch"].map(|name| Party::new(name, Algorithm::Es256))
}

#[tokio::test]
async fn certificates_can_have_any_algorithm() {
    use Algorithm::{EdDsa, Es256, MlDsa44, MlDsa65, MlDsa87, Ps256, Rs256};
    for (upper, lower) in [
        (MlDsa87, MlDsa87),
        (MlDsa65, Es256),
        (Es256, MlDsa44),
        (Rs256, EdDsa),
        (EdDsa, Ps256),
    ] {
        let [root, middle, impostor] =
            ["Root", "Middle", "Root"].map(|name| Party::new(name, upper));
        let batch = Party::new("Batch", lower);
        let chain = [
            middle.certify(&batch, &[]),
            root.certify(&middle, &[authority(None)]),
        ];
        let chain = [&chain[0][..], &chain[1]];
        assert_eq!(outcome(&root.root(), &batch, &chain).await, "ok", "{upper}");
        // There is one RSA key for all parties.
        if upper != Rs256 {
            assert_eq!(
                outcome(&impostor.root(), &batch, &chain).await,
                UNTRUSTED,
                "{upper}"
            );
        }
    }
}

#[tokio::test]
async fn any_certificate_of_the_path_can_be_the_anchor() {
    let [root, middle, batch] = parties();
    let (top, link, leaf) = (
        root.root(),
        root.certify(&middle, &[authority(None)]),
        middle.certify(&batch, &[]),
    );
    for chain in [
        &[&leaf[..], &link][..],
        &[&leaf, &link, &top],
        &[&leaf, &top, &link],
    ] {
        for anchor in [&top, &link, &leaf] {
            assert_eq!(outcome(anchor, &batch, chain).await, "ok");
        }
    }
    assert_eq!(outcome(&link, &batch, &[&leaf]).await, "ok");
    assert_eq!(outcome(&top, &batch, &[&leaf]).await, UNTRUSTED);
    let sibling = Party::new("Batch", Algorithm::Es256);
    assert_eq!(
        outcome(&leaf, &sibling, &[&middle.certify(&sibling, &[]), &link]).await,
        UNTRUSTED
    );
}

#[tokio::test]
async fn an_anchor_is_a_name_and_a_key() {
    let [root, _, batch] = parties();
    let leaf = root.certify(&batch, &[]);
    let expired = Draft {
        dates: ["100101000000Z", "110101000000Z"],
        ..root.draft(&root)
    };
    for anchor in [root.certify(&root, &[]), expired.sign()] {
        assert_eq!(outcome(&anchor, &batch, &[&leaf]).await, "ok");
    }
}

#[tokio::test]
async fn signatures_are_checked_over_the_bytes_as_received() {
    let [root, middle, batch] = parties();
    // RFC 5280 would have both dates in UTCTime, and so does a parser that encodes them again.
    let dates = ["20200101000000Z", "20490101000000Z"];
    let policies = extension(
        "551d20",
        true,
        &der(SEQUENCE, &[&der(SEQUENCE, &[&oid("2b060104018237151f")])]),
    );
    let link = Draft {
        dates,
        extensions: vec![authority(None), policies.clone()],
        ..root.draft(&middle)
    }
    .sign();
    let with_null = [middle.draft(&batch).algorithm, vec![0x05, 0]].concat();
    for leaf in [
        Draft {
            dates,
            ..middle.draft(&batch)
        }
        .sign(),
        Draft {
            algorithm: with_null,
            ..middle.draft(&batch)
        }
        .sign(),
        middle.certify(&batch, std::slice::from_ref(&policies)),
    ] {
        assert_eq!(outcome(&root.root(), &batch, &[&leaf, &link]).await, "ok");
    }
    let leaf = Draft {
        dates,
        ..middle.draft(&batch)
    }
    .sign();
    assert_eq!(outcome(&leaf, &batch, &[&leaf]).await, "ok");

    // The flag that path validation is not shown is still signed.
    let mut leaf = middle.certify(&batch, std::slice::from_ref(&policies));
    let start = leaf
        .windows(policies.len())
        .position(|window| window == policies)
        .unwrap();
    assert_eq!(std::mem::take(&mut leaf[start + 9]), 0xff);
    assert_eq!(
        outcome(&root.root(), &batch, &[&leaf, &link]).await,
        UNTRUSTED
    );
}

#[tokio::test]
async fn only_an_authority_can_issue_and_only_within_its_limits() {
    let [root, middle, batch] = parties();
    let leaf = middle.certify(&batch, &[]);
    let no_authority = extension("551d13", true, &der(SEQUENCE, &[]));
    let signing_only = extension("551d0f", true, &[0x03, 2, 7, 0x80]);
    let unknown = extension("2a0304", true, &[0x05, 0]);
    for extensions in [
        vec![],
        vec![no_authority.clone()],
        vec![authority(None), signing_only],
        vec![authority(None), unknown],
    ] {
        let link = root.certify(&middle, &extensions);
        assert_eq!(
            outcome(&root.root(), &batch, &[&leaf, &link]).await,
            UNTRUSTED
        );
    }
    assert_eq!(
        outcome(&root.certify(&middle, &[no_authority]), &batch, &[&leaf]).await,
        UNTRUSTED
    );

    let link = root.certify(&middle, &[authority(None)]);
    for (limit, expected) in [(0, UNTRUSTED), (1, "ok")] {
        let anchor = root.certify(&root, &[authority(Some(limit))]);
        assert_eq!(outcome(&anchor, &batch, &[&leaf, &link]).await, expected);
    }
    let early = Draft {
        dates: ["21000101000000Z", "21200101000000Z"],
        ..middle.draft(&batch)
    };
    assert_eq!(
        outcome(&root.root(), &batch, &[&early.sign(), &link]).await,
        UNTRUSTED
    );
}

#[test]
fn an_anchor_that_can_never_match_stops_the_start() {
    let [root, ..] = parties();
    let key_info = |algorithm: &[u8], key: &[u8]| {
        der(
            SEQUENCE,
            &[&der(SEQUENCE, &[algorithm]), &der(0x03, &[&[0], key])],
        )
    };
    let rsa_1024 = der(
        SEQUENCE,
        &[&der(0x02, &[&[0], &[0xff; 128]]), &[0x02, 1, 3]],
    );
    for (key_info, cause) in [
        (key_info(&oid("2b6571"), &[1; 57]), "its key is not"),
        (
            key_info(
                &[oid("2a864886f70d010101"), vec![0x05, 0]].concat(),
                &rsa_1024,
            ),
            "2,048 to 8,192 bits",
        ),
    ] {
        let anchor = pem(&Draft {
            key_info,
            ..root.draft(&root)
        }
        .sign());
        let mut config = Config::new([ORIGIN]).unwrap();
        let error = config
            .policy
            .trust_roots_pem(&anchor)
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("CN=Root") && error.contains(cause),
            "{error}"
        );
    }
}
