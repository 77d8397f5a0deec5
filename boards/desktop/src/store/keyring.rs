//! A store's key in the desktop's Secret Service, through libsecret's `secret-tool`.
//!
//! An entry is named by the store's salt, so it follows a store that is moved. The key itself passes
//! only through pipes.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use zeroize::Zeroizing;

use super::cipher::Cipher;
use crate::{Error, printable};

pub(super) fn get(salt: &[u8; 16]) -> Result<Zeroizing<[u8; 32]>, Error> {
    let (text, mut key) = (
        secret_tool(&["lookup"], salt, &[])?,
        Zeroizing::new([0; 32]),
    );
    hex::decode_to_slice(text.trim_ascii(), &mut *key)
        .map_err(|_| Error::Keyring("holds another key".into()))?;
    Ok(key)
}

pub(super) fn put(cipher: &Cipher) -> Result<(), Error> {
    let text = Zeroizing::new(hex::encode(&cipher.key[..]));
    let action = ["store", "--label=pqsk security key"];
    secret_tool(&action, &cipher.salt, text.as_bytes()).map(drop)
}

pub(super) fn clear(salt: &[u8; 16]) -> Result<(), Error> {
    secret_tool(&["clear"], salt, &[]).map(drop)
}

fn secret_tool(
    action: &[&str],
    salt: &[u8; 16],
    input: &[u8],
) -> Result<Zeroizing<Vec<u8>>, Error> {
    let run = || {
        let (reader, mut writer) = io::pipe()?;
        writer.write_all(input)?;
        drop(writer);
        Command::new("secret-tool")
            .args(action)
            .args(["application", "pqsk", "store", &hex::encode(salt)])
            .stdin(Stdio::from(reader))
            .output()
    };
    let output = run().map_err(|error| {
        Error::Keyring(format!("needs secret-tool, from libsecret-tools ({error})"))
    })?;
    let (printed, complaint) = (Zeroizing::new(output.stdout), output.stderr.trim_ascii());
    match (output.status.success(), complaint) {
        (true, _) => Ok(printed),
        (false, []) => Err(Error::Keyring(
            "is locked, or has lost the store's key".into(),
        )),
        (false, _) => {
            let complaint = printable(&String::from_utf8_lossy(complaint));
            Err(Error::Keyring(format!("is locked or absent ({complaint})")))
        }
    }
}
