"""Compiles the Tock application and packages it with elf2tab. All boards run the same one."""

import fcntl
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

from . import DeployError, tools
from .layout import APP_HEADER_SIZE, APP_RAM_SIZE, CRATE
from .tbf import Application

TARGET = "thumbv7em-none-eabi"
ELF2TAB_VERSION = "0.13.0"

OUTPUT = CRATE / "target"
ELF = OUTPUT / TARGET / "release" / "pqsk"
TBF = OUTPUT / "pqsk.tbf"


def build() -> Application:
    """Brings `TBF` up to date."""
    OUTPUT.mkdir(exist_ok=True)
    with (OUTPUT / "deploy.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        cargo("build")
        if not TBF.exists() or TBF.stat().st_mtime < ELF.stat().st_mtime:
            _package()
        return Application.parse(TBF.read_bytes())


def cargo(subcommand: str, *arguments: str, crate: Path = CRATE) -> None:
    """Runs cargo for the Cortex-M4, on rustup's library for it or else on one from source."""
    tools.require("cargo", "rustc")
    command = ["cargo", subcommand, "--release", "--locked", f"--target-dir={crate / 'target'}"]
    # Flags that are meant for the host would be applied to the firmware too.
    env = {name: value for name, value in os.environ.items() if not name.endswith("RUSTFLAGS")}
    if source := _library_source():
        command.append("-Zbuild-std=core,alloc")
        env |= {"RUSTC_BOOTSTRAP": "1", "__CARGO_TESTS_ONLY_SRC_ROOT": str(source)}
    tools.run([*command, *arguments], env, crate)


def _library_source() -> Path | None:
    """Where the source of Rust's library is, unless the library is there or can be added."""
    named = os.environ.get("PQSK_RUST_SRC")
    if named:
        if not Path(named, "core").is_dir():
            raise DeployError(f"PQSK_RUST_SRC is {named}, which is not rust-src's `library`")
        return Path(named).resolve()
    sysroot = subprocess.check_output(["rustc", "--print=sysroot"], cwd=CRATE, text=True)
    libraries = Path(sysroot.strip(), "lib", "rustlib")
    if (libraries / TARGET).is_dir():
        return None
    if shutil.which("rustup"):
        tools.say(f"Adding Rust's {TARGET} target")
        if subprocess.call(["rustup", "target", "add", TARGET], cwd=CRATE) == 0:
            return None
    if (source := libraries / "src" / "rust" / "library").is_dir():
        return source
    raise DeployError(
        f"Rust has no {TARGET} target. Run `rustup target add {TARGET}`, or set PQSK_RUST_SRC "
        "to the `library` folder of the rust-src package for this version of Rust"
    )


def _package() -> None:
    elf2tab = _elf2tab()
    tools.say("Packaging with elf2tab")
    # elf2tab takes the architecture from the file's name.
    elf, tab = OUTPUT / "cortex-m4.elf", OUTPUT / "pqsk.tab"
    shutil.copyfile(ELF, elf)
    options = {
        "package-name": "pqsk",
        "kernel-major": 2,
        "kernel-minor": 1,
        "protected-region-size": APP_HEADER_SIZE,
        # The kernel sees only the sum. The linker script divides it.
        "stack": APP_RAM_SIZE,
        "app-heap": 0,
        "output-file": tab,
    }
    flags = [f"--{name}={value}" for name, value in options.items()]
    tools.run([elf2tab, "--deterministic", *flags, elf])
    with tarfile.open(tab) as bundle:
        member = bundle.extractfile("cortex-m4.tbf")
        assert member is not None
        partial = TBF.with_suffix(".partial")
        partial.write_bytes(member.read())
    partial.replace(TBF)


def _elf2tab() -> Path:
    program = OUTPUT / "tools" / "bin" / "elf2tab"
    if not program.exists():
        tools.say(f"Installing elf2tab {ELF2TAB_VERSION} in {program.parent}")
        crate, root = f"elf2tab@{ELF2TAB_VERSION}", f"--root={program.parent.parent}"
        tools.run(["cargo", "install", crate, root, "--locked", "--debug"])
    return program
