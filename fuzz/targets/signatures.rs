//! pq_sig's parsers: signatures, public keys, hints, envelopes, states, caches, forests, identities.
#![no_main]

use pq_sig::measure::Ram;
use pq_sig::{Params, Part, Record, Signer, State, envelope, forest, identity};
use pqsk_fuzz::Cases;

pqsk_fuzz::target!(cases);

const MESSAGE: [u8; 32] = [1; 32];

fn cases() -> Cases {
    let mut cases = Cases::default();
    for params in [[1, 16, 1, 1, 0x44, 1], [1, 24, 0, 2, 0x64, 0]] {
        sd_mss(&mut cases, Params::from_bytes(params).unwrap());
    }
    forests(&mut cases);
    identities(&mut cases);
    cases
}

fn sd_mss(cases: &mut Cases, params: Params) {
    let signer = move || Signer::new(params, [2; 32].into());
    let (mut ram, mut first) = (Ram::new(None), signer());
    let record = first.register(&mut ram).unwrap();
    let (start, hint) = (ram, record.hint([3; 12]));
    let sign = |ram: &mut Ram, mut signer: Signer, hint: Option<&_>| {
        signer.sign(ram, hint, &[], &MESSAGE).unwrap().into_bytes()
    };

    // A signature of each form. Nothing else verifies.
    let hints = [None, Some(&hint), Some(&hint), Some(&hint), Some(&hint)];
    let honest = hints.map(|hint| sign(&mut ram, signer(), hint));
    for signature in &honest {
        let (record, honest) = (record.clone(), honest.clone());
        cases.add(signature, move |bytes| {
            assert!(
                record.verify(&MESSAGE, bytes).is_err()
                    || honest.iter().any(|honest| honest == bytes)
            );
        });
    }

    // Whatever parses encodes to the same bytes, and can be used.
    let signatures = honest.clone();
    cases.add(&record.to_bytes(), move |bytes| {
        if let Ok(record) = Record::from_bytes(bytes) {
            assert_eq!(record.to_bytes(), bytes);
            signatures[..3]
                .iter()
                .for_each(|signature| drop(record.verify(&MESSAGE, signature)));
        }
    });
    cases.add(&start.0.unwrap().state.to_bytes(), move |bytes| {
        if let Ok(state) = State::from_bytes(bytes) {
            assert_eq!(state.to_bytes(), bytes);
            let _ = signer().sign(&mut Ram::new(Some(state.into())), None, &[], &MESSAGE);
        }
    });
    cases.add(&envelope::wrap_id(&[4; 32], &record), |bytes| {
        let parts = envelope::split_id(bytes)
            .and_then(|(id, public)| Some((id, Record::from_bytes(public).ok()?)));
        assert!(parts.is_none_or(|(id, record)| envelope::wrap_id(id, &record) == bytes));
        let handle = envelope::split_handle(bytes);
        assert!(
            handle
                .is_none_or(|(suite, id)| [&envelope::handle_prefix(suite), id].concat() == bytes)
        );
    });

    // Any other hint counts as none, and no cache changes what is signed.
    let hintless = honest[0].clone();
    cases.add(&hint, move |bytes| {
        if let Some(forged) = bytes.first_chunk().filter(|forged| **forged != hint) {
            assert_eq!(sign(&mut { start }, signer(), Some(forged)), hintless);
        }
    });
    cases.add(&first.cache().export(Part::Shallow), move |bytes| {
        let mut signer = signer();
        signer.import_cache(bytes);
        assert_eq!(sign(&mut { start }, signer, None), honest[0]);
    });
}

fn forests(cases: &mut Cases) {
    let shape = forest::Shape::new(
        16,
        &[(forest::Held::Leaves, 1, 4), (forest::Held::Root, 2, 4)],
    )
    .unwrap();
    let mut storage = None;
    let (mut signer, record) =
        forest::Signer::generate(shape, &mut storage, [5; 32], [6; 16]).unwrap();
    let honest = [(); 3].map(|()| signer.sign(&mut storage, &record.hint(), &MESSAGE).unwrap());
    let deep = honest[2].clone();
    cases.add(&record.to_bytes(), move |bytes| {
        if let Ok(record) = forest::Record::from_bytes(bytes) {
            assert_eq!(record.to_bytes(), bytes);
            let _ = record.verify(&MESSAGE, &deep);
        }
    });
    cases.add(&honest[2].clone(), move |bytes| {
        assert!(
            record.verify(&MESSAGE, bytes).is_err() || honest.iter().any(|honest| honest == bytes)
        );
    });
}

fn identities(cases: &mut Cases) {
    let mut storage = None;
    let key = identity::generate(&mut storage, identity::Params::DEFAULT, &[8; 32]).unwrap();
    let honest = identity::sign(&mut storage, &MESSAGE).unwrap();
    let signature = honest.clone();
    cases.add(&key.to_bytes(), move |bytes| {
        if let Ok(other) = identity::PublicKey::from_bytes(bytes) {
            assert_eq!(
                other.verify(&MESSAGE, &signature).is_some(),
                bytes == key.to_bytes()
            );
        }
    });
    cases.add(&honest.clone(), move |bytes| {
        assert_eq!(key.verify(&MESSAGE, bytes).is_some(), bytes == honest);
    });
}
