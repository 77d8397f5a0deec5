//! The PRF at registration: `hmac-secret-mc` of CTAP 2.2.
//!
//! OpenSK keeps the secret that it shares with the client to itself. So the key signs in with the
//! new credential, inside the registration, and keeps only the extension's output.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use opensk::ctap::command::{
    AuthenticatorGetAssertionParameters, AuthenticatorMakeCredentialParameters, Command,
};
use opensk::ctap::data_formats::{
    GetAssertionExtensions, GetAssertionHmacSecretInput, GetAssertionOptions,
    PublicKeyCredentialDescriptor, PublicKeyCredentialType, extract_array, extract_map,
};
use opensk::ctap::response::{AuthenticatorMakeCredentialResponse, ResponseData};
use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};
use opensk::ctap::{cbor_read, cbor_write};
use sk_cbor::Value;

use crate::authenticator::Authenticator;
use crate::board::Board;
use crate::commands::{INTERNAL, split_id};

const EXTENSIONS: u64 = 0x06;
/// In a sign-in's authenticator data, outputs follow the site's hash, the flags and the counter.
const OUTPUTS_OFFSET: usize = 32 + 1 + 4;
const ARRAY_OF_TWO: u8 = 0x82;

/// What a registration asks of the PRF.
pub(crate) struct Prf {
    site: String,
    /// OpenSK approves the registration only if it could verify the user as asked.
    has_uv: bool,
    input: GetAssertionHmacSecretInput,
}

impl Prf {
    pub(crate) const NAME: &str = "hmac-secret-mc";

    pub(crate) fn parse(request: &[u8]) -> CtapResult<Option<Self>> {
        let request = cbor_read(request)?;
        let input = field(request.clone(), EXTENSIONS).and_then(|all| field(all, Self::NAME));
        let Some(input) = input else {
            return Ok(None);
        };
        let params = AuthenticatorMakeCredentialParameters::try_from(request)?;
        if !params.extensions.hmac_secret {
            return Err(Ctap2StatusCode::CTAP2_ERR_MISSING_PARAMETER);
        }
        Ok(Some(Self {
            site: params.rp.rp_id,
            has_uv: params.pin_uv_auth_param.is_some() || params.options.uv,
            input: input.try_into()?,
        }))
    }
}

impl<B: Board> Authenticator<B> {
    /// Adds the output to `auth_data`, whose credential is stored by now. `original` is as OpenSK
    /// made it, with the base ID and the same extension outputs.
    ///
    /// A refusal here would cost the site a credential that may have replaced another. So salts
    /// that a sign-in would refuse get no output, and the client asks again when it signs in.
    pub(crate) fn add_prf(&mut self, original: &[u8], auth_data: &mut Vec<u8>) -> CtapResult<()> {
        let Some(prf) = self.prf.take() else {
            return Ok(());
        };
        let (id, rest) = split_id(original).ok_or(INTERNAL)?;
        let Some(output) = self.evaluate(prf, id) else {
            return Ok(());
        };
        // The COSE key, and then the outputs.
        let mut items = extract_array(cbor_read(&[&[ARRAY_OF_TWO], rest].concat())?)?;
        let (outputs, mut encoded) = (items.pop().ok_or(INTERNAL)?, Vec::new());
        cbor_write(outputs.clone(), &mut encoded)?;
        auth_data.truncate(auth_data.len() - encoded.len());
        let mut outputs = extract_map(outputs)?;
        outputs.push((Prf::NAME.into(), output));
        cbor_write(Value::map(outputs), auth_data)
    }

    /// The same for ES256 and EdDSA, whose statement OpenSK has signed without the output.
    pub(crate) fn add_prf_and_attest(
        &mut self,
        mut response: AuthenticatorMakeCredentialResponse,
        client_data_hash: &[u8],
    ) -> CtapResult<AuthenticatorMakeCredentialResponse> {
        let site = self.prf.as_ref().ok_or(INTERNAL)?.site.clone();
        let original = response.auth_data.clone();
        self.add_prf(&original, &mut response.auth_data)?;
        if let Some(statement) = self.statement(&response.auth_data, client_data_hash)? {
            response.att_stmt = statement;
        } else {
            let (id, _) = split_id(&original).ok_or(INTERNAL)?;
            let message = [&response.auth_data, client_data_hash].concat();
            response.att_stmt.sig = self.sign_classical(&site, id, &message)?;
        }
        Ok(response)
    }

    /// No leaf signs here, as a handle's signature is empty.
    fn evaluate(&mut self, prf: Prf, id: &[u8]) -> Option<Value> {
        let credential = PublicKeyCredentialDescriptor {
            key_type: PublicKeyCredentialType::PublicKey,
            key_id: id.to_vec(),
            transports: None,
        };
        let params = AuthenticatorGetAssertionParameters {
            rp_id: prf.site,
            client_data_hash: vec![0; 32],
            allow_list: Some(vec![credential]),
            extensions: GetAssertionExtensions {
                hmac_secret: Some(prf.input),
                cred_blob: false,
                large_blob_key: None,
            },
            options: GetAssertionOptions {
                up: true,
                uv: prf.has_uv,
            },
            pin_uv_auth_param: None,
            pin_uv_auth_protocol: None,
        };
        // The registration's touch and verification stand for this sign-in's.
        (self.env.host.vouching, self.env.flash.vouching) = (true, true);
        let response = self.process(Command::AuthenticatorGetAssertion(params));
        (self.env.host.vouching, self.env.flash.vouching) = (false, false);
        let ResponseData::AuthenticatorGetAssertion(response) = response.ok()? else {
            return None;
        };
        let outputs = cbor_read(response.auth_data.get(OUTPUTS_OFFSET..)?).ok()?;
        field(outputs, "hmac-secret")
    }
}

fn field(map: Value, key: impl Into<Value>) -> Option<Value> {
    let (key, mut entries) = (key.into(), map.extract_map()?.into_iter());
    entries.find_map(|(name, value)| (name == key).then_some(value))
}
