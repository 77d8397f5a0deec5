//! Registrations that tickets attest.

use std::time::SystemTime;

use pq_sig::measure::Ram;
use pq_sig::ticket::{self, Bundle, Scheme};
use pqsk_rp_core::{Admission, Algorithm, Config, Error, Registered, RelyingParty, Ticket};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::key::b64;
use crate::own_table::ALICE;
use crate::pki;
use crate::site::{ORIGIN, key};

const SITE: &str = "example.com";

/// Key 1 of 2.
fn bundle(site: &str, seed: u8) -> Bundle {
    ticket::issue(Scheme::Hash, site, 2, &[seed; 32])
        .unwrap()
        .1
        .remove(1)
}

/// What the key's third ticket says of `message`.
fn statement(bundle: &Bundle, message: &[u8]) -> Vec<u8> {
    let mut key = Ram::holding(bundle);
    key.0.drain(..2);
    ticket::attest(bundle.issuer(), &mut key, message).unwrap()
}

fn config(issuers: &[&[u8]]) -> serde_json::Result<Config> {
    let issuers = Vec::from_iter(issuers.iter().copied().map(b64));
    serde_json::from_value(json!({"origins": [ORIGIN], "policy": {"ticketIssuers": issuers}}))
}

fn site(trusted: &[&Bundle]) -> RelyingParty {
    let issuers = Vec::from_iter(trusted.iter().map(|bundle| bundle.issuer().as_bytes()));
    RelyingParty::new(config(&issuers).unwrap()).unwrap()
}

fn register(
    rp: &RelyingParty,
    alg: i32,
    sign: impl Fn(&[u8]) -> Vec<u8>,
) -> Result<Registered, Error> {
    verify(rp, alg, sign)?.spend(|_| Ok(true))
}

/// Verifies an ML-DSA-44 credential, whose `packed` statement has `alg` and what `sign` makes.
fn verify(
    rp: &RelyingParty,
    alg: i32,
    sign: impl Fn(&[u8]) -> Vec<u8>,
) -> Result<Admission, Error> {
    let now = SystemTime::now();
    let begun = rp.begin_registration(ALICE, &[], &Default::default(), now, rand::fill)?;
    let is_demanded = !rp.config().policy.ticket_issuers.is_empty();
    assert_eq!(begun.options["attestation"] == "direct", is_demanded);

    let response = key(Algorithm::MlDsa44).attest(&begun.options, |_, message| {
        let members = [("alg", alg.into()), ("sig", sign(message).into())];
        ("packed", pki::statement(members))
    });
    let response = serde_json::from_value(response).unwrap();
    let forgetful = rp.finish_registration(&begun.state, &response, now).err();
    assert_eq!(forgetful, is_demanded.then_some(Error::NoTicketTable));
    rp.finish_registration_with_tickets(&begun.state, &response, now)
}

#[test]
fn a_ticket_is_admitted_only_if_the_sites_table_takes_it() {
    let (ours, mut table) = (bundle(SITE, 1), std::collections::HashSet::new());
    for refusal in [None, Some(Error::TicketSpent)] {
        let admission = verify(&site(&[&ours]), -7, |m| statement(&ours, m)).unwrap();
        let spent = admission.spend(|ticket| Ok(table.insert(ticket.id.clone())));
        assert_eq!(spent.err(), refusal);
    }
}

#[test]
fn a_trusted_ticket_is_named_so_that_the_site_can_spend_it() {
    let (ours, earlier) = (bundle(SITE, 1), bundle(SITE, 2));
    let registered = register(&site(&[&earlier, &ours]), -7, |m| statement(&ours, m)).unwrap();
    let digest = hex::encode(Sha256::digest(ours.issuer().as_bytes()));
    let expected = json!({"id": format!("{digest}:10"), "issuer": digest[..16], "key": 1});
    assert_eq!(json!(registered)["ticket"], expected);
    assert!(registered.credential.attested);

    let all = Ticket::of_key(ours.issuer(), 1).unwrap();
    assert_eq!((all.len(), all.get(2)), (8, registered.ticket.as_ref()));
    assert_eq!(Ticket::of_key(ours.issuer(), 2), None);
}

#[test]
fn an_unknown_issuer_is_no_attestation() {
    let sign = |message: &[u8]| statement(&bundle(SITE, 1), message);
    let open = register(&site(&[]), -7, sign).unwrap();
    assert_eq!((open.credential.attested, open.ticket), (false, None));
    let strict = register(&site(&[&bundle(SITE, 2)]), -7, sign);
    assert_eq!(strict.err(), Some(Error::UntrustedAttestation));
}

#[test]
fn a_false_statement_is_refused() {
    let (ours, foreign) = (bundle(SITE, 1), bundle("example.org", 2));
    let rp = site(&[&ours]);
    let code = |alg, sign: &dyn Fn(&[u8]) -> Vec<u8>| register(&rp, alg, sign).unwrap_err().code();
    let elsewhere = |m: &[u8]| {
        statement(
            &foreign,
            &[foreign.issuer().rp_id_hash(), &m[32..]].concat(),
        )
    };
    let relabelled =
        |m: &[u8]| [&b"pqsk-tkt"[..], &ours.issuer().id(), &elsewhere(m)[16..]].concat();

    assert_eq!(code(-7, &elsewhere), "untrusted_attestation");
    assert_eq!(code(-7, &relabelled), "invalid_attestation");
    assert_eq!(
        code(-7, &|m| statement(&ours, &m[..m.len() - 32])),
        "invalid_attestation"
    );
    assert_eq!(
        code(-7, &|m| statement(&ours, m)[..100].to_vec()),
        "invalid_attestation"
    );
    assert_eq!(code(-48, &|m| statement(&ours, m)), "invalid_attestation");
}

#[test]
fn an_issuer_that_could_admit_nobody_is_a_bad_setting() {
    let foreign = bundle("example.org", 1);
    let error = RelyingParty::new(config(&[foreign.issuer().as_bytes()]).unwrap())
        .err()
        .unwrap();
    assert!(
        error
            .to_string()
            .ends_with("it is for another site than \"example.com\"")
    );
    let error = config(&[foreign.as_bytes()]).unwrap_err();
    assert!(error.to_string().contains("expected 66 bytes"), "{error}");
}
