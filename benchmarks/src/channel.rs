//! Times the channel's handshake beside one whose ephemeral key is signed with ML-DSA.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self as aws, KeyPair as _};
use aws_lc_rs::{agreement, kem};
use pq_sig::channel::{self, BatchSize, Channel, Hello, Seen, SequentialBatch, Step, Trust};
use pq_sig::identity::Params;
use pq_sig::measure::{Ram, cpu_micros, medians, time};
use rand::random;

use crate::speed::{Batch, ROUNDS};
use crate::table;

/// One batch's worth, so that each round pays for one renewal.
const HANDSHAKES: usize = 32;
const SIZE: BatchSize = BatchSize::DEFAULT;
const POINT_LEN: usize = 65;

/// The page's figures for the channel.
pub struct Figures {
    pub handshakes: String,
    pub batch: String,
}

/// What one handshake costs.
#[derive(Default)]
struct Cost {
    bytes: usize,
    key_micros: f64,
}

impl Cost {
    fn on_key<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let start = cpu_micros();
        let result = work();
        self.key_micros += cpu_micros() - start;
        result
    }
}

type Handshake = Box<dyn FnMut(&mut Cost)>;
type Subject = (&'static str, fn() -> Handshake);

pub fn measure() -> Figures {
    let subjects: [Subject; 3] = [
        ("ours, to a host that remembers the batch", || ours(true)),
        ("ours, sending the signature every time", || ours(false)),
        ("signed with ML-DSA-44, all on `aws-lc-rs`", signed),
    ];
    let mut batches: Vec<Batch> = Vec::new();
    for (_, new) in subjects {
        for figure in 0..3 {
            let mut handshake = new();
            batches.push(Box::new(move || round(&mut handshake)[figure]));
        }
    }
    let mut key = paired_key();
    batches.push(Box::new(move || channel::measure::batch(&mut key, SIZE)));
    batches.push(Box::new(|| channel::measure::tree(SIZE)));

    let figures = medians(ROUNDS, &mut batches);
    let (rows, &[whole, tree]) = figures.as_chunks::<3>() else {
        unreachable!("two batches follow the rows");
    };
    let row = |((name, _), [bytes, key, host]): (&(&str, _), &[f64; 3])| {
        format!("{name} | {bytes:.0} | {key:.0} | {host:.0}")
    };
    Figures {
        handshakes: table(
            "handshake | bytes, both ways | key (µs) | host (µs)",
            subjects.iter().zip(rows).map(row),
        ),
        batch: format!(
            "Generating a batch takes {whole:.0} µs, of which the tree is {tree:.0} µs, or {:.1}%.",
            100.0 * tree / whole
        ),
    }
}

/// The mean bytes, key's microseconds and host's microseconds.
fn round(handshake: &mut Handshake) -> [f64; 3] {
    let mut cost = Cost::default();
    let both = time(0..HANDSHAKES, |_| handshake(&mut cost));
    let [bytes, key] = [cost.bytes as f64, cost.key_micros].map(|sum| sum / HANDSHAKES as f64);
    [bytes, key, both - key]
}

fn paired_key() -> Ram<[Option<Vec<u8>>; 2]> {
    let mut key = Ram([None, None], rand::fill);
    SequentialBatch::take_to_pair(&mut key, SIZE, Params::DEFAULT).unwrap();
    key
}

fn ours(remembers: bool) -> Handshake {
    let (mut key, mut seen) = (paired_key(), None::<Seen>);
    Box::new(move |cost| {
        let mut offered = None;
        let exchange = |step, message: &[u8]| {
            let answer = cost.on_key(|| {
                if step == Step::Hello {
                    let one_time = SequentialBatch::take(&mut key, SIZE).unwrap();
                    let hello = Hello::parse(message).unwrap();
                    let (next, offer) = hello.offer(one_time, &random());
                    offered = Some(next);
                    offer
                } else {
                    offered.take().unwrap().finish(message).unwrap().1
                }
            });
            cost.bytes += message.len() + answer.len();
            Ok::<_, channel::Error>(answer)
        };
        let seed = &random();
        let connected = channel::connect(Trust::FirstUse, seen.as_slice(), seed, exchange);
        seen = Some(connected.unwrap().1).filter(|_| remembers);
    })
}

/// The primitives alone, without our key schedule, records and saved state.
fn signed() -> Handshake {
    let signer = Signer::new();
    let share = || {
        let share =
            agreement::EphemeralPrivateKey::generate(&agreement::ECDH_P256, &SystemRandom::new())
                .unwrap();
        (share.compute_public_key().unwrap(), share)
    };
    let agree = |share, point: &agreement::PublicKey| {
        let point = agreement::UnparsedPublicKey::new(&agreement::ECDH_P256, point.as_ref());
        agreement::agree_ephemeral(share, point, (), |shared| Ok(shared.to_vec())).unwrap()
    };
    Box::new(move |cost| {
        let (x, host) = share();
        let (secret, public, y, at_key, signature) = cost.on_key(|| {
            let secret = kem::DecapsulationKey::generate(&kem::ML_KEM_768).unwrap();
            let public = secret.encapsulation_key().unwrap().key_bytes().unwrap();
            let ((y, share), signature) = (share(), signer.sign(public.as_ref()));
            (secret, public, y, agree(share, &x), signature)
        });
        signer.verify(public.as_ref(), &signature);
        let parsed = kem::EncapsulationKey::new(&kem::ML_KEM_768, public.as_ref()).unwrap();
        let (ciphertext, shared) = parsed.encapsulate().unwrap();
        cost.bytes += signed_len(public.as_ref(), &signature, ciphertext.as_ref());
        assert_eq!(agree(host, &y), at_key);
        assert_eq!(
            cost.on_key(|| secret.decapsulate(ciphertext).unwrap())
                .as_ref(),
            shared.as_ref()
        );
    })
}

/// Two points, and an empty record each way to confirm the keys. The host has the ML-DSA key.
fn signed_len(key: &[u8], signature: &[u8], ciphertext: &[u8]) -> usize {
    2 * POINT_LEN + key.len() + signature.len() + ciphertext.len() + 2 * Channel::OVERHEAD
}

/// An ML-DSA-44 identity, expanded beforehand on both sides.
struct Signer(aws::PqdsaKeyPair, aws::ParsedPublicKey);

impl Signer {
    fn new() -> Self {
        let key = aws::PqdsaKeyPair::generate(&aws::ML_DSA_44_SIGNING).unwrap();
        let public = aws::ParsedPublicKey::new(&aws::ML_DSA_44, key.public_key()).unwrap();
        Self(key, public)
    }

    fn sign(&self, message: &[u8]) -> Vec<u8> {
        let mut signature = vec![0; aws::ML_DSA_44_SIGNING.signature_len()];
        self.0.sign(message, &mut signature).unwrap();
        signature
    }

    fn verify(&self, message: &[u8], signature: &[u8]) {
        self.1.verify_sig(message, signature).unwrap();
    }
}
