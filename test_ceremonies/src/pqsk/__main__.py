"""The `pqsk-kit` command."""

import argparse
import json
import os
import secrets
import signal
import sys
from pathlib import Path

from fido2.client import ClientError

from ._explain import explain, read_record
from ._input import printable, read_limited
from ._params import SUITES
from .recording import Recording
from .replay import replay
from .testing import ApiError, Key, Site, User
from .testing._stand_in import serve
from .testing.check import _command
from .testing.check._reach import NO_ROUTES
from .testing.check._vectors import as_text, vectors
from .tickets import Issuer

_REFUSED, _UNUSABLE, _DISAGREEMENT = 1, 2, 3


def main() -> int:
    arguments = _parse(sys.argv[1:])
    # The signal would also end a command whose site or key hangs up.
    if hasattr(signal, "SIGPIPE") and arguments.command in ("replay", "explain", "vectors"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        if arguments.command == "check":
            return _command.check(arguments)
        if arguments.command == "stand-in":
            serve()
            return 0
        if arguments.command == "vectors":
            print(json.dumps(vectors(), indent=1) if arguments.json else as_text(vectors()))
            return 0
        if arguments.command == "replay":
            issuers = [_read_issuer(path) for path in arguments.ticket_issuer]
            return max(
                _replay(path, not arguments.python_only, issuers) for path in arguments.recording
            )
        if arguments.command == "try":
            return _try(Site(arguments.url))
        record = read_record(_read(arguments.record)) if arguments.record else None
        print(*explain(_read(arguments.value), record).lines(), sep="\n")
    except (OSError, RuntimeError, ValueError) as error:
        return _complain(error)
    return 0


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="pqsk-kit", description="Test a site's WebAuthn, and look into sd-MSS ceremonies."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    command = commands.add_parser(
        "check",
        help="report what your site's WebAuthn wrongly accepts or refuses",
        description=_command.DESCRIPTION,
        epilog=_command.EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    _command.add_arguments(command)

    command = commands.add_parser(
        "vectors", help="print ML-DSA and sd-MSS ceremonies in the form of W3C's test vectors"
    )
    command.add_argument("--json", action="store_true", help="print JSON, with bytes in hex")

    commands.add_parser("stand-in")  # For pqsk/playwright, and so without help.

    command = commands.add_parser(
        "replay",
        help="run recordings through the Python and the Rust verifier",
        description="Run recordings through the Python and the Rust verifier. The Rust one is "
        "$PQSK_BIN, or else pqsk on PATH.",
        epilog="Exit status: 0 every ceremony verifies, 1 one is refused, 2 a recording or the "
        "Rust verifier cannot be used, 3 the verifiers disagree.",
    )
    command.add_argument("recording", nargs="+", type=Path)
    command.add_argument("--python-only", action="store_true", help="leave out the Rust verifier")
    command.add_argument(
        "--ticket-issuer",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="require of each registration a ticket of this issuer; repeatable",
    )

    command = commands.add_parser(
        "explain",
        help="show a key, hint, signature or browser response field by field",
        description="Show a key, hint, signature or browser response field by field.",
    )
    command.add_argument(
        "value", nargs="?", help="hex, either base64, JSON, or a file; by default standard input"
    )
    command.add_argument(
        "--record", metavar="KEY", help="the credential's public key, which unmasks its hints"
    )

    command = commands.add_parser(
        "try",
        help="register a throwaway key at your site, and sign in on each tier",
        description="Register a throwaway key at your site under a new user name, and sign in on "
        "each tier. The site must serve the four ceremony routes in the JSON of pqsk serve. The "
        "key is $PQSK_BIN, or else pqsk on PATH.",
        epilog="Exit status: 0 every sign-in worked, 1 the site refused one or chose a key that is "
        "not sd-MSS, 2 the site or the key cannot be reached.",
    )
    command.add_argument("url", help="the site's address, such as http://localhost:3000")

    arguments, extra = parser.parse_known_args(words)
    if arguments.command == "explain" and arguments.value is None and extra:
        # One base64url value in 64 starts with a hyphen, and none is as short as a flag.
        arguments.value = extra.pop(0) if len(extra[0]) > 20 else None
    if extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    return arguments


def _read_issuer(path: Path) -> Issuer:
    try:
        with path.open("rb") as file:
            return Issuer.from_bytes(read_limited(file))
    except ValueError as error:
        raise ValueError(f"{path} is not an issuer: {error}") from None


def _replay(path: Path, rust: bool, issuers: list[Issuer]) -> int:
    try:
        recording = Recording.load(path)
    except ValueError as error:
        return _complain(f"{path}: {error}")
    except OSError as error:
        return _complain(f"{path}: {error.strerror}")
    if not recording.ceremonies:
        return _complain(f"{path}: it holds no ceremonies")
    try:
        outcomes = replay(recording, rust=rust, ticket_issuers=issuers)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{error}, or pass --python-only") from None

    for number, (ceremony, outcome) in enumerate(
        zip(recording.ceremonies, outcomes, strict=True), 1
    ):
        kind = "registration" if ceremony.record is None else "sign-in"
        verdict = "verified" if outcome.step is None else f"refused at the step '{outcome.step}'"
        print(f"{number}. {kind}: {verdict}{'' if outcome.agree else ', but the verifiers differ'}")
        print(f"   Python: {printable(outcome.message)}")
        if outcome.rust is not None:
            print(f"   Rust:   {printable(outcome.rust)}")
    good = sum(outcome.step is None and outcome.agree for outcome in outcomes)
    print(f"{printable(str(path))}: {good} of {len(outcomes)} ceremonies verify")
    if not all(outcome.agree for outcome in outcomes):
        return _DISAGREEMENT
    return 0 if good == len(outcomes) else _REFUSED


def _try(site: Site) -> int:
    name = f"try-{secrets.token_hex(4)}"
    try:
        if not _has_routes(site, name):
            _complain(NO_ROUTES)
            return _REFUSED
    except OSError as error:
        return _complain(f"cannot reach {site.origin}: {error}")
    with Key() as key:
        key.set_pin(secrets.token_hex(4))  # Many sites demand one.
        user = User(key, site, name)
        try:
            return _visit_each_tier(user)
        except (ApiError, ClientError) as error:
            cause = str(error)
            if isinstance(error, ClientError) and error.code == ClientError.ERR.BAD_REQUEST:
                cause = (
                    f"a browser at {site.origin} would refuse the site's options. Give the address"
                    " that the site is set up for, such as localhost in place of 127.0.0.1"
                )
            _complain(f"the ceremony failed: {cause}")
            return _REFUSED
        except OSError as error:
            return _complain(f"cannot reach {site.origin}: {error}")


def _has_routes(site: Site, name: str) -> bool:
    try:
        return "publicKey" in site.post("/api/register/start", {"username": name})
    except ApiError as error:
        return error.code is not None and error.status not in (404, 405)
    except (ValueError, TypeError):
        return False


def _visit_each_tier(user: User) -> int:
    algorithm = user.register().get("algorithm")
    suite = next((suite for suite in SUITES.values() if suite.algorithm == algorithm), None)
    if suite is None:
        _complain(f"the site registered algorithm {algorithm}, which is not sd-MSS")
        return _REFUSED
    print(f"registered {user.name} with {suite.name}")
    shallow, deep = suite.params.shallow_leaves, suite.params.deep_leaves
    for losses in (0, shallow, shallow + deep) if suite.params.backup else (0, shallow):
        user.lose(losses)
        tier = printable(str(user.sign_in().get("tier")))
        print(f"signed in on the {tier} tier, after {losses} lost answers")
    return 0


def _read(value: str | None) -> bytes:
    """An argument's own text, or the file or standard input that it names."""
    if value is None or value == "-":
        return read_limited(sys.stdin.buffer)
    if not os.path.exists(value):  # noqa: PTH110 - Path.exists raises if the text is long
        return os.fsencode(value)
    with Path(value).open("rb") as file:
        return read_limited(file)


def _complain(error: object) -> int:
    print(f"error: {printable(str(error))}", file=sys.stderr)
    return _UNUSABLE


if __name__ == "__main__":
    sys.exit(main())
