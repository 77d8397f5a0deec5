"""An installed, unmodified browser with a key plugged in."""

import os
import re
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from .._process import PATIENCE
from ._hidraw import Hidraw
from ._tools import MissingTool, find_tool

if TYPE_CHECKING:
    from playwright.sync_api import Page

_PATIENCE_MS = PATIENCE * 1000

QUIET_CHROMIUM = [
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
]
# In both browsers only localhost resolves. Playwright turns off updates and telemetry itself.
_CHROMIUM_ARGUMENTS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE *.localhost",
    *QUIET_CHROMIUM,
    "--force-prefers-reduced-motion",  # Animation without a GPU is costly.
    "--force-renderer-accessibility",  # Its dialogs, too, are then visible over AT-SPI.
    "--ozone-platform=x11",
]
_FIREFOX_PREFERENCES: dict[str, str | float | bool] = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "dom.push.connection.enabled": False,
    "toolkit.telemetry.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "ui.prefersReducedMotion": 1,
    "security.webauth.webauthn_enable_usbtoken": True,
    "security.webauth.webauthn_enable_softtoken": False,
}


class Browser:
    """Chromium or Firefox from PATH, with a new profile and the key at `key_socket` plugged in.

    The browser's own CTAP stack talks to the key. It reaches `localhost` and resolves no other
    name. A thread can have one browser open at a time.

    :param name: `"chromium"` or `"firefox"`.
    :raises MissingTool: Naming what to install.
    :ivar page: A Playwright page.
    :ivar version: The browser's version.
    """

    def __init__(self, name: str, key_socket: str | os.PathLike[str]) -> None:
        options = _launch_options(name)
        try:
            from playwright.sync_api import sync_playwright

            from ._screen import Screen
        except ModuleNotFoundError as error:
            message = f"{error.name} is missing; install this package with its extra `browser`"
            raise MissingTool(message) from None

        self.name = name
        with ExitStack() as stack:
            home = Path(tempfile.mkdtemp(prefix="pqsk-browser-"))
            stack.callback(shutil.rmtree, home, ignore_errors=True)
            self._hidraw = stack.enter_context(Hidraw(key_socket))
            self._screen = stack.enter_context(closing(Screen(home)))
            environment = _isolated(self._hidraw.environment(), home) | self._screen.environment
            launch = stack.enter_context(sync_playwright())[name].launch
            self._browser = launch(
                headless=False, env={**environment}, timeout=_PATIENCE_MS, **options
            )
            stack.callback(self._browser.close)
            self.version: str = self._browser.version
            self.page: Page = self._new_page()
            self._resources = stack.pop_all()

    def plug_in(self, key_socket: str | os.PathLike[str]) -> None:
        """Swaps the key for the one at `key_socket`. Call it between ceremonies."""
        self._hidraw.key_socket = key_socket

    def start_over(self) -> None:
        """Replaces `page` with one that has no cookies, so that tests can share a browser."""
        self.page.context.close()
        self.page = self._new_page()

    def enter_pin(self, pin: str) -> None:
        """Waits for the browser to ask for the key's PIN, and answers."""
        self._screen.submit_password(pin, button="Next|Sign in")

    def choose_account(self, username: str) -> None:
        """Waits for the browser to list the key's accounts, and picks one."""
        entry = re.escape(username)
        if self.name == "firefox":
            # Firefox shows the first account as "name (0)", and keeps the others in a menu.
            entry += r"( \(\d+\))?"
            if not self._screen.find_button(r".* \(0\)").is_button(entry):
                self._screen.press(self._screen.find_button(".* More Options"))
        self._screen.press_until_gone(self._screen.find_button(entry))

    def press(self, label: str) -> None:
        """Waits for a button in one of the browser's dialogs, such as "Cancel", and presses it."""
        self._screen.press_until_gone(self._screen.find_button(re.escape(label)))

    def wait_for_text(self, text: str) -> None:
        """Waits until one of the browser's dialogs shows this text."""
        self._screen.find_text(text)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _new_page(self) -> "Page":
        page = self._browser.new_page(no_viewport=True)
        page.context.set_default_timeout(_PATIENCE_MS)
        return page


def _launch_options(name: str) -> dict[str, Any]:
    if name == "chromium":
        program = find_tool("chromium", "chromium-browser", package="chromium")
        return {"executable_path": program, "args": _CHROMIUM_ARGUMENTS}
    if name == "firefox":
        # This channel drives a stock Firefox over WebDriver BiDi, not Playwright's patched one.
        return {
            "channel": "moz-firefox",
            "executable_path": find_tool("firefox-esr", "firefox", package="firefox-esr"),
            "firefox_user_prefs": _FIREFOX_PREFERENCES,
        }
    raise ValueError(f"expected the browser 'chromium' or 'firefox', not {name!r}")


def _isolated(environment: dict[str, str], home: Path) -> dict[str, str]:
    """Keeps the browser off the tester's desktop, settings and Bluetooth, and in English."""
    kept = {k: v for k, v in environment.items() if not k.startswith(("XDG_", "WAYLAND_"))}
    buses = dict.fromkeys(["DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"], "disabled:")
    return kept | buses | {"HOME": str(home), "LC_ALL": "C.UTF-8", "LANGUAGE": "en_US"}
