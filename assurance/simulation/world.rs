//! One key, its owner's accounts on one site, and the ceremonies between them.

use pq_sig::{HINT_LEN, Reason, Suite, Tier};
use pqsk_assurance::{Answer, SITE, create, get, now, request};
use pqsk_browser::Request;
use pqsk_ctap::testing::{Error as KeyError, TestFlash, TestKey};
use pqsk_ctap::{Config, Snapshots};
use pqsk_rp::store::Entry;
use pqsk_rp::{Challenge, CoreError, Error, Registrant, SignedIn};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};

use crate::Tally;
use crate::ledger::Ledger;
use crate::site::{Crash, Site};

pub const PIN: &str = "1234";
const STEPS: usize = 1500;
const MAX_ACCOUNTS: usize = 90;
const MAX_DISCOVERABLE: usize = 3;
const MAX_TABS: usize = 6;

/// The first byte of a backup signature that renews an epoch.
const RENEWAL: u8 = 0x84;
const KEY_STORE_FULL: KeyError = KeyError::Status(0x28);
const NO_CREDENTIALS: KeyError = KeyError::Status(0x2e);

pub struct World {
    pub rng: StdRng,
    pub key: TestKey,
    pub site: Site,
    pub accounts: Vec<Account>,
    /// An old image of the key's flash, and how many accounts there were then.
    pub key_copy: Option<(Vec<u8>, usize)>,
    /// Whether that image was made under `none`.
    pub copied_under_none: bool,
    pub database_copy: Vec<Entry>,
    /// Sign-ins that wait for a touch, and answers that wait to be sent.
    open: Vec<(usize, Challenge)>,
    answered: Vec<(usize, Answer)>,
    tally: Tally,
}

pub struct Account {
    pub name: String,
    pub base_id: Vec<u8>,
    pub suite: Suite,
    pub discoverable: bool,
    /// Whether the owner deleted the credential, or restored a store from before it.
    pub may_be_gone: bool,
    /// Whether a fault hit its position, so that a new epoch is no sign of eviction.
    pub was_damaged: bool,
    /// Whether either side has gone back since the two last agreed, which may look like a clone.
    pub may_warn: bool,
    ledger: Ledger,
}

impl World {
    pub fn run(seed: u64) -> Tally {
        let mut world = Self::new(seed);
        (0..STEPS).for_each(|_| world.step());
        (0..world.accounts.len()).for_each(|account| world.check_no_lockout(account));
        world.reset();
        world.count("worlds");
        world.tally
    }

    pub fn new(seed: u64) -> Self {
        pqsk_rp::make_this_thread_predictable(seed);
        let mut config = Config::default();
        config.glitch_checks = seed % 4 == 1;
        config.idle_compaction = seed % 4 == 1;
        config.snapshots = match seed % 7 {
            2 | 3 | 5 => Snapshots::Disk,
            _ => Snapshots::Impossible,
        };
        // The smallest flash evicts and compacts most; 20 pages are the firmware's.
        let mut key =
            TestKey::open(seed, TestFlash::new([8, 20, 10][seed as usize % 3]), config).unwrap();
        key.set_pin(PIN).unwrap();
        Self {
            rng: StdRng::seed_from_u64(seed),
            key,
            site: Site::new(seed % 5 == 2),
            accounts: Vec::new(),
            key_copy: None,
            copied_under_none: false,
            database_copy: Vec::new(),
            open: Vec::new(),
            answered: Vec::new(),
            tally: Tally::new(),
        }
    }

