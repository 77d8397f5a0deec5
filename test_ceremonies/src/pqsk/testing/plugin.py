"""The pytest plugin. Installing the package turns it on."""

import os
import secrets
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from .._binary import find_binary
from . import App, Key, Server, Site, StandIn, User
from .browser._fixtures import pqsk_browser, pqsk_hidraw  # noqa: F401


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--pqsk-site",
        metavar="URL",
        type=Site,
        help="a running site for pqsk_user, such as http://localhost:3000, in place of pqsk serve",
    )


@pytest.fixture(scope="session")
def pqsk_bin() -> str:
    """The path of the `pqsk` program: $PQSK_BIN, or else the one on PATH."""
    try:
        return find_binary()
    except FileNotFoundError as error:
        message = str(error)
    pytest.fail(message, pytrace=False)


@pytest.fixture
def pqsk_start_key() -> Iterator[Callable[..., Key]]:
    """Starts keys that last for the test.

    $PQSK_KEY_COMMAND replaces `pqsk key run`. Set $PQSK_KEY_CONTROLS if it has the test controls.
    """
    command = shlex.split(os.environ.get("PQSK_KEY_COMMAND", ""))
    controls = bool(os.environ.get("PQSK_KEY_CONTROLS"))
    with ExitStack() as stack:

        def start(*options: str) -> Key:
            key = stack.enter_context(Key(*options, command=command, controls=controls))
            stack.callback(lambda: _show_end(key.output))
            return key

        yield start


@pytest.fixture
def pqsk_start_server() -> Iterator[Callable[..., Server]]:
    """Starts servers that last for the test, given arguments for `pqsk serve`."""
    with ExitStack() as stack:

        def start(*options: str) -> Server:
            server = stack.enter_context(Server(*options))
            stack.callback(lambda: _show_end(server.output))
            return server

        yield start


@pytest.fixture
def pqsk_start_app() -> Iterator[Callable[..., App]]:
    """Starts sites that last for the test, given a command that reads $PORT and $DATABASE."""
    with ExitStack() as stack:

        def start(*command: str | Path, cwd: str | Path | None = None) -> App:
            app = stack.enter_context(App(*command, cwd=cwd))
            stack.callback(lambda: _show_end(app.output))
            return app

        yield start


@pytest.fixture
def pqsk_key(pqsk_start_key: Callable[..., Key]) -> Key:
    """A new, empty key, plugged in."""
    return pqsk_start_key()


@pytest.fixture
def pqsk_stand_in(pqsk_key: Key) -> StandIn:
    """`pqsk_key` for any Playwright page: call `install(page)` before it loads."""
    return StandIn(pqsk_key)


@pytest.fixture
def pqsk_server(pqsk_start_server: Callable[..., Server]) -> Server:
    """A new `pqsk serve` with an empty database."""
    return pqsk_start_server()


@pytest.fixture
def pqsk_site(request: pytest.FixtureRequest) -> Site:
    """Where `pqsk_user` goes: `--pqsk-site`, or else `pqsk_server`. Override it for your own."""
    site: Site = request.config.getoption("pqsk_site") or request.getfixturevalue("pqsk_server")
    return site


@pytest.fixture
def pqsk_user(pqsk_key: Key, pqsk_site: Site) -> User:
    """Someone with `pqsk_key`, who has yet to register at `pqsk_site`."""
    # A site that was not started for this test remembers the users of earlier ones.
    name = "alice" if isinstance(pqsk_site, App) else f"alice-{secrets.token_hex(4)}"
    return User(pqsk_key, pqsk_site, name)


def _show_end(output: str) -> None:
    """pytest shows this beside a test that fails."""
    print(*output.splitlines()[-20:], sep="\n")
