#!/usr/bin/env bash
# Measures on this machine, and rewrites the marked tables of docs/performance.md, and its plot.
set -euo pipefail
cd "$(dirname "$0")/.."
cargo run --quiet -- params --svg docs/images/loss.svg >/dev/null
cargo run --quiet --release --manifest-path benchmarks/Cargo.toml
