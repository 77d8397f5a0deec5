//! What a page passes to the Signal API (section 5.1.10), to keep a user's passkey lists true.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::ceremony::RelyingParty;
use crate::credential::Credential;
use crate::encoding::b64;
use crate::registration::User;

impl RelyingParty {
    /// The arguments for `PublicKeyCredential.signalAllAcceptedCredentials` and
    /// `signalCurrentUserDetails`, as the lists `allAcceptedCredentials` and `currentUserDetails`.
    ///
    /// An envelope's prefix gives one user several handles, so each list has an entry for each. Give
    /// them only to that user, signed in, and pass **all** their credentials: a provider may delete
    /// any other.
    pub fn signals(
        &self,
        user: User<'_>,
        display_name: Option<&str>,
        credentials: &[Credential],
    ) -> Value {
        let rp_id = &self.config().rp_id;
        let stored = credentials
            .iter()
            .filter_map(|known| known.user_handle.as_deref());
        // The handles that a registration would send, for passkeys that have since been removed.
        let sent = self.user_handle(user.id);
        let handles: BTreeSet<String> = stored.chain([user.id, &sent]).map(b64).collect();
        let ids: Vec<String> = credentials.iter().map(|known| b64(&known.id)).collect();

        let accepted =
            |handle| json!({"rpId": rp_id, "userId": handle, "allAcceptedCredentialIds": ids});
        let display_name = display_name.unwrap_or(user.name);
        let details = |handle| json!({"rpId": rp_id, "userId": handle, "name": user.name, "displayName": display_name});
        json!({
            "allAcceptedCredentials": Value::from_iter(handles.iter().map(accepted)),
            "currentUserDetails": Value::from_iter(handles.iter().map(details)),
        })
    }
}
