//! Taking credentials out, in the form in which they can be brought in.

use crate::model::Credential;
use crate::{Accounts, ImportedCredential, Result};

impl Accounts {
    /// An account's credentials as [`import`](Self::import) takes them, to move its user to another
    /// store or another library. Suspended ones are left out, since they would work again there.
    ///
    /// An sd-MSS public key changes with every sign-in, and two places that hold it would each accept
    /// a one-time key once. So stop signing in here before you export. Keep the result private: such
    /// a key holds the secret that masks its hints.
    pub async fn export(&self, username: &str) -> Result<Vec<ImportedCredential>> {
        let account = self.named(username).await?;
        let active = account.credentials.iter().filter(|known| !known.suspended);
        active.map(Credential::export).collect()
    }
}

impl Credential {
    fn export(&self) -> Result<ImportedCredential> {
        // A damaged record is refused here, and not by whoever imports it.
        self.record()?;
        let aaguid = self
            .aaguid
            .as_ref()
            .and_then(|text| hex::FromHex::from_hex(text.replace('-', "")).ok());
        Ok(ImportedCredential {
            id: self.base_id.to_vec(),
            cose_key: self.core().cose_key(),
            user_handle: self.handle.to_vec(),
            counter: self.counter,
            transports: self.transports.clone(),
            label: self.label.clone(),
            backup_eligible: self.backup_eligible,
            backed_up: self.backed_up,
            aaguid: aaguid.unwrap_or_default(),
        })
    }
}
