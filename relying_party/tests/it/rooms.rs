//! The modules of `src` depend one way, in the order in which `lib.rs` declares them.

use std::fs;
use std::path::Path;

const LIB: &str = include_str!("../../src/lib.rs");

fn words(text: &str) -> impl Iterator<Item = &str> {
    let pieces = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    pieces.filter(|word| !word.is_empty())
}

/// The code of a module and of all its children, without comments.
fn code(path: &Path) -> String {
    if let Ok(children) = fs::read_dir(path) {
        return children.map(|child| code(&child.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path.with_extension("rs")).unwrap();
    let lines = text.lines().filter(|line| !line.trim().starts_with("//"));
    Vec::from_iter(lines).join("\n")
}

/// The names that `code` takes from outside its own module.
fn imports(code: &str) -> impl Iterator<Item = &str> {
    let paths = (code.split("crate::").skip(1)).chain(code.split("super::").skip(1));
    paths.flat_map(|path| match path.strip_prefix('{') {
        Some(list) => Vec::from_iter(words(list.split(';').next().unwrap())),
        None => Vec::from_iter(words(path).take(1)),
    })
}

#[test]
fn no_room_imports_from_a_higher_one() {
    let declared = LIB.lines().filter(|line| !line.starts_with("//"));
    let rooms =
        Vec::from_iter(declared.filter_map(|line| words(line.split_once("mod ")?.1).next()));
    assert!(rooms.len() > 5, "{rooms:?}");
    for (level, room) in rooms.iter().enumerate() {
        let higher = &rooms[level + 1..];
        let exports = LIB.split("pub use ").skip(1);
        let exports = exports.filter(|list| higher.contains(&words(list).next().unwrap()));
        let forbidden =
            Vec::from_iter(exports.flat_map(|list| words(list.split(';').next().unwrap())));
        let code = code(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(room));
        assert!(!code.contains("crate::*"), "{room} imports every room");
        for name in imports(&code) {
            let is_higher = higher.contains(&name) || forbidden.contains(&name);
            assert!(!is_higher, "{room} imports {name}, from a higher room");
        }
    }
}
