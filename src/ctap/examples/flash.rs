//! Measures how many credentials fit in 80 KiB of flash, and how many sign-ins the flash lasts.

use pq_sig::Suite;
use pqsk_ctap::testing::{Credential, Error, Registration, TestKey, field};

const PAGES: u64 = 20;
const ERASES_PER_PAGE: u64 = 10_000;
const KEY_STORE_FULL: Error = Error::Status(0x28);

fn main() -> Result<(), Error> {
    println!("Pinned credentials that fit:");
    for &suite in Suite::ALL {
        let discoverable = fill(&mut TestKey::new(1), suite, true, usize::MAX)?.len();
        print!("  {suite}: {discoverable} discoverable");
        if !suite.params().has_backup() {
            print!(
                ", or {} not",
                fill(&mut TestKey::new(1), suite, false, usize::MAX)?.len()
            );
        }
        println!();
    }

    println!("Shallow sdmss-128 sign-ins that the flash lasts:");
    for (discoverable, others) in [(0, 1), (25, 25), (0, 200), (usize::MAX, 200)] {
        let mut key = TestKey::new(1);
        let pinned = fill(&mut key, Suite::DEFAULT, true, discoverable)?.len();
        let mut credentials = fill(&mut key, Suite::DEFAULT, false, others)?;
        let kept = field(&key.vendor(None, 1, &[])?, 4).and_then(|n| n.extract_unsigned());
        // The first round of the pages erases nothing that compaction has already moved.
        let credential = &mut credentials[others - 1];
        sign_ins_per_round(&mut key, credential)?;
        let life = sign_ins_per_round(&mut key, credential)? * ERASES_PER_PAGE;
        println!(
            "  {pinned} discoverable and {others} not ({} kept): {life}",
            kept.unwrap_or(0)
        );
    }
    Ok(())
}

/// Registers up to `count` credentials, each for a site of 16 bytes and a user handle of 16.
fn fill(
    key: &mut TestKey,
    suite: Suite,
    discoverable: bool,
    count: usize,
) -> Result<Vec<Credential>, Error> {
    let mut credentials = Vec::new();
    for i in 0..count {
        let mut request = Registration::of(suite);
        (request.site, request.user) = (format!("{i:04}.example.com"), vec![0; 16]);
        request.discoverable = discoverable;
        match key.register(&request) {
            Err(KEY_STORE_FULL) => break,
            credential => credentials.push(credential?),
        }
    }
    Ok(credentials)
}

/// The sign-ins that it takes to erase every page once.
fn sign_ins_per_round(key: &mut TestKey, credential: &mut Credential) -> Result<u64, Error> {
    let (end, mut sign_ins) = (key.flash.erases() + PAGES, 0);
    while key.flash.erases() < end {
        key.sign_in(credential)?;
        sign_ins += 1;
    }
    Ok(sign_ins)
}
