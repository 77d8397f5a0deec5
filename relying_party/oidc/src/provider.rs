//! The provider's parts, and their upkeep.

use std::sync::Arc;
use std::time::Duration;

use pqsk_rp::http::Api;

use crate::grants::Grants;
use crate::keys::Keys;
use crate::{Algorithm, Clients, Result, SecretFile};

/// An OpenID Connect provider whose issuer is the relying party's first origin. It is dormant until
/// there is a client. Clones are cheap, and share everything.
#[derive(Clone)]
pub struct Provider {
    pub(crate) api: Api,
    pub(crate) issuer: Arc<str>,
    pub(crate) clients: Clients,
    pub(crate) keys: Arc<Keys>,
}

impl Provider {
    /// A provider for the users of `api`, beside the sign-in page of `pqsk serve`.
    pub fn new(api: Api, secret: SecretFile) -> Self {
        let rp = api.relying_party();
        let origins = &rp.config().origins;
        let page = origins.iter().find(|url| url.origin().is_tuple());
        Self {
            issuer: page
                .unwrap_or(&origins[0])
                .as_str()
                .trim_end_matches('/')
                .into(),
            clients: Clients::new(rp.accounts().clone()),
            keys: Keys::new(rp.accounts().database().clone(), secret),
            api,
        }
    }

    /// Makes and rotates keys before a request needs them, and deletes expired grants. Spawn it
    /// beside the router.
    pub async fn tend_forever(self) {
        loop {
            if let Err(error) = self.tend().await {
                tracing::warn!(%error, "cannot tend the OpenID Connect provider");
            }
            tokio::time::sleep(Duration::from_secs(60)).await;
        }
    }

    async fn tend(&self) -> Result<()> {
        self.grants().sweep().await?;
        for algorithm in self.algorithms().await? {
            self.keys.signer(algorithm).await?;
        }
        Ok(())
    }

    /// The algorithms that have keys: none without a client, and otherwise RS256, which OpenID
    /// Connect demands, and those that a client uses.
    pub(crate) async fn algorithms(&self) -> Result<Vec<Algorithm>> {
        let clients = self.clients.list().await?;
        let has_keys = |&alg: &Algorithm| {
            (clients.iter()).any(|client| [Algorithm::Rs256, client.settings.alg].contains(&alg))
        };
        Ok(Algorithm::ALL.into_iter().filter(has_keys).collect())
    }

    pub(crate) fn grants(&self) -> Grants<'_> {
        Grants(self.api.relying_party())
    }
}
