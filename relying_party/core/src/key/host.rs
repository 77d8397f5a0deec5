//! Classical signatures, checked by a host with faster arithmetic than ours, as WebAssembly's has.
//!
//! The host does only that arithmetic. Which keys, schemes and encodings count is decided here.

use std::sync::OnceLock;

use super::{Curve, Hash, Key, Scheme};
use crate::encoding::b64;

static HOST: OnceLock<fn(&str) -> bool> = OnceLock::new();

/// Has `host` check every ECDSA, Ed25519 and RSA signature in this process from now on.
///
/// It is asked in JSON, in WebCrypto's terms: `{key, algorithm, message, signature}`. The key is a
/// JWK, the algorithm serves both `importKey` and `verify`, and the last two are base64url.
pub fn verify_on_host(host: fn(&str) -> bool) {
    HOST.get_or_init(|| host);
    pq_sig::es256::verify_on_host(|point, message, signature| {
        let key = Key::Ecdsa(Curve::P256, point.to_vec());
        key.verifies(Scheme::Ecdsa(Hash::Sha256), message, signature)
    });
}

/// The host's verdict, or `None` if there is no host.
pub(super) fn ask(key: &Key, scheme: Scheme, message: &[u8], signature: &[u8]) -> Option<bool> {
    let host = HOST.get()?;
    Some(question(key, scheme, message, signature).is_some_and(|question| host(&question)))
}

#[cfg_attr(feature = "ring", expect(dead_code))]
pub(super) fn sha1(message: &[u8]) -> Vec<u8> {
    <sha1::Sha1 as sha1::Digest>::digest(message).to_vec()
}

/// What to ask, or `None` for what must not verify, whatever the host would say.
fn question(key: &Key, scheme: Scheme, message: &[u8], signature: &[u8]) -> Option<String> {
    if key.fault().is_some() {
        return None;
    }
    let mut signature = signature.to_vec();
    let (key, algorithm) = match (key, scheme) {
        (Key::Ecdsa(curve, point), Scheme::Ecdsa(hash)) if point[0] == 4 => {
            macro_rules! from_der {
                ($curve:ident) => {
                    ($curve::ecdsa::Signature::from_der(&signature).ok()?)
                        .to_bytes()
                        .to_vec()
                };
            }
            let name;
            (name, signature) = match curve {
                Curve::P256 => ("P-256", from_der!(p256)),
                Curve::P384 => ("P-384", from_der!(p384)),
                Curve::P521 => ("P-521", from_der!(p521)),
            };
            let (x, y) = point[1..].split_at(point.len() / 2);
            let (x, y, (hash, _)) = (b64(x), b64(y), name_and_len(hash));
            (
                format!(r#""kty":"EC","crv":"{name}","x":"{x}","y":"{y}""#),
                format!(r#""name":"ECDSA","namedCurve":"{name}","hash":"{hash}""#),
            )
        }
        (Key::Ed25519(x), Scheme::Ed25519) => (
            format!(r#""kty":"OKP","crv":"Ed25519","x":"{}""#, b64(x)),
            r#""name":"Ed25519""#.to_owned(),
        ),
        (Key::Rsa { n, e }, Scheme::Pkcs1(hash) | Scheme::Pss(hash))
            if signature.len() == n.len() =>
        {
            let (hash, len) = name_and_len(hash);
            let algorithm = match scheme {
                Scheme::Pss(_) => format!(r#""name":"RSA-PSS","saltLength":{len},"hash":"{hash}""#),
                _ => format!(r#""name":"RSASSA-PKCS1-v1_5","hash":"{hash}""#),
            };
            let (n, e) = (b64(n), b64(e));
            (format!(r#""kty":"RSA","n":"{n}","e":"{e}""#), algorithm)
        }
        _ => return None,
    };
    let (message, signature) = (b64(message), b64(&signature));
    Some(format!(
        r#"{{"key":{{{key}}},"algorithm":{{{algorithm}}},"message":"{message}","signature":"{signature}"}}"#
    ))
}

fn name_and_len(hash: Hash) -> (&'static str, usize) {
    match hash {
        Hash::Sha1 => ("SHA-1", 20),
        Hash::Sha256 => ("SHA-256", 32),
        Hash::Sha384 => ("SHA-384", 48),
        Hash::Sha512 => ("SHA-512", 64),
    }
}
