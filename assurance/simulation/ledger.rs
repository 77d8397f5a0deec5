//! Everything that has left the key for one credential, read from the bytes alone.
//!
//! A signature does not name its epoch, and the key's own account of it is what is on trial. But a
//! shallow signature ends its announcement with `Leaf(0, s' + S - 1)`, and a deep one with
//! `Root(d')`. Those values stand for exactly one (epoch, tier, leaf).

use std::collections::HashSet;

use pq_sig::{Params, Record};

pub struct Ledger {
    params: Params,
    spent: HashSet<Vec<u8>>,
    /// Every leaf, root and epoch's backup key that the key has vouched for.
    announced: HashSet<Vec<u8>>,
}

/// Where the leaves and the root start, in a public key and in a backup signature.
const IN_RECORD: usize = 54;
const IN_BACKUP: usize = 49;

impl Ledger {
    pub fn new(registered: &Record) -> Self {
        let mut ledger = Self {
            params: registered.params(),
            spent: HashSet::new(),
            announced: HashSet::new(),
        };
        ledger.announced = ledger
            .windows(&registered.to_bytes()[IN_RECORD..])
            .collect();
        ledger
    }

    /// Enters a signature, and says whether it spent a leaf. Panics if that leaf has signed before.
    pub fn release(&mut self, signature: &[u8]) -> bool {
        let (head, n) = (usize::from(signature[0]), self.params.n());
        if signature.len() == 1 {
            return false;
        }
        if head >= 0x80 {
            let windows: Vec<_> = self.windows(&signature[IN_BACKUP..]).collect();
            self.announced.extend(windows);
            return false;
        }
        let (is_deep, roots, leaves) = (head >> 6 == 1, head >> 5 & 1, head % 32 + 1);
        let values = signature[5 + 4 * roots + n..]
            .chunks(n)
            .take(leaves + roots);
        let values: Vec<_> = values.map(<[u8]>::to_vec).collect();
        let mark = values[if is_deep { leaves } else { leaves - 1 }].clone();
        assert!(self.spent.insert(mark), "a one-time key signed twice");
        self.announced.extend(values);
        true
    }

    /// Panics if the relying party holds a leaf or a root that the key never announced.
    pub fn audit(&self, record: &Record) {
        let is_signed = self
            .windows(&record.to_bytes()[IN_RECORD..])
            .all(|value| self.announced.contains(&value));
        assert!(
            is_signed,
            "the relying party trusts a key that the authenticator did not sign"
        );
    }

    fn windows<'a>(&self, bytes: &'a [u8]) -> impl Iterator<Item = Vec<u8>> + use<'a> {
        let others = 1 + usize::from(self.params.has_hash_backup());
        bytes
            .chunks(self.params.n())
            .take(self.params.shallow_leaves() as usize + others)
            .map(<[u8]>::to_vec)
    }
}
