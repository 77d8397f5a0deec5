#!/usr/bin/env bash
# Runs every test suite whose tools are here, and names each one that it skips.
# It installs Python packages in .venv, and asks rustup for the targets that it needs.
#
#   ./run_tests.sh                        every suite
#   ./run_tests.sh --list                 their names
#   ./run_tests.sh SUITE [ARGUMENT...]    one suite; the arguments go to cargo test, node or pytest
#
#   PQSK_VECTORS=DIR   where other people's test vectors are (docs/protocol.md, section 13)
#   PQSK_NO_SKIP=1     a skip is a failure
set -uo pipefail
cd "$(dirname "$0")"

# Each is a function below, with `suite_` before its name.
suites=(rust proof arm vectors postgres web firmware tock packages python)
report=()
status=0

run() { # run NAME COMMAND...
    local name=$1 start=$SECONDS outcome=passed
    shift
    printf '\n== %s\n' "$name"
    "$@" || { outcome=FAILED; status=1; }
    report+=("$outcome   $name ($((SECONDS - start)) s)")
}

skip() { # skip NAME WHAT-IS-MISSING
    report+=("SKIPPED  $1: $2")
    [[ -z ${PQSK_NO_SKIP:-} ]] || status=1
}

has() { command -v "$1" >/dev/null; }

# One set of flags throughout, so that nothing is compiled twice.
cargo_test() { cargo test --locked --workspace --exclude pqsk-fuzz --exclude pqsk-python "$@"; }

# Runs the ignored tests that match, and fails if there are none.
ignored() {
    cargo_test --quiet --tests -- --ignored "$@" | awk '1; /^test result: ok\. [1-9]/ { ran = 1 } END { exit !ran }'
}

# Runs a command beside a throwaway PostgreSQL, which listens on a free port of the loopback address.
with_postgres() (
    folder=$(mktemp -d)
    owner=()
    if ((EUID == 0)); then # PostgreSQL refuses to run as root.
        owner=(runuser -u nobody --)
        chown nobody "$folder"
    fi
    pg() { (cd "$folder" && "${owner[@]}" "$postgres/$1" -D data "${@:2}" >/dev/null); }
    trap 'pg pg_ctl stop -m immediate; rm -rf "$folder"' EXIT
    port=$(python3 -c 'import socket; s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1])') &&
        pg initdb -U pqsk -A trust -E UTF8 --no-locale --no-sync &&
        pg pg_ctl start -l log -o "-h 127.0.0.1 -p $port -k '' -N 200" &&
        PQSK_TEST_POSTGRES=postgres://pqsk@127.0.0.1:$port/postgres "$@"
)

# Pytest decides which of its own tests lack a tool; its reasons go into the report.
pytest_suite() {
    local name=$1 log=target/pytest.log reason
    shift
    logged() { .venv/bin/pytest -q -n 2 "$@" | tee "$log"; }
    run "$name" logged "$@"
    while read -r reason; do
        skip "part of $name" "$reason"
    done < <(sed -n 's/^SKIPPED \[[0-9]*\] [^ ]* //p' "$log" | sort -u)
}

# Makes .venv, unless it is newer than every list of requirements.
python_environment() {
    local lists=(test_ceremonies/pyproject.toml boards/deploy/requirements.txt) stamp=.venv/installed
    [[ -f $stamp && -z $(find "${lists[@]}" -newer $stamp) ]] && return
    python3 -m venv .venv &&
        .venv/bin/pip install --quiet --editable './test_ceremonies[test,browser]' -r "${lists[1]}" &&
        touch $stamp
}

# Sets up the Python environment, once. Without Python, skips the suite $1.
needs_python() {
    [[ -z ${has_python:-} ]] || return 0
    if ! python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        skip "$1" "needs Python 3.11 or later, with venv"
        return 1
    fi
    run "the Python environment" python_environment
    export PATH=$PWD/.venv/bin:$PATH
    has_python=1
}

# Puts a pqsk with the shipped features at $PQSK_BIN. It is a copy, because `cargo test` replaces
# the original with one that has the tests' features, a predictable random generator among them.
# The Python extension shares its dependencies, and goes into every wheel that the tests build.
shipped_command() {
    local built=${CARGO_TARGET_DIR:-target}/debug
    rm -f "$PQSK_BIN" "$PQSK_EXTENSION"
    cargo build --locked --quiet -p pqsk -p pqsk-python &&
        install -D "$built/pqsk" "$PQSK_BIN" &&
        install -s "$built/libpqsk_python.so" "$PQSK_EXTENSION"
}

# Sets up the Python kit and the pqsk that it drives, once.
needs_kit() {
    needs_python "$1" || return
    [[ -z ${has_kit:-} ]] || return 0
    export PQSK_BIN=$PWD/target/shipped/pqsk PQSK_EXTENSION=$PWD/relying_party/python/lib/server/_core.abi3.so
    run "the pqsk command" shipped_command
    has_kit=1
}

suite_rust() { run "Rust" cargo_test --no-fail-fast "$@"; }

