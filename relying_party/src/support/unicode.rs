//! Unicode as it stood when the stored format was fixed.
//!
//! Accounts are stored under a folded form of their names, so the folding must never change. The
//! tables of Rust and of ICU grow with each version of Unicode, which promises only to leave alone
//! what it has already said. So they are asked only about the characters that they knew then, and
//! any other character stands for itself for good.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use icu_normalizer::ComposingNormalizerBorrowed as Normalizer;

/// The three paragraphs of `unicode.txt`, each a list of code points and ranges in hex.
struct Tables {
    /// The characters of Unicode 18.
    assigned: Set,
    /// Those that Unicode 17 maps to another case.
    cased: Set,
    /// Unicode 18's `Default_Ignorable_Code_Point`.
    invisible: Set,
}

struct Set(Vec<RangeInclusive<u32>>);

static TABLES: LazyLock<Tables> = LazyLock::new(|| {
    let text = include_str!("unicode.txt").replace('\r', "");
    let mut sets = text.split("\n\n").map(Set::parse);
    let mut next = || sets.next().expect("the file has three paragraphs");
    Tables {
        assigned: next(),
        cased: next(),
        invisible: next(),
    }
});

/// Normalisation form C.
pub(crate) fn compose(text: &str) -> String {
    if text.is_ascii() {
        return text.to_owned();
    }
    normalize(Normalizer::new_nfc(), text)
}

/// The same for all texts that differ only in case, width, Unicode form or invisible characters.
pub(crate) fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let visible = text.replace(|c| TABLES.invisible.contains(c), "");
    let text = normalize(Normalizer::new_nfkc(), &visible);
    // Down, up and down again joins the letters with two lower cases (ß and ss, ς and σ).
    let text = change_case(&text, char::to_lowercase);
    let text = change_case(&text, char::to_uppercase);
    let text = change_case(&text, char::to_lowercase);
    normalize(Normalizer::new_nfkc(), &text)
}

fn normalize(form: Normalizer<'_>, text: &str) -> String {
    let is_new = |c| !TABLES.assigned.contains(c);
    let runs = text.split_inclusive(is_new).map(|run| {
        let known = run.trim_end_matches(is_new);
        form.normalize(known).into_owned() + &run[known.len()..]
    });
    runs.collect()
}

fn change_case<I: Iterator<Item = char>>(text: &str, map: fn(char) -> I) -> String {
    let mut changed = String::with_capacity(text.len());
    for c in text.chars() {
        match TABLES.cased.contains(c) {
            true => changed.extend(map(c)),
            false => changed.push(c),
        }
    }
    changed
}

impl Set {
    fn parse(text: &str) -> Self {
        let number = |hex| u32::from_str_radix(hex, 16).expect("the file holds only hex");
        let ranges = text.split_whitespace().map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            number(first)..=number(last)
        });
        Self(ranges.collect())
    }

    fn contains(&self, c: char) -> bool {
        let c = u32::from(c);
        let index = self.0.partition_point(|range| *range.end() < c);
        self.0.get(index).is_some_and(|range| range.contains(&c))
    }
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    /// The digest is that of the first release's folding. If a new toolchain or ICU changes it,
    /// stored accounts would be lost: mend the code, and never the digest.
    #[test]
    fn every_character_folds_as_it_did_in_the_first_release() {
        // Planes 4 to 13, 15 and 16 are empty or private.
        let characters = ('\0'..'\u{40000}').chain('\u{e0000}'..'\u{e1000}');
        let digest = Sha256::digest(fold(&characters.collect::<String>()));
        assert_eq!(
            hex::encode(digest),
            "ba7dfa0f667702666e00ba6424a0de8b94431d6accb406116cde8c7c105542de"
        );
    }

    #[test]
    fn ascii_folds_alone_as_it_does_among_other_characters() {
        let ascii = String::from_iter('\0'..='\x7f');
        assert_eq!(fold(&ascii) + "é", fold(&format!("{ascii}É")));
    }

    #[test]
    fn a_character_that_is_new_to_a_table_is_left_alone() {
        let shout = |_| "X".chars();
        assert_eq!(change_case("a1\u{378}", shout), "X1\u{378}");
        assert_eq!(fold("E\u{301}\u{378}\u{301}Ａ"), "é\u{378}\u{301}a");
    }
}
