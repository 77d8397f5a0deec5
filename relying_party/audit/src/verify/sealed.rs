//! The entries of all seals, sorted on disk, so that one pass can lay them beside the events.
//!
//! An event may be sealed at any time after it happened, so the seals' order is not the events'.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use itertools::Itertools;

use crate::seal::{Entry, EventId, take};

/// How many entries are sorted in memory at a time: 4 MB, and a file for each such run.
const RUN: usize = if cfg!(test) { 4 } else { 1 << 16 };
/// How many runs are open at most. When there are more, they are merged into one.
const MAX_RUNS: usize = if cfg!(test) { 3 } else { 128 };

/// An entry, with the number and the date of its seal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sealed {
    pub(super) entry: Entry,
    pub(super) seal: u64,
    pub(super) seconds: u64,
}

pub(super) type Sorted = Box<dyn Iterator<Item = io::Result<Sealed>>>;

#[derive(Default)]
pub(super) struct Sorter {
    unsorted: Vec<Sealed>,
    runs: Vec<Sorted>,
}

impl Sorter {
    pub(super) fn push(&mut self, sealed: Sealed) -> io::Result<()> {
        self.unsorted.push(sealed);
        if self.unsorted.len() == RUN {
            let run = match self.runs.len() {
                MAX_RUNS => self.finish(),
                _ => self.sort(),
            };
            self.runs.push(spill(run)?);
        }
        Ok(())
    }

    /// Takes all entries, by ID.
    pub(super) fn finish(&mut self) -> Sorted {
        let (last, runs) = (self.sort(), std::mem::take(&mut self.runs));
        Box::new(
            runs.into_iter()
                .chain([last])
                .kmerge_by(|a, b| a.as_ref().ok() < b.as_ref().ok()),
        )
    }

    fn sort(&mut self) -> Sorted {
        self.unsorted.sort_unstable();
        Box::new(std::mem::take(&mut self.unsorted).into_iter().map(Ok))
    }
}

/// The same entries, from a temporary file.
fn spill(run: Sorted) -> io::Result<Sorted> {
    let (mut file, mut count) = (BufWriter::new(tempfile::tempfile()?), 0u64);
    for sealed in run {
        let Sealed {
            entry,
            seal,
            seconds,
        } = sealed?;
        for field in [
            &entry.id.0[..],
            &entry.digest,
            &seal.to_be_bytes(),
            &seconds.to_be_bytes(),
        ] {
            file.write_all(field)?;
        }
        count += 1;
    }
    let mut file = file.into_inner()?;
    file.rewind()?;
    let mut file = BufReader::new(file);
    Ok(Box::new((0..count).map(move |_| read(&mut file))))
}

fn read(file: &mut BufReader<File>) -> io::Result<Sealed> {
    let mut bytes = [0; 12 + 32 + 8 + 8];
    file.read_exact(&mut bytes)?;
    let rest = &mut &bytes[..];
    let mut parse = || {
        let (id, digest) = (EventId(take(rest)?), take(rest)?);
        Some(Sealed {
            entry: Entry { id, digest },
            seal: u64::from_be_bytes(take(rest)?),
            seconds: u64::from_be_bytes(take(rest)?),
        })
    };
    Ok(parse().expect("the fields add up to the length"))
}
