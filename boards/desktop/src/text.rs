//! Text that comes from people and from websites.

/// Makes a site's or user's name safe to show: control codes, line breaks, invisible characters and
/// changes of writing direction come out as escapes.
pub fn printable(text: &str) -> String {
    let (mut shown, mut start) = (String::new(), 0);
    for (at, c) in text.char_indices() {
        let is_harmless = match c {
            // An apostrophe, and the spaces that have a width.
            '\'' | '\u{a0}' | '\u{2000}'..='\u{2009}' | '\u{202f}' | '\u{205f}' | '\u{3000}' => {
                true
            }
            // Joiners are part of spelling in Persian, in Indic scripts and in emoji.
            '\u{200c}' | '\u{200d}' => text[start..at].ends_with(|before: char| !before.is_ascii()),
            _ => false,
        };
        if is_harmless {
            shown.extend(text[start..at].escape_debug().chain([c]));
            start = at + c.len_utf8();
        }
    }
    shown.extend(text[start..].escape_debug());
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_drive_a_terminal() {
        assert_eq!(
            printable("a\x1b[2J\r\n\u{202e}b"),
            r"a\u{1b}[2J\r\n\u{202e}b"
        );
        assert_eq!(printable("a\u{200d}b\u{200b}"), r"a\u{200d}b\u{200b}");
        for name in [
            "Zoe\u{308} O'Brien",
            "山田\u{3000}太郎",
            "علی\u{200c}رضا",
            "👩\u{200d}💻",
        ] {
            assert_eq!(printable(name), name);
        }
    }
}
