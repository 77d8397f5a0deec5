//! Wrong flags under a good signature, with which a tester checks that a site reads them.

use alloc::vec::Vec;

use opensk::api::private_key::PrivateKey;
use opensk::ctap::status_code::CtapResult;

use super::INTERNAL;
use crate::authenticator::Authenticator;
use crate::board::Board;
use crate::env::Platform;

/// In authenticator data, the flags follow the site's hash.
const FLAGS_OFFSET: usize = 32;

impl<B: Board> Authenticator<B> {
    /// Lets the board change the flags in `auth_data`, and says whether it did.
    pub(super) fn force_flags(&mut self, auth_data: &mut [u8]) -> bool {
        auth_data.get_mut(FLAGS_OFFSET).is_some_and(|flags| {
            let honest = *flags;
            *flags = self.env.host.board.flags(honest);
            *flags != honest
        })
    }

    /// Signs again with an ES256 or EdDSA credential, as OpenSK has signed the honest flags.
    pub(crate) fn sign_classical(
        &mut self,
        site: &str,
        id: &[u8],
        message: &[u8],
    ) -> CtapResult<Vec<u8>> {
        let (_, key) = self.env.credential(site, id)?.ok_or(INTERNAL)?;
        PrivateKey::<Platform<B>>::from_cbor(key)?.sign_and_encode(message)
    }
}
