//! `pqsk demo`: a throwaway key and server, and the story of a credential whose responses get lost.

mod stage;
mod user;

use std::fmt::Display;
use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pq_sig::{Position, Record, Suite, Tier, Verified};

use self::stage::Stage;
use self::user::{Answer, Signed, User};

const SUITE: Suite = Suite::DEFAULT;

pub(crate) fn run() -> Result<()> {
    let stage = Stage::start()?;
    let (shallow, deep) = (
        SUITE.params().shallow_leaves(),
        SUITE.params().deep_leaves(),
    );
    say(format_args!(
        "A software key (CTAPHID) and a server (HTTP) share an {SUITE} credential.\n\
         Its windows hold {shallow} shallow and {deep} deep leaves; a position counts those spent."
    ))?;
    row("", "tier", "bytes", "ms", "key", "server", "")?;
    let mut story = Story::register(User::new(&stage)?)?;
    story.sign_in(Tier::Shallow, "")?;
    story.sign_in(Tier::Shallow, "")?;

    say("\nResponses get lost, and the server catches up each time")?;
    story.lose(shallow - 2, Tier::Shallow, "")?;
    story.sign_in(Tier::Shallow, "inside the window")?;
    story.lose(shallow, Tier::Shallow, "window used up")?;
    story.sign_in(Tier::Deep, "a new window")?;
    story.lose(shallow, Tier::Shallow, "window used up")?;
    story.lose(deep, Tier::Deep, "tree used up")?;
    story.sign_in(Tier::Backup, "ES256 + ML-DSA-44")?;
    story.sign_in(Tier::Shallow, "back to normal")?;

    say("\nForgeries are refused, and move nothing on the server")?;
    story.alter()?;
    story.replay()?;
    story.sign_in(Tier::Shallow, "still in step")?;
    say(format_args!(
        "\nEvery step verified. The key spent {} leaves, each once.",
        story.leaves.len()
    ))
}

/// Plays the steps, and fails at the first that does not go as the protocol says.
struct Story {
    user: User,
    /// What the server should hold, worked out from the messages alone.
    record: Record,
    /// Where the key's newest signature says that it is.
    key: Position,
    leaves: Vec<(Tier, u32)>,
    last_accepted: Option<Signed>,
}

impl Story {
    fn register(mut user: User) -> Result<Self> {
        let began = Instant::now();
        let record = user.register(SUITE).context("the registration failed")?;
        let (elapsed, bytes) = (began.elapsed(), record.to_bytes().len());
        let mut story = Self {
            user,
            key: record.position(),
            record,
            leaves: Vec::new(),
            last_accepted: None,
        };
        story.report("register", "-", bytes, elapsed, "public key")?;
        Ok(story)
    }

    fn sign_in(&mut self, tier: Tier, note: &str) -> Result<()> {
        let began = Instant::now();
        let signed = self.user.sign()?;
        let answer = self.user.submit(&signed)?.accepted()?;
        let elapsed = began.elapsed();
        ensure!(
            answer["tier"] == tier.name(),
            "expected a {} sign-in, but the server said {answer}",
            tier.name()
        );
        self.record = self.observe(&signed, tier)?.record;
        self.report(
            "sign in",
            tier.name(),
            signed.assertion.signature.len(),
            elapsed,
            note,
        )?;
        self.last_accepted = Some(signed);
        Ok(())
    }

    /// Reports the last of `count` responses that never reach the server.
    fn lose(&mut self, count: u32, tier: Tier, note: &str) -> Result<()> {
        let (mut bytes, mut elapsed) = (0, Duration::ZERO);
        for _ in 0..count {
            let began = Instant::now();
            let signed = self.user.sign()?;
            (bytes, elapsed) = (signed.assertion.signature.len(), began.elapsed());
            self.observe(&signed, tier)?;
        }
        self.report(&format!("lose {count}"), tier.name(), bytes, elapsed, note)
    }

    fn alter(&mut self) -> Result<()> {
        let began = Instant::now();
        let mut signed = self.user.sign()?;
        self.observe(&signed, Tier::Shallow)?;
        let middle = signed.assertion.signature.len() / 2;
        signed.assertion.signature[middle] ^= 1;
        let answer = self.user.submit(&signed)?;
        self.refused("flip one bit", &signed, answer, "retry", began.elapsed())
    }

    fn replay(&mut self) -> Result<()> {
        let signed = self
            .last_accepted
            .take()
            .context("there is nothing to replay")?;
        let began = Instant::now();
        let answer = self.user.submit(&signed)?;
        self.refused(
            "replay",
            &signed,
            answer,
            "unknown_ceremony",
            began.elapsed(),
        )
    }

    fn refused(
        &mut self,
        step: &str,
        signed: &Signed,
        answer: Answer,
        code: &str,
        elapsed: Duration,
    ) -> Result<()> {
        let Answer { status, body } = answer;
        ensure!(
            status >= 400 && body["error"] == code,
            "{step}: expected `{code}`, but the server said {status} {body}"
        );
        self.report(
            step,
            Tier::Shallow.name(),
            signed.assertion.signature.len(),
            elapsed,
            &format!("refused ({status})"),
        )
    }

    /// Verifies a signature on the side, which tells where the key is even if the server never sees it.
    fn observe(&mut self, signed: &Signed, tier: Tier) -> Result<Verified> {
        let verified = self
            .record
            .verify(&signed.assertion.message(), &signed.assertion.signature)?;
        ensure!(
            verified.tier == tier,
            "expected a {} signature, but got a {} one",
            tier.name(),
            verified.tier.name()
        );
        if let Some(leaf) = verified.leaf {
            ensure!(
                !self.leaves.contains(&(tier, leaf)),
                "{} leaf {leaf} signed twice",
                tier.name()
            );
            self.leaves.push((tier, leaf));
        }
        self.key = verified.record.position();
        Ok(verified)
    }

    fn report(
        &mut self,
        step: &str,
        tier: &str,
        bytes: usize,
        elapsed: Duration,
        note: &str,
    ) -> Result<()> {
        let spell = |position: Position| format!("{}/{}", position.shallow, position.deep);
        let (shallow, deep) = self.user.server_position()?;
        let (server, expected) = (format!("{shallow}/{deep}"), spell(self.record.position()));
        ensure!(
            server == expected,
            "{step}: the server is at {server}, but should be at {expected}"
        );
        let millis = format!("{:.1}", elapsed.as_secs_f64() * 1e3);
        row(
            step,
            tier,
            &bytes.to_string(),
            &millis,
            &spell(self.key),
            &server,
            note,
        )
    }
}

fn row(
    step: &str,
    tier: &str,
    bytes: &str,
    millis: &str,
    key: &str,
    server: &str,
    note: &str,
) -> Result<()> {
    say(format!("  {step:14}{tier:8}{bytes:>6}{millis:>8}{key:>8}{server:>8}   {note}").trim_end())
}

fn say(line: impl Display) -> Result<()> {
    Ok(writeln!(stdout(), "{line}")?)
}
