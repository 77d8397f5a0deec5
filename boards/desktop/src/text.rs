//! Text that comes from people and from websites.

/// Makes a site's or user's name safe to show: control codes, line breaks and changes of writing
/// direction come out as escapes.
pub fn printable(text: &str) -> String {
    text.escape_debug().to_string().replace("\\'", "'")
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
        assert_eq!(
            printable("Zoe\u{308} O'Brien 山田"),
            "Zoe\u{308} O'Brien 山田"
        );
    }
}