    pub fn step(&mut self) {
        if self.accounts.is_empty()
            || self.accounts.len() < MAX_ACCOUNTS && self.rng.random_bool(0.1)
        {
            return self.register();
        }
        if self.key.config.snapshots != Snapshots::Impossible && self.rng.random_bool(0.04) {
            return self.change_the_machine();
        }
        // A few accounts are in daily use, and the rest grow old.
        let pool = if self.rng.random_bool(0.7) {
            self.accounts.len().min(8)
        } else {
            self.accounts.len()
        };
        let account = self.rng.random_range(0..pool);
        match self.rng.random_range(0..1000) {
            0..200 => self.check_no_lockout(account),
            200..430 => self.open_tab(account),
            430..650 => self.touch_a_tab(),
            650..860 => self.send_an_answer(),
            860..890 => self.lose_responses(account),
            890..920 => self.sign_in_usernameless(),
            920..950 => self.replay_or_forge_a_hint(),
            950..965 => self.key.replug().unwrap(),
            965..985 => drop(self.on_battery(|key| key.rest())),
            985..990 => self.flip_a_bit(account),
            990..992 => self.copy_or_restore_the_key(),
            992..998 => self.copy_or_restore_the_database(),
            _ => self.delete(),
        }
    }

    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    /// Asks the key, whose power may fail, and enters what it releases.
    pub fn touch(&mut self, challenge: &Challenge) -> Vec<(usize, Answer)> {
        self.ask(&challenge.ceremony, &request(challenge))
    }

    pub fn start(&mut self, account: Option<usize>) -> Challenge {
        let name = account.map(|account| self.accounts[account].name.as_str());
        now(self.site.rp.start_login(name)).unwrap()
    }

    fn ask(&mut self, ceremony: &str, request: &Request) -> Vec<(usize, Answer)> {
        let ((answers, error), was_cut) = self.on_battery(|key| get(key, ceremony, request));
        let mut owners = request.allowed.iter().map(|id| self.owner(id).unwrap());
        let could_be_gone = owners.all(|account| self.accounts[account].may_be_gone);
        assert!(
            error.is_none() || was_cut || error == Some(NO_CREDENTIALS) && could_be_gone,
            "{error:?}"
        );
        self.release(answers)
    }

    fn register(&mut self) {
        let suites = [
            (Suite::Sdmss128, 60),
            (Suite::Sdmss128Hash, 20),
            (Suite::Sdmss128Compact, 4),
            (Suite::Sdmss128Pure, 12),
            (Suite::Sdmss192Pure, 2),
            (Suite::Sdmss256Pure, 2),
        ];
        // A pure suite needs `none` for life, and a software key here has it only at times.
        let is_board = self.key.config.snapshots == Snapshots::Impossible;
        let survives = |suite: Suite| is_board || suite.params().has_backup();
        let suite = suites
            .choose_weighted(&mut self.rng, |&(suite, weight)| {
                weight * u32::from(survives(suite))
            })
            .unwrap()
            .0;
        let by_envelope = suite == Suite::DEFAULT && self.rng.random_bool(0.3);
        let algorithm = if by_envelope { -7 } else { suite.algorithm() };
        let discoverable = self
            .accounts
            .iter()
            .filter(|account| account.discoverable && !account.may_be_gone)
            .count()
            < MAX_DISCOVERABLE
            && self.rng.random_bool(0.4);
        let token = discoverable.then(|| self.key.token(PIN, Some(SITE)).unwrap());

        let name = format!("user{}", self.accounts.len());
        let challenge = now(self.site.rp.start_registration(Registrant::named(&name))).unwrap();
        self.count("ceremonies");
        let (credential, response) = match self
            .on_battery(|key| create(key, &challenge, algorithm, token))
        {
            (Ok(made), _) => made,
            (Err(error), was_cut) => return assert!(was_cut || error == KEY_STORE_FULL, "{error}"),
        };
        let response = serde_json::from_value(response).unwrap();
        now(self
            .site
            .rp
            .finish_registration(&challenge.ceremony, &response))
        .unwrap();
        let ledger = Ledger::new(&credential.record.unwrap());
        ledger.audit(&self.site.record(&name));
        let base_id = credential.id;
        self.accounts.push(Account {
            name,
            base_id,
            suite,
            discoverable,
            may_be_gone: false,
            was_damaged: false,
            may_warn: false,
            ledger,
        });
    }

