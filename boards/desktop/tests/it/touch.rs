//! Prompts, and the controls that answer them.

use std::thread;

use pqsk_client::{Error, Status};

use crate::rig::{Account, HASH, Rig, suite};

#[test]
fn a_refused_touch_writes_nothing() {
    let rig = Rig::new();
    let account = Account::register(&rig, suite("sdmss-128"));
    let before = rig.backup();
    assert_eq!(rig.control("next deny timeout")["commits"], 1);
    for status in [0x27, 0x2F] {
        assert!(matches!(account.ask(&rig, true), Err(Error::Refused(s)) if s == Status(status)));
    }
    assert_eq!(rig.backup(), before);

    account.ask(&rig, true).unwrap();
    let status = rig.control("status");
    assert_eq!(
        (&status["commits"], &status["prompts"]),
        (&2.into(), &4.into())
    );
    assert_eq!(status["last_prompt"], "Sign in to example.com");
}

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
fn a_held_prompt_ends_with_a_touch_or_with_the_cable() {
    let mut rig = Rig::new();
    let account = Account::register(&rig, suite("sdmss-128"));
    for (command, signs) in [("touch accept", true), ("unplug", false)] {
        rig.control("touch hold");
        thread::scope(|scope| {
            let asking = scope.spawn(|| account.ask(&rig, true));
            rig.until_waiting(true);
            rig.control(command);
            assert_eq!(asking.join().unwrap().is_ok(), signs);
        });
    }
    rig.key.take().unwrap().wait().unwrap();
    assert!(!rig.path("key.sock").exists());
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
