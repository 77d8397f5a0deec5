//! A board made of queues.

use alloc::collections::VecDeque;
use alloc::string::String;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use super::TestFlash;
use crate::{Action, Answer, Board, Fault, Packet, Prompt, SoftwareCrypto};

/// A board whose every input is a field.
#[non_exhaustive]
pub struct TestBoard {
    /// The time. Waiting for a packet that is not there moves it too.
    pub now_ms: u64,
    /// How far each look at the clock moves it, so that work can seem slow. At first 0.
    pub tick_ms: u64,
    /// What the user answers; `None` is nobody there. At first, approval.
    pub answer: Option<Answer>,
    /// How often the key looks for the answer to a prompt before it is there. At first 0.
    pub hesitation: usize,
    /// Makes [`Board::commit`] fail.
    pub fail_commits: bool,
    /// Packets for the key.
    pub incoming: VecDeque<Packet>,
    /// Packets from the key.
    pub outgoing: VecDeque<Packet>,
    /// The action and site of the latest prompt.
    pub last_prompt: Option<(Action, Option<String>)>,
    /// Whether a prompt is showing.
    pub is_asking: bool,
    looks: usize,
    rng: ChaCha8Rng,
}

impl TestBoard {
    /// A board whose random numbers follow from `seed`.
    pub fn new(seed: u64) -> Self {
        Self {
            now_ms: 0,
            tick_ms: 0,
            answer: Some(Answer::Approved),
            hesitation: 0,
            fail_commits: false,
            incoming: VecDeque::new(),
            outgoing: VecDeque::new(),
            last_prompt: None,
            is_asking: false,
            looks: 0,
            rng: ChaCha8Rng::seed_from_u64(seed),
        }
    }
}

impl Board for TestBoard {
    type Flash = TestFlash;
    type Crypto = SoftwareCrypto;

    fn random(&mut self, bytes: &mut [u8]) {
        self.rng.fill_bytes(bytes);
    }

    fn now_ms(&mut self) -> u64 {
        self.now_ms += self.tick_ms;
        self.now_ms
    }

    fn send(&mut self, packet: &Packet) -> Result<(), Fault> {
        self.outgoing.push_back(*packet);
        Ok(())
    }

    fn receive(&mut self, timeout_ms: u32) -> Result<Option<Packet>, Fault> {
        if self.incoming.is_empty() {
            self.now_ms += u64::from(timeout_ms);
        }
        Ok(self.incoming.pop_front())
    }

    fn ask(&mut self, prompt: &Prompt<'_>) {
        assert!(!self.is_asking, "asked again before dismissing");
        (self.is_asking, self.looks) = (true, 0);
        self.last_prompt = Some((prompt.action, prompt.site.map(String::from)));
    }

    fn answer(&mut self) -> Option<Answer> {
        self.looks += 1;
        self.answer.filter(|_| self.looks > self.hesitation)
    }

    fn dismiss(&mut self) {
        assert!(self.is_asking, "dismissed without asking");
        self.is_asking = false;
    }

    fn commit(&mut self) -> Result<(), Fault> {
        if self.fail_commits {
            Err(Fault::Flash)
        } else {
            Ok(())
        }
    }
}
