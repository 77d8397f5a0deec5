//! A log as a file, with one JSON object on each line.
//!
//! ```text
//! {"pqskAuditExport":1,"withEvents":true,"firstKey":"01…"}
//! {"seal":{"number":0,"bytes":"01…"}}
//! {"event":{"id":"fff9…","json":"{…}"}}
//! {"end":{}}
//! ```

use std::io::{self, BufRead, Read, Write};

use pqsk_rp::store::Store;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::trail::{Record, Trail};

const VERSION: u64 = 1;
/// Room for the largest value that a store holds, with every character escaped.
const MAX_LINE: u64 = 8 << 20;

/// All of the first line that a later version must keep.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Versioned<T> {
    pqsk_audit_export: u64,
    #[serde(flatten)]
    rest: Option<T>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    with_events: bool,
    #[serde(with = "hex")]
    first_key: Vec<u8>,
}

/// Writes the first key, the seals and, if `with_events`, the events.
pub async fn export(
    store: impl Store,
    with_events: bool,
    mut out: impl Write,
) -> Result<(), Error> {
    let mut has_key = false;
    let take = |record| match record {
        Record::FirstKey(first_key) => {
            has_key = true;
            let header = Versioned {
                pqsk_audit_export: VERSION,
                rest: Some(Header {
                    with_events,
                    first_key,
                }),
            };
            write(&mut out, &header)
        }
        _ if !has_key => Err(Error::NoLog),
        record => write(&mut out, &record),
    };
    Trail(store).read(with_events, take).await?;
    out.flush().map_err(|e| Error::Io("write the export", e))
}

/// Calls `take` with each record of an export, and says whether the export is one with events.
pub(crate) fn read(
    file: impl BufRead,
    mut take: impl FnMut(Record) -> Result<(), Error>,
) -> Result<bool, Error> {
    const NOT_AN_EXPORT: &str = "it does not begin as `pqsk admin audit export` does";
    let mut lines = Lines { file, line: 0 };
    let first = match lines.next::<Versioned<Header>>() {
        Err(Error::Export { .. }) => None,
        first => first?,
    };
    let header = match first {
        Some(first) if first.pqsk_audit_export > VERSION => {
            let (what, found) = ("the export".into(), first.pqsk_audit_export);
            return Err(Error::Newer { what, found });
        }
        first => first.and_then(|first| first.rest),
    };
    let header = header.ok_or_else(|| lines.refuse(NOT_AN_EXPORT))?;
    take(Record::FirstKey(header.first_key))?;

    let (mut last_seal, mut last_event) = (None, None);
    loop {
        let record = lines.next()?;
        let record = record.ok_or_else(|| lines.refuse("the file ends before its last line"))?;
        match &record {
            &Record::Seal { number, .. } if last_seal < Some(number) && last_event.is_none() => {
                last_seal = Some(number)
            }
            Record::Event { id, .. } if header.with_events && last_event.as_ref() < Some(id) => {
                last_event = Some(id.clone())
            }
            Record::End {} => break,
            _ => return Err(lines.refuse("it is out of place, so the file was edited")),
        }
        take(record)?;
    }
    match lines.next::<Record>()? {
        Some(_) => Err(lines.refuse("it comes after the last line, so the file was edited")),
        None => Ok(header.with_events),
    }
}

struct Lines<R> {
    file: R,
    line: u64,
}

impl<R: BufRead> Lines<R> {
    /// The next line that is not blank.
    fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Error> {
        let mut bytes = Vec::new();
        while bytes.trim_ascii().is_empty() {
            bytes.clear();
            self.line += 1;
            let read = (&mut self.file)
                .take(MAX_LINE)
                .read_until(b'\n', &mut bytes);
            match read.map_err(|e| Error::Io("read the export", e))? as u64 {
                0 => return Ok(None),
                MAX_LINE => return Err(self.refuse("it is longer than 8 MiB")),
                _ => {}
            }
        }
        // The parser's message may quote the file, so it is escaped for the terminal.
        let parsed = serde_json::from_slice(&bytes).map(Some);
        parsed.map_err(|e| self.refuse(&e.to_string().escape_debug().take(200).collect::<String>()))
    }

    fn refuse(&self, reason: &str) -> Error {
        let (line, reason) = (self.line, reason.to_owned());
        Error::Export { line, reason }
    }
}

fn write(out: &mut impl Write, line: &impl Serialize) -> Result<(), Error> {
    let written = serde_json::to_writer(&mut *out, line).map_err(io::Error::from);
    written
        .and_then(|()| out.write_all(b"\n"))
        .map_err(|e| Error::Io("write the export", e))
}
