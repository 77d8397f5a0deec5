//! Text that comes from people and from websites.

use crate::Irreplaceable;

/// Makes a site's or user's name safe to show: control codes, line breaks and changes of writing
/// direction come out as escapes.
pub fn printable(text: &str) -> String {
    text.escape_debug().to_string().replace("\\'", "'")
}

/// One indented line for each credential.
pub(crate) fn list(credentials: &[Irreplaceable]) -> String {
    let lines: Vec<_> = credentials.iter().map(|one| format!("  {one}")).collect();
    lines.join("\n")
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
