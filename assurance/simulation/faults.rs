//! What happens to the key's flash and the site's database.

use pqsk_ctap::Snapshots;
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

    /// Makes a copy of the store, or goes back to it and tells the key so.
    pub fn copy_or_restore_the_key(&mut self) {
        if self.swap_stores(false) {
            self.key.config.restored = true;
            self.boot();
            self.count("key stores restored");
        }
    }

    /// Starts the software key in any mode: on its store, or on an older one or another copy. Under
    /// `memory` a start is all that resuming adds, as the key then keeps nothing else that signs.
    pub fn change_the_machine(&mut self) {
        let (is_second_copy, was_none) = (self.rng.random(), self.copied_under_none);
        let went_back = self.rng.random_bool(0.7) && self.swap_stores(is_second_copy);
        // All but what the owner vouches never to do.
        let modes = [Snapshots::Memory, Snapshots::Disk, Snapshots::None];
        let modes = &modes[..3 - usize::from(went_back && was_none)];
        self.key.config.snapshots = *modes.iter().choose(&mut self.rng).unwrap();
        self.boot();
        self.count(match (went_back, is_second_copy) {
            (false, _) => "changes of mode",
            (true, false) => "whole disks rolled back",
            (true, true) => "turns of two copies",
        });
    }

    /// Puts the copy in the store's place, and may keep the store as the copy. If there is none,
    /// makes one and returns `false`.
    fn swap_stores(&mut self, keep: bool) -> bool {
        let store = (self.key.flash.image(), self.accounts.len());
        self.copied_under_none = self.key.config.snapshots == Snapshots::None;
        let Some((image, accounts)) = self.key_copy.replace(store) else {
            return false;
        };
        self.key_copy.take_if(|_| !keep);
        for (index, account) in self.accounts.iter_mut().enumerate() {
            (account.was_damaged, account.may_warn) = (true, true);
            account.may_be_gone |= account.discoverable && index >= accounts;
        }
        self.key.flash = TestFlash::from_image(&image);
        true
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
