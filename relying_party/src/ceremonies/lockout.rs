//! Notes that a key claims to be locked out, which choose the words of a warning and nothing else.
//!
//! Anyone can make the claim, and a decoy has no account to note it in. So the note is written
//! after the refusal has gone out, where neither its time nor its failure tells which names exist.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::accounts::model::Credential;
use crate::database::transact;
use crate::support::clock::now;
use crate::{Accounts, Algorithm, Error, Result};

/// Further claims are dropped until these are noted.
const MAX_WAITING: usize = 1000;

/// The claims not yet noted: each credential's ID, and its count of sign-ins at the time.
#[derive(Default)]
pub(crate) struct Claims(Mutex<BTreeSet<(String, u64)>>);

impl Claims {
    /// Keeps a claim if the suite can be locked out. So a credential costs at most one write
    /// between two valid signatures.
    pub(crate) fn add(&self, credential: &Credential) {
        let is_pure =
            matches!(credential.algorithm, Algorithm::SdMss(suite) if !suite.params().has_backup());
        let mut waiting = self.0.lock();
        if is_pure && credential.lockout_reported_at.is_none() && waiting.len() < MAX_WAITING {
            waiting.insert((credential.id(), credential.sign_ins));
        }
    }

    /// Writes the waiting claims, but for those that a sign-in has since disproved.
    pub(crate) async fn note(&self, accounts: &Accounts) -> Result<()> {
        let claims = std::mem::take(&mut *self.0.lock());
        for (id, sign_ins) in claims {
            transact!(accounts.db, tx => {
                let (mut account, index) = match accounts.holding(&id).await {
                    Err(Error::NoSuchCredential) => return Ok(()),
                    found => found?,
                };
                let credential = &mut account.credentials[index];
                if credential.sign_ins == sign_ins && credential.lockout_reported_at.is_none() {
                    credential.lockout_reported_at = Some(now().as_secs());
                    tx.replace(&account);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
