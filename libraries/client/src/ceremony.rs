//! The plainest registration and sign-in: not discoverable, with a touch and no PIN.

use sk_cbor::{Value, cbor_array_vec, cbor_map, cbor_map_options};

use crate::cbor::{self, Map};
use crate::{Client, Error};

const MAKE_CREDENTIAL: u8 = 0x01;
const GET_ASSERTION: u8 = 0x02;
/// Where the credential ID's length is in authenticator data.
const ID_LEN_OFFSET: usize = 32 + 1 + 4 + 16;

/// A key's answer to a registration.
#[non_exhaustive]
pub struct Attestation {
    /// The authenticator data, which ends with the credential's public key.
    pub auth_data: Vec<u8>,
    /// The new credential's ID.
    pub credential_id: Vec<u8>,
    /// The whole answer in the form in which a browser passes it on.
    pub attestation_object: Vec<u8>,
}

/// A key's answer to a sign-in.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Assertion {
    /// The ID that was asked for, with its hint if it had one.
    pub credential_id: Vec<u8>,
    /// The authenticator data.
    pub auth_data: Vec<u8>,
    /// The signature over that data and the client data's hash.
    pub signature: Vec<u8>,
    /// The user's handle, if the credential is discoverable.
    pub user_handle: Option<Vec<u8>>,
}

impl Client {
    /// Makes a credential with the first of the COSE `algorithms` that the key supports.
    pub fn make_credential(
        &mut self,
        client_data_hash: &[u8; 32],
        rp_id: &str,
        user_id: &[u8],
        user_name: &str,
        algorithms: &[i64],
    ) -> Result<Attestation, Error> {
        let offer = algorithms
            .iter()
            .map(|&alg| cbor_map! { "alg" => alg, "type" => "public-key" });
        let mut answer = self.ask(
            MAKE_CREDENTIAL,
            cbor_map! {
                1 => &client_data_hash[..],
                2 => cbor_map! { "id" => rp_id },
                3 => cbor_map! { "id" => user_id, "name" => user_name },
                4 => cbor_array_vec!(offer),
            },
        )?;
        let auth_data: Vec<u8> = answer.required(2, "authData")?;
        let credential_id =
            credential_id(&auth_data).ok_or(Error::Malformed("the credential ID"))?;
        let attestation_object = cbor::encode(cbor_map! {
            "fmt" => answer.required::<String>(1, "fmt")?,
            "attStmt" => answer.required::<Value>(3, "attStmt")?,
            "authData" => &auth_data[..],
        })?;
        Ok(Attestation {
            credential_id: credential_id.to_vec(),
            auth_data,
            attestation_object,
        })
    }

    /// Signs with the first of the `allowed` IDs that the key knows. With none, it signs with a
    /// discoverable credential.
    pub fn get_assertion(
        &mut self,
        client_data_hash: &[u8; 32],
        rp_id: &str,
        allowed: &[Vec<u8>],
    ) -> Result<Assertion, Error> {
        let list =
            (!allowed.is_empty()).then(|| cbor_array_vec!(allowed.iter().map(|id| descriptor(id))));
        let request = cbor_map_options! { 1 => rp_id, 2 => &client_data_hash[..], 3 => list };
        let mut answer = self.ask(GET_ASSERTION, request)?;
        Ok(Assertion {
            credential_id: answer
                .required::<Map>(1, "credential")?
                .required("id", "its ID")?,
            auth_data: answer.required(2, "authData")?,
            signature: answer.required(3, "signature")?,
            user_handle: answer
                .optional::<Map>(4)
                .and_then(|mut user| user.optional("id")),
        })
    }
}

pub(crate) fn descriptor(id: &[u8]) -> Value {
    cbor_map! { "id" => id, "type" => "public-key" }
}

fn credential_id(auth_data: &[u8]) -> Option<&[u8]> {
    let (len, rest) = auth_data.get(ID_LEN_OFFSET..)?.split_first_chunk()?;
    rest.get(..u16::from_be_bytes(*len).into())
}
