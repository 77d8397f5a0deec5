//! What happens to the key's flash and the site's database.

use pqsk_ctap::testing::sk_cbor::cbor_map;
use pqsk_ctap::testing::{TestFlash, TestKey, descriptor};
use rand::RngExt;
use rand::seq::IteratorRandom;

use crate::world::{PIN, World};

impl World {
    /// Runs `work`, now and then with the power failing. Also says whether it did.
    pub fn on_battery<T>(&mut self, work: impl FnOnce(&mut TestKey) -> T) -> (T, bool) {
        self.with_cuts(0.08, work)
    }

    /// Damages the position that the site last saw for `account`, or the cache behind it.
    pub fn flip_a_bit(&mut self, account: usize) {
        let epoch = self
            .site
            .record(&self.accounts[account].name)
            .position()
            .epoch;
        let mut image = self.key.flash.image();
        // The epoch starts the position and each cache. What follows is the same value's, unless
        // the next page's header comes between.
        let places = (0..image.len() - 40)
            .filter(|&at| image[at..].starts_with(&epoch.0) && at % 4096 < 4096 - 40);
        let Some(at) = places.choose(&mut self.rng) else {
            return;
        };
        image[at + self.rng.random_range(0..40)] ^= 1 << self.rng.random_range(0..8);
        self.accounts[account].was_damaged = true;
        self.accounts[account].may_warn = true;
        self.key.flash = TestFlash::from_image(&image);
        self.key.replug().unwrap();
        self.count("bits flipped");
    }

    /// The software key's anchor makes a restore `is_noticed`, unless the whole disk goes back.
    pub fn copy_or_restore_the_key(&mut self, is_noticed: bool) {
        let Some((image, accounts)) = self.key_copy.take() else {
            self.key_copy = Some((self.key.flash.image(), self.accounts.len()));
            return;
        };
        for (index, account) in self.accounts.iter_mut().enumerate() {
            (account.was_damaged, account.may_warn) = (true, true);
            account.may_be_gone |= account.discoverable && index >= accounts;
        }
        self.key.flash = TestFlash::from_image(&image);
        self.key.config.restored = is_noticed;
        self.boot();
        self.count(if is_noticed {
            "key stores restored"
        } else {
            "whole disks rolled back"
        });
    }

    pub fn copy_or_restore_the_database(&mut self) {
        if self.database_copy.is_empty() {
            self.database_copy = self
                .accounts
                .iter()
                .map(|account| self.site.account(&account.name))
                .collect();
        } else {
            self.database_copy
                .drain(..)
                .for_each(|entry| self.site.restore(entry));
            self.accounts
                .iter_mut()
                .for_each(|account| account.may_warn = true);
            self.count("databases restored");
        }
    }

    /// Deletes a discoverable credential.
    pub fn delete(&mut self) {
        let live = self
            .accounts
            .iter_mut()
            .filter(|account| account.discoverable && !account.may_be_gone);
        let Some(account) = live.choose(&mut self.rng) else {
            return;
        };
        account.may_be_gone = true;
        let which = cbor_map! { 2 => descriptor(&account.base_id) };
        let token = self.key.token(PIN, None).unwrap();
        let (result, was_cut) = self.with_cuts(0.5, |key| key.manage(&token, 0x06, Some(which)));
        assert!(result.is_ok() || was_cut, "{result:?}");
        self.count("deletions");
    }

    /// Resets the key, perhaps in part. Whatever still signs must use fresh leaves.
    pub fn reset(&mut self) {
        self.key.replug().unwrap();
        let (result, was_cut) = self.with_cuts(0.7, |key| key.call(0x07, None));
        assert!(result.is_ok() || was_cut, "{result:?}");
        self.count("resets");
        for account in 0..self.accounts.len() {
            self.accounts[account].may_be_gone = true;
            let challenge = self.start(Some(account));
            let answers = self.touch(&challenge);
            assert!(
                answers.is_empty() || was_cut,
                "a credential outlived a reset"
            );
        }
    }

    fn with_cuts<T>(&mut self, chance: f64, work: impl FnOnce(&mut TestKey) -> T) -> (T, bool) {
        self.arm(chance);
        let result = work(&mut self.key);
        let was_cut = self.key.flash.restore_power();
        if was_cut {
            self.count("power cuts");
            self.boot();
        }
        (result, was_cut)
    }

    /// Plugs the key in until it starts. The power may fail during its recovery too.
    fn boot(&mut self) {
        loop {
            self.arm(0.3);
            let result = self.key.replug();
            if !self.key.flash.restore_power() {
                return result.unwrap();
            }
            self.count("power cuts");
        }
    }

    /// A sign-in takes a few flash operations, and a compaction some dozens.
    fn arm(&mut self, chance: f64) {
        if self.rng.random_bool(chance) {
            let most = if self.rng.random_bool(0.8) { 6 } else { 60 };
            self.key
                .flash
                .cut_power_after(self.rng.random_range(0..most), self.rng.random());
        }
    }
}
