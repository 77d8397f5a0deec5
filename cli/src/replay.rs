//! `pqsk replay`: the Rust verifier as a filter, for `pqsk-kit replay` to compare with its own.
//!
//! Each line of input is `{"record", "message", "signature"}` in hex, and is answered by one line:
//! `{"record", "tier", "leaf", "newEpoch", "renewed"}` with the next record, or `{"error"}`.
//! A line without a signature only asks whether the record is a public key.

use std::io::{self, BufRead, BufWriter, Read, Write};

use anyhow::{Context, Result, bail};
use pq_sig::{Reason, Record};
use serde_json::{Value, json};

/// Far more than the largest record and signature take in hex.
const MAX_LINE_LEN: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(
    after_help = "Reads lines of {\"record\", \"message\", \"signature\"} in hex on standard \
                  input, and answers each with a line of JSON.\n\
                  To replay a recording, run `pqsk-kit replay FILE`, which calls this."
)]
pub(crate) struct Args {}

pub(crate) fn run(Args {}: Args) -> Result<()> {
    let mut input = io::stdin().lock();
    let mut output = BufWriter::new(io::stdout().lock());
    let mut line = Vec::new();
    for number in 1u64.. {
        line.clear();
        let len = (&mut input)
            .take(MAX_LINE_LEN)
            .read_until(b'\n', &mut line)?;
        if len == 0 {
            break;
        }
        if len as u64 == MAX_LINE_LEN {
            bail!("line {number} is longer than the limit of 1 MiB");
        }
        if line.trim_ascii().is_empty() {
            continue;
        }
        let question = Question::parse(&line).with_context(|| {
            format!("cannot read line {number} (for a recording, run `pqsk-kit replay FILE`)")
        })?;
        let answer = question
            .answer()
            .unwrap_or_else(|refusal| json!({ "error": refusal.to_string() }));
        writeln!(output, "{answer}")?;
    }
    Ok(output.flush()?)
}

struct Question {
    record: Vec<u8>,
    message: Vec<u8>,
    signature: Option<Vec<u8>>,
}

impl Question {
    fn parse(line: &[u8]) -> Result<Self> {
        let fields: Value = serde_json::from_slice(line)?;
        let field = |name: &str| {
            let text = fields.get(name)?.as_str();
            let bytes = text.and_then(|text| hex::decode(text).ok());
            Some(bytes.with_context(|| format!("its {name} is not hex")))
        };
        Ok(Self {
            record: field("record").context("it has no record")??,
            message: field("message").transpose()?.unwrap_or_default(),
            signature: field("signature").transpose()?,
        })
    }

    fn answer(&self) -> Result<Value> {
        let record = Record::from_bytes(&self.record)?;
        let Some(signature) = &self.signature else {
            return Ok(json!({ "record": hex::encode(record.to_bytes()) }));
        };
        let verified = record.verify(&self.message, signature)?;
        Ok(json!({
            "record": hex::encode(verified.record.to_bytes()),
            "tier": verified.tier.name(),
            "leaf": verified.leaf,
            "newEpoch": verified.new_epoch.map(Reason::name),
            "renewed": verified.new_epoch == Some(Reason::Renewal),
        }))
    }
}