suite_proof() {
    needs_python "the proof" || return
    run "the proof" assurance/proof/prove.py
    run "the proved model against the Rust" ignored the_proved_model "$@"
}

# 64-bit Arm has hash kernels of its own. Emulation is slow, so only the tests of the kernels and the
# known answers run by default. Debug assertions would keep the compiler from using NEON.
suite_arm() {
    local name="pq_sig on 64-bit Arm, emulated" target=aarch64-unknown-linux-gnu
    local -x CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
    local -x CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu"
    (($#)) || set -- -- --include-ignored --skip nist_ kernel:: vectors:: known_answer
    if ! has qemu-aarch64 || ! has aarch64-linux-gnu-gcc || [[ ! -f /usr/aarch64-linux-gnu/lib/libc.so ]]; then
        skip "$name" "needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross"
    elif [[ -d $(rustc --print target-libdir --target $target) ]] || rustup target add $target 2>/dev/null; then
        run "$name" cargo test --locked --target $target -p pq_sig --features std,ant --lib \
            --config profile.dev.package.pq_sig.debug-assertions=false "$@"
    else
        skip "$name" "needs rustup's $target target"
    fi
}

suite_vectors() {
    local name="NIST's and W3C's vectors, and other authenticators' captures"
    if [[ -f ${PQSK_VECTORS:-}/acvp-slh-dsa-sha2-keygen.json ]]; then
        PQSK_VECTORS=$(realpath "$PQSK_VECTORS")
        run "$name" ignored nist_ captures_ w3c_ "$@"
    else
        skip "$name" "PQSK_VECTORS does not name their folder"
    fi
}

suite_postgres() {
    postgres=$(printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -V | tail -n 1)
    [[ -x $postgres ]] || postgres=$(command -v initdb)
    postgres=${postgres%/initdb}
    if [[ -n $postgres ]] && has python3; then
        run "the store on PostgreSQL" with_postgres ignored postgres_ "$@"
    else
        skip "the store on PostgreSQL" "needs PostgreSQL's initdb, and python3"
    fi
}

suite_web() {
    if has node; then
        run "the browser module" node --test "$@" relying_party/web/test/*.js
    else
        skip "the browser module" "needs node"
    fi
}

suite_python() {
    local name="the ceremonies, browsers and guides"
    needs_kit "$name" && pytest_suite "$name" test_ceremonies -m "not packaged" "$@"
}

# Sets up what both firmwares need. Without Rust's target for them, skips the suite $1.
needs_target() {
    needs_kit "$1" || return
    [[ -n ${PQSK_RUST_SRC:-} ]] || rustup target add thumbv7em-none-eabi 2>/dev/null || {
        skip "$1" "needs rustup's thumbv7em-none-eabi target, or PQSK_RUST_SRC"
        return 1
    }
}

suite_firmware() {
    needs_target "the firmware" || return
    run "the firmware's build" ./deploy.py build --board nrf52840dk
    pytest_suite "the firmware in Renode" boards/nrf52840 "$@"
}

suite_tock() {
    needs_target "the Tock application" || return
    run "the Tock application's build" ./deploy.py build --runtime tock --board nrf52840dk
    pytest_suite "the Tock application and its emulator" boards/tock "$@"
    (($#)) || PQSK_KEY_COMMAND="./deploy.py emulate --runtime tock --image boards/tock/target/pqsk.tbf" \
        pytest_suite "the ceremonies on the Tock application" test_ceremonies -m any_key
}

suite_packages() {
    local parts=(wheel tar)
    needs_kit "the packages" || return
    # The tests name any part that is left out here.
    has npm && has rustup && parts+=(npm)
    has dpkg-shlibdeps && parts+=(deb oci)
    needs_target "the packaged firmware" && parts+=(firmware)
    export PQSK_DIST=$PWD/target/packages
    rm -rf "$PQSK_DIST"
    run "the packages' build" ./package.sh --out "$PQSK_DIST" --binary "$PQSK_BIN" "${parts[@]}"
    if [[ ${parts[*]} == *npm* ]]; then
        run "the npm package's calls" node --test relying_party/node/test/*.test.js
    fi
    pytest_suite "the packages, and the sites made with them" test_ceremonies -m packaged "$@"
}

if [[ ${1:-} == --list ]]; then
    printf '%s\n' "${suites[@]}"
    exit
elif (($#)); then
    if ! declare -F "suite_$1" >/dev/null; then
        echo "usage: $0 [--list | SUITE [ARGUMENT...]], where SUITE is one of: ${suites[*]}" >&2
        exit 2
    fi
    suites=("$1")
    shift
fi
has cargo || { echo "error: cargo is missing. Install Rust with rustup." >&2; exit 1; }

for suite in "${suites[@]}"; do
    "suite_$suite" "$@"
done

printf '\n'
printf '%s\n' "${report[@]}"
echo "Fuzzing, mutation and the long runs have commands of their own: see docs/assurance.md."
exit $status
