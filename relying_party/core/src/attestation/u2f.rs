//! The format `fido-u2f` (section 8.6).

use super::statement::{Proof, Statement, invalid, require};
use crate::error::Result;
use crate::key::{Curve, Hash, Key, Scheme};

pub(super) fn verify(statement: &Statement<'_>) -> Result<Proof> {
    let Some(Key::Ecdsa(Curve::P256, point)) = statement.key.stateless() else {
        return Err(invalid("a U2F credential must be ES256"));
    };
    let chain = statement.chain()?;
    require(
        chain.len() == 1,
        "a U2F statement must have exactly one certificate",
    )?;
    let Some(key @ Key::Ecdsa(Curve::P256, _)) = chain[0].key() else {
        return Err(invalid("a U2F certificate must be for P-256"));
    };
    let Statement {
        rp_id_hash,
        client_data_hash,
        credential,
        ..
    } = *statement;
    let message = [&[0][..], rp_id_hash, client_data_hash, credential.id, point].concat();
    statement.check_signature(&key, Scheme::Ecdsa(Hash::Sha256), &message)?;
    Ok(Proof::Chain { chain, model: None })
}