    /// With a backup, one honest ceremony verifies from any state, and the next is shallow. A
    /// stale record may need a renewal between them. It uses no leaf under `memory`, nor in version
    /// 1 under `disk`.
    fn check_no_lockout(&mut self, account: usize) {
        let Account {
            suite, may_be_gone, ..
        } = self.accounts[account];
        let must_work = suite.params().has_backup() && !may_be_gone;
        let snapshots = self.key.config.snapshots;
        let last = 1 + usize::from(snapshots != Snapshots::Impossible);
        let may_stay = snapshots == Snapshots::Disk && !suite.params().has_hash_backup();
        for attempt in 0..=last {
            let challenge = self.start(Some(account));
            let (answers, _) = get(&mut self.key, &challenge.ceremony, &request(&challenge));
            let tier = self
                .release(answers)
                .pop()
                .and_then(|(_, answer)| self.submit(account, &answer, None).ok()?.tier);
            assert!(
                !must_work || tier.is_some(),
                "a user of {suite} is locked out"
            );
            assert!(
                attempt < last || may_stay || tier == Some(Tier::Shallow),
                "the next sign-in is {tier:?}"
            );
            if must_work && attempt == 0 {
                self.count("lockout checks");
            }
            if snapshots == Snapshots::Memory {
                return assert!(matches!(tier, None | Some(Tier::Backup)), "a leaf signed");
            }
            self.accounts[account].may_warn &= tier != Some(Tier::Shallow);
            if matches!(tier, None | Some(Tier::Shallow)) {
                return;
            }
        }
    }

    fn open_tab(&mut self, account: usize) {
        let challenge = self.start(Some(account));
        keep(&mut self.rng, &mut self.open, (account, challenge));
    }

    fn touch_a_tab(&mut self) {
        if let Some((_, challenge)) = take(&mut self.rng, &mut self.open) {
            for answer in self.touch(&challenge) {
                keep(&mut self.rng, &mut self.answered, answer);
            }
        }
    }

    /// Sends a waiting answer: as it is, twice, altered, or to a server that dies.
    fn send_an_answer(&mut self) {
        let Some((account, mut answer)) = take(&mut self.rng, &mut self.answered) else {
            return;
        };
        let before = self.site.record(&self.accounts[account].name);
        match self.rng.random_range(0..10) {
            0 => {
                // Half of the changes are to the front, where the new keys are.
                let len = answer.assertion.signature.len().min(if self.rng.random() {
                    128
                } else {
                    usize::MAX
                });
                answer.assertion.signature[self.rng.random_range(0..len)] ^=
                    1 << self.rng.random_range(0..8);
                assert!(self.submit(account, &answer, None).is_err());
                assert_eq!(self.site.record(&self.accounts[account].name), before);
                self.count("altered signatures");
            }
            1 => {
                let crash = if self.rng.random() {
                    Crash::BeforeCommit
                } else {
                    Crash::AfterCommit
                };
                // A refusal commits nothing, and so meets no crash.
                assert!(self.submit(account, &answer, Some(crash)).is_err());
                self.count("server crashes");
                keep(&mut self.rng, &mut self.answered, (account, answer));
            }
            2 => {
                self.submit_and_retry(account, &answer);
                assert!(matches!(
                    self.submit(account, &answer, None),
                    Err(Error::Core(CoreError::UnknownCeremony))
                ));
                self.count("replayed submissions");
            }
            _ => drop(self.submit_and_retry(account, &answer)),
        }
    }

    fn lose_responses(&mut self, account: usize) {
        let most = if self.rng.random_bool(0.02) { 140 } else { 24 };
        for _ in 0..self.rng.random_range(1..most) {
            let challenge = self.start(Some(account));
            self.touch(&challenge);
        }
    }

    /// Every discoverable credential signs without a hint, and all but one are passed over.
    fn sign_in_usernameless(&mut self) {
        let challenge = self.start(None);
        if let Some((account, answer)) = self.touch(&challenge).into_iter().choose(&mut self.rng)
            && self.submit_and_retry(account, &answer)
        {
            self.count("accepted: usernameless");
        }
    }

    /// Someone who saw a tab's hint puts it to the key again, perhaps with a bit changed.
    fn replay_or_forge_a_hint(&mut self) {
        let Some((_, challenge)) = self.open.choose(&mut self.rng).cloned() else {
            return;
        };
        let mut request = request(&challenge);
        let id = &mut request.allowed[0];
        let at = id.len() - self.rng.random_range(1..=HINT_LEN);
        id[at] ^= self.rng.random_range(0..2);
        self.ask(&challenge.ceremony, &request);
    }

