#!/usr/bin/env python3
"""Checks the Rust interfaces against a release's, with cargo-semver-checks.

That tool sees one crate at a time, and takes an item that has moved to another crate for gone even
if it is re-exported. So each crate's description is first joined with those that it re-exports.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TARGET = ROOT / "target"
#: Each released crate, and those that its items have moved to.
CRATES = {
    "pq_sig": [],
    "pqsk_ctap": [],
    "pqsk_desktop": ["pqsk_client"],
    "pqsk_rp": ["pqsk_rp_core"],
}
# With RUSTC_BOOTSTRAP in its own environment, cargo would check every dependency again.
RUSTDOC = """#!/bin/sh
RUSTC_BOOTSTRAP=1 exec rustdoc "$@" -Z unstable-options --output-format json \\
    --document-private-items --document-hidden-items --cap-lints allow
"""


def describe(source: Path, rustdoc: Path) -> dict[str, Any]:
    """Rustdoc's JSON for each library in a checkout."""
    for old in TARGET.glob("doc/*.json"):
        old.unlink()
    command = [
        "cargo",
        "doc",
        "--quiet",
        "--no-deps",
        "--lib",
        "--workspace",
        "--exclude",
        "pqsk-fuzz",
    ]
    settings = {"RUSTDOC": str(rustdoc), "CARGO_TARGET_DIR": str(TARGET)}
    subprocess.run(command, cwd=source, env=os.environ | settings, check=True)
    return {file.stem: json.loads(file.read_bytes()) for file in TARGET.glob("doc/*.json")}


def shifted(value: Any, by: int) -> Any:
    """`value` with every item's number raised. Only a crate's number and a span are not items."""
    if isinstance(value, dict):
        return {k: v if k in ("crate_id", "span") else shifted(v, by) for k, v in value.items()}
    if isinstance(value, list):
        return [shifted(item, by) for item in value]
    return value + by if type(value) is int else value


def join(crate: Any, other: Any) -> None:
    """Makes `other`'s items part of `crate`, and points `crate`'s re-exports at them."""
    by = 1 + max(int(number) for table in ("index", "paths") for number in crate[table])
    numbers = {
        (*entry["path"], entry["kind"]): int(number) + by
        for number, entry in other["paths"].items()
        if entry["crate_id"] == 0
    }
    for item in crate["index"].values():
        if (use := item["inner"].get("use")) and (entry := crate["paths"].get(str(use["id"]))):
            use["id"] = numbers.get((*entry["path"], entry["kind"]), use["id"])
    for table in "index", "paths":
        crate[table] |= {str(int(n) + by): shifted(item, by) for n, item in other[table].items()}
    crate["index"][str(other["root"] + by)]["inner"]["module"]["is_crate"] = False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", help="the released commit")
    release = parser.parse_args().release
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tar = subprocess.check_output(["git", "archive", release], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=tar, cwd=folder, check=True)
        # The two builds share their dependencies. Another version keeps their own crates apart.
        manifest = folder / "Cargo.toml"
        manifest.write_text(manifest.read_text().replace('\nversion = "', '\nversion = "100', 1))
        rustdoc = folder / "rustdoc-json"
        rustdoc.write_text(RUSTDOC)
        rustdoc.chmod(0o700)
        before, after = describe(folder, rustdoc), describe(ROOT, rustdoc)

        failures = 0
        for crate, others in CRATES.items():
            command = ["cargo", "semver-checks", "--release-type", "minor"]
            for side, described in ("baseline", before), ("current", after):
                for other in described.keys() & others:
                    join(described[crate], described[other])
                file = folder / f"{side}.json"
                file.write_text(json.dumps(described[crate]))
                command += [f"--{side}-rustdoc", str(file)]
            print(f"{crate}:", flush=True)
            failures += subprocess.run(command, check=False).returncode != 0
    return failures


if __name__ == "__main__":
    sys.exit(main())
