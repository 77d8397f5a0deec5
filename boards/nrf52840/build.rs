//! Links the firmware by cortex-m-rt's script, which includes `memory.x`.

fn main() {
    println!("cargo::rerun-if-changed=memory.x");
    println!("cargo::rustc-link-search={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rustc-link-arg-bins=-Tlink.x");
    // Keeps the ELF headers out of the segments, which deploy.py copies whole.
    println!("cargo::rustc-link-arg-bins=--nmagic");
}
