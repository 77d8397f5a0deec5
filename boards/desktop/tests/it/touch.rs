//! Prompts, and the controls that answer them.

use crate::rig::{HASH, Rig};

#[test]
fn a_prompt_shows_hostile_names_as_text() {
    let rig = Rig::new();
    let user = format!("\"\x1b[1A\n{}", "x".repeat(100));
    rig.client()
        .make_credential(&HASH, "evil.test\r", b"id", &user, &[-7])
        .unwrap();
    let status = rig.control("status");
    let prompt = status["last_prompt"].as_str().unwrap();
    assert!(
        prompt.starts_with(r#"Register with evil.test\r as "\"\u{1b}[1A\nxx"#),
        "{prompt}"
    );
    assert!(!prompt.contains(&"x".repeat(64)));
    assert!(prompt.ends_with(" (not post-quantum)"));
}

#[test]
fn bad_commands_are_refused() {
    let rig = Rig::new();
    for line in [
        "",
        "press",
        "touch",
        "touch twice",
        "next accept no",
        "cut 7",
        &"x".repeat(5000),
    ] {
        assert!(rig.control(line)["error"].is_string(), "{line}");
    }
    assert_eq!(rig.control("  status\r")["prompts"], 0);
}
