//! The controls of a key that was started for testing: a scripted button, a power switch and flags.
//!
//! `docs/software-key.md` lists the commands.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard};

use pqsk_durable::{Disk, RealDisk};
use serde_json::json;

use crate::bus::Line;
use crate::touch::{Button, Reply};

const MAX_LINE_LEN: usize = 4096;
/// A commit is three writes, each followed by a sync. A write may come in several pieces.
const COMMIT_STEPS: u64 = 4;
/// A cut from step `COMMIT_STEPS` to this one loses only the response.
const LAST_STEP: u64 = 6;
const SECTOR_LEN: usize = 512;

#[derive(Clone)]
pub(crate) struct Control {
    script: Arc<Mutex<Script>>,
    line: Line,
}

/// `None` holds the prompt open.
type Scripted = Option<Reply>;

#[derive(Default)]
struct Script {
    standing: Scripted,
    next: VecDeque<Scripted>,
    /// The answer to the prompt that is open.
    open: Option<Scripted>,
    prompts: u64,
    last_prompt: Option<String>,
    /// Writes and syncs so far.
    steps: u64,
    cut_at: Option<u64>,
    /// The bits of the authenticator data's flags to turn on, and to turn off.
    forced: (u8, u8),
}

impl Control {
    pub(crate) fn new(line: Line) -> Self {
        let script = Script {
            standing: Some(Reply::Accept),
            ..Script::default()
        };
        Self {
            script: Arc::new(Mutex::new(script)),
            line,
        }
    }

    /// Leaves what the key wrote while starting out of the count.
    pub(crate) fn start_counting(&self) {
        self.script().steps = 0;
    }

    pub(crate) fn serve(&self, mut stream: &UnixStream) {
        let mut reader = BufReader::new(stream);
        loop {
            let mut line = Vec::new();
            let read = (&mut reader)
                .take(MAX_LINE_LEN as u64 + 1)
                .read_until(b'\n', &mut line);
            if !matches!(read, Ok(1..)) {
                return;
            }
            let too_long = line.len() > MAX_LINE_LEN;
            let line = String::from_utf8_lossy(&line);
            let words: Vec<_> = line.split_whitespace().collect();
            let result = match too_long {
                true => Err(format!("a line has at most {MAX_LINE_LEN} bytes")),
                false => self.script().obey(&words),
            };
            let answer = result.unwrap_or_else(|error| json!({ "error": error }));
            let sent = stream.write_all(format!("{answer}\n").as_bytes());
            match words[..] {
                ["unplug"] if !too_long => self.line.unplug(),
                _ => self.line.wake(),
            }
            if too_long || sent.is_err() {
                return;
            }
        }
    }

    fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().expect("no holder panics")
    }
}

impl Script {
    fn obey(&mut self, words: &[&str]) -> Result<serde_json::Value, String> {
        match words {
            ["status" | "unplug"] => {}
            ["touch", answer] => {
                self.standing = scripted(answer)?;
                self.open = self.open.map(|_| self.standing);
            }
            ["next", answers @ ..] => {
                self.next = answers
                    .iter()
                    .map(|word| scripted(word))
                    .collect::<Result<_, _>>()?;
            }
            ["cut", step] => {
                let step = step.parse().ok().filter(|&step: &u64| step <= LAST_STEP);
                let step = step.ok_or(format!("the step must be from 0 to {LAST_STEP}"))?;
                self.cut_at =
                    Some(self.steps.next_multiple_of(COMMIT_STEPS) + step.min(COMMIT_STEPS));
            }
            ["flags", changes @ ..] => self.forced = forced(changes)?,
            _ => {
                return Err(
                    "expected status, touch ANSWER, next ANSWER..., flags CHANGE..., \
                     cut STEP or unplug"
                        .into(),
                );
            }
        }
        Ok(json!({
            "commits": self.steps / COMMIT_STEPS,
            "prompts": self.prompts,
            "waiting": self.open == Some(None),
            "last_prompt": self.last_prompt,
        }))
    }

    fn check_power(&self) -> io::Result<()> {
        match self.cut_at {
            Some(step) if step <= self.steps => Err(io::Error::other("a test cut the power")),
            _ => Ok(()),
        }
    }
}

fn scripted(word: &str) -> Result<Scripted, String> {
    match word {
        "accept" => Ok(Some(Reply::Accept)),
        "deny" => Ok(Some(Reply::Deny)),
        "timeout" => Ok(Some(Reply::Timeout)),
        "hold" => Ok(None),
        _ => Err(format!(
            "expected accept, deny, timeout or hold, and got {word:?}"
        )),
    }
}

fn forced(changes: &[&str]) -> Result<(u8, u8), String> {
    changes.iter().try_fold((0, 0), |(on, off), change| {
        let bit = |name| match name {
            "up" => Some(0x01),
            "uv" => Some(0x04),
            "be" => Some(0x08),
            "bs" => Some(0x10),
            _ => None,
        };
        match change
            .split_at_checked(1)
            .map(|(sign, name)| (sign, bit(name)))
        {
            Some(("+", Some(bit))) => Ok((on | bit, off)),
            Some(("-", Some(bit))) => Ok((on, off | bit)),
            _ => Err(format!(
                "expected + or - and then up, uv, be or bs, and got {change:?}"
            )),
        }
    })
}

impl Button for Control {
    fn ask(&mut self, question: &str) {
        let mut script = self.script();
        script.open = Some(script.next.pop_front().unwrap_or(script.standing));
        script.prompts += 1;
        script.last_prompt = Some(question.to_owned());
    }

    fn reply(&mut self) -> Option<Reply> {
        self.script().open.flatten()
    }

    fn dismiss(&mut self) {
        self.script().open = None;
    }

    fn flags(&mut self, honest: u8) -> u8 {
        let (on, off) = self.script().forced;
        (honest | on) & !off
    }
}

impl Disk for Control {
    fn write(&mut self, file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut script = self.script();
        let is_a_later_piece = !script.steps.is_multiple_of(2);
        if is_a_later_piece {
            return RealDisk.write(file, offset, bytes);
        }
        if let Err(cut) = script.check_power() {
            if bytes.len() > SECTOR_LEN {
                RealDisk.write(file, offset, &bytes[..SECTOR_LEN])?;
            }
            return Err(cut);
        }
        script.steps += 1;
        RealDisk.write(file, offset, bytes)
    }

    fn sync(&mut self, file: &File) -> io::Result<()> {
        let mut script = self.script();
        script.check_power()?;
        RealDisk.sync(file)?;
        script.steps += 1;
        // The last step has no write after it to be cut.
        if script.steps.is_multiple_of(COMMIT_STEPS) {
            script.check_power()
        } else {
            Ok(())
        }
    }
}