    fn submit_and_retry(&mut self, account: usize, answer: &Answer) -> bool {
        let retry = match self.submit(account, answer, None) {
            Err(Error::Retry(retry)) => retry,
            result => return result.is_ok(),
        };
        let Some((_, answer)) = self.touch(&retry).pop() else {
            return false;
        };
        let is_accepted = self.submit(account, &answer, None).is_ok();
        assert!(
            is_accepted || !self.accounts[account].suite.params().has_backup(),
            "the second touch failed"
        );
        if is_accepted {
            self.count("accepted: after a retry");
        }
        is_accepted
    }

    /// Finishes a sign-in, and checks what became of the record.
    fn submit(
        &mut self,
        account: usize,
        answer: &Answer,
        crash: Option<Crash>,
    ) -> Result<SignedIn, Error> {
        let Account {
            name,
            ledger,
            was_damaged,
            may_warn,
            discoverable,
            suite,
            ..
        } = &self.accounts[account];
        let before = self.site.record(name).position();
        let response = serde_json::from_value(answer.assertion.to_json()).unwrap();
        let finish = |rp: &pqsk_rp::RelyingParty| now(rp.finish_login(&answer.ceremony, &response));
        let result = match crash {
            Some(crash) => self.site.crash_during(crash, finish),
            None => finish(&self.site.rp),
        };
        let record = self.site.record(name);
        ledger.audit(&record);
        let after = record.position();
        let moved_back = after.epoch == before.epoch
            && (after.shallow < before.shallow || after.deep < before.deep);
        assert!(!moved_back, "the record moved back");

        if let Ok(signed_in) = &result {
            // A discoverable credential's record is never evicted.
            let must_not_warn = suite.params().has_hash_backup() && *discoverable && !may_warn;
            assert!(
                !(must_not_warn && signed_in.clone_warning),
                "a false warning of a clone"
            );
            let is_renewal = answer.assertion.signature[0] == RENEWAL;
            let is_board = self.key.config.snapshots == Snapshots::Impossible;
            if signed_in.new_epoch == Some(Reason::StateLost)
                && !is_renewal
                && !was_damaged
                && is_board
            {
                self.count("evictions");
            }
            self.count(match (signed_in.new_epoch, signed_in.tier.unwrap()) {
                (Some(_), _) if is_renewal => "accepted: a renewal",
                (Some(_), _) => "accepted: a new epoch",
                (None, Tier::Shallow) => "accepted: shallow",
                (None, Tier::Deep) => "accepted: deep",
                (None, Tier::Backup) => "accepted: backup",
            });
        }
        result
    }

    /// Enters one ceremony's answers in their ledgers. A credential whose registration was cut off
    /// has no account, so nobody trusts its leaves.
    fn release(&mut self, answers: Vec<Answer>) -> Vec<(usize, Answer)> {
        self.count("ceremonies");
        let owned: Vec<_> = answers
            .into_iter()
            .filter_map(|answer| Some((self.owner(&answer.assertion.id)?, answer)))
            .collect();
        for (account, answer) in &owned {
            if self.accounts[*account]
                .ledger
                .release(&answer.assertion.signature)
            {
                assert_ne!(
                    self.key.config.snapshots,
                    Snapshots::Memory,
                    "a leaf signed"
                );
                self.count("leaves in the ledger");
            }
        }
        owned
    }

    fn owner(&self, id: &[u8]) -> Option<usize> {
        self.accounts
            .iter()
            .position(|account| id.starts_with(&account.base_id))
    }
}

/// Adds `item`. If there are too many, a random one is abandoned.
fn keep<T>(rng: &mut StdRng, items: &mut Vec<T>, item: T) {
    items.push(item);
    if items.len() > MAX_TABS {
        take(rng, items);
    }
}

fn take<T>(rng: &mut StdRng, items: &mut Vec<T>) -> Option<T> {
    (0..items.len())
        .choose(rng)
        .map(|index| items.swap_remove(index))
}
