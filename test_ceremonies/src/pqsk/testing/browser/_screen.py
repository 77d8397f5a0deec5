"""A private desktop, where a browser's own dialogs can appear and be answered.

WebDriver sees only pages. Dialogs are found as a screen reader finds them, over AT-SPI, so that a
test waits for the very control that it needs, by its role and its name.
"""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from jeepney import DBusAddress, DBusErrorResponse, Message, message_bus, new_method_call
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import Properties, unwrap_msg

from .._process import PATIENCE
from ._tools import find_tool

T = TypeVar("T")

# AT-SPI's numbers for roles, and the bits of its state set.
_ALERT, _DIALOG, _INTERNAL_FRAME, _MENU_ITEM, _PANEL = 2, 16, 28, 35, 39
_PASSWORD, _BUTTON, _TOOL_BAR, _WEB_PAGE = 40, 43, 63, 95
_ENABLED, _FOCUSED, _SHOWING = 1 << 8, 1 << 12, 1 << 25


@dataclass(frozen=True)
class Control:
    program: str
    path: str
    role: int
    name: str
    state: int = field(compare=False)

    def address(self, interface: str) -> DBusAddress:
        return _address(self.program, self.path, interface)

    def is_button(self, pattern: str) -> bool:
        """Whether it can be pressed, and a whole line of its name matches."""
        named = re.search(f"^(?:{pattern})$", self.name, re.MULTILINE)
        return bool(self.role in (_BUTTON, _MENU_ITEM) and self.state & _ENABLED and named)


class Screen:
    """An X display and an accessibility bus.

    :ivar environment: What a program needs in order to use them.
    """

    def __init__(self, folder: Path) -> None:
        self._xdotool = find_tool("xdotool", package="xdotool")
        xvfb = find_tool("Xvfb", package="xvfb")
        dbus = find_tool("dbus-daemon", package="dbus-daemon")
        with ExitStack() as stack:
            number = _serve(stack, xvfb, "-displayfd", "1", "-nolisten", "tcp", "-noreset")
            address = f"--address=unix:path={folder}/bus"
            bus = _serve(stack, dbus, "--session", "--nofork", "--print-address", address)
            self._bus = stack.enter_context(open_dbus_connection(bus, auth_timeout=PATIENCE))
            self._resources = stack.pop_all()
        self.environment = {
            "DISPLAY": f":{number}",
            "AT_SPI_BUS_ADDRESS": bus,
            "ACCESSIBILITY_ENABLED": "1",
            "GNOME_ACCESSIBILITY": "1",
        }

    def close(self) -> None:
        self._resources.close()

    def find_button(self, pattern: str) -> Control:
        return self._find(f"a button {pattern!r}", lambda control: control.is_button(pattern))

    def find_text(self, text: str) -> Control:
        return self._find(f"the text {text!r}", lambda control: text in control.name)

    def press(self, button: Control) -> None:
        self._call(new_method_call(button.address("Action"), "DoAction", "i", (0,)))

    def press_until_gone(self, button: Control) -> None:
        self._press_until(button, lambda: button not in self._controls())

    def submit_password(self, text: str, button: str) -> None:
        """Types into a dialog's password field, and presses the button that matches."""
        entry = self._find("a PIN field", lambda c: c.role == _PASSWORD and c.state & _FOCUSED)
        environment = {**os.environ, **self.environment}
        subprocess.run([self._xdotool, "type", "--", text], env=environment, check=True)
        self._wait("the PIN to be typed", lambda: self._length(entry) >= len(text))
        self._press_until(self.find_button(button), lambda: self._length(entry) == 0)

    def _press_until(self, button: Control, done: Callable[[], bool]) -> None:
        """Against clickjacking, Chromium ignores a press that comes within half a second of the
        dialog or of another press. So press again, slowly, until it has had its effect."""
        due = 0.0

        def attempt() -> bool:
            nonlocal due
            if done():
                return True
            if time.monotonic() >= due:
                with suppress(DBusErrorResponse):
                    self.press(button)
                due = time.monotonic() + 0.7
            return False

        self._wait(f"{button.name!r} to respond", attempt)

    def _find(self, what: str, wanted: Callable[[Control], object]) -> Control:
        return self._wait(what, lambda: next(filter(wanted, self._controls()), None))

    def _wait(self, what: str, condition: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            if result := condition():
                return result
            time.sleep(0.1)
        showing = [control.name for control in self._controls() if control.name]
        raise TimeoutError(f"waited {PATIENCE} s for {what}; dialogs show {showing}")

    def _controls(self) -> Iterator[Control]:
        """All that is showing in the browser's own dialogs."""
        for program in self._call(message_bus.ListNames()):
            if program.startswith(":") and program != self._bus.unique_name:
                yield from self._under(program, "/org/a11y/atspi/accessible/root", [])

    def _under(self, program: str, parent: str, roles: list[int]) -> Iterator[Control]:
        """`roles` are those of the controls from the top down to `parent`."""
        # Firefox at times calls its PIN dialog a panel, which a page in such a frame never is.
        in_dialog = {_ALERT, _DIALOG} & {*roles} or (_INTERNAL_FRAME, _PANEL) in pairwise(roles)
        with suppress(DBusErrorResponse):  # A control can vanish at any moment.
            children = new_method_call(_address(program, parent, "Accessible"), "GetChildren")
            for _, path in self._call(children):
                address = _address(program, path, "Accessible")
                state = self._state(address)
                if not state & _SHOWING:
                    continue
                role = self._call(new_method_call(address, "GetRole"))
                if in_dialog:
                    _, name = self._call(Properties(address).get("Name"))
                    yield Control(program, path, role, name, state)
                if role not in (_TOOL_BAR, _WEB_PAGE):
                    yield from self._under(program, path, [*roles, role])

    def _state(self, address: DBusAddress) -> int:
        with suppress(DBusErrorResponse):
            return int(self._call(new_method_call(address, "GetState"))[0])
        return 0

    def _length(self, entry: Control) -> int:
        """How many characters a field shows. One that has gone shows none."""
        with suppress(DBusErrorResponse):
            if self._state(entry.address("Accessible")) & _SHOWING:
                return int(self._call(Properties(entry.address("Text")).get("CharacterCount"))[1])
        return 0

    def _call(self, message: Message) -> Any:
        return unwrap_msg(self._bus.send_and_get_reply(message, timeout=PATIENCE))[0]


def _address(program: str, path: str, interface: str) -> DBusAddress:
    return DBusAddress(path, program, f"org.a11y.atspi.{interface}")


def _serve(stack: ExitStack, *command: str) -> str:
    """Runs a server until `stack` closes, and returns the line that it prints once it listens."""
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    stack.enter_context(server)
    stack.callback(server.terminate)
    if server.stdout and (line := server.stdout.readline().strip()):
        return str(line)
    raise RuntimeError(f"{command[0]} did not start: it exited with {server.wait()}")
