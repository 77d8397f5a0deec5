"""A throwaway key."""

import json
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from fido2.ctap2 import ClientPin, Ctap2
from fido2.hid import CtapHidDevice

from .._binary import find_binary
from ..transport import open_socket
from ._process import PATIENCE, Process

Touch = Literal["accept", "deny", "timeout", "hold"]
"""How a request for a touch is answered. `timeout` answers at once, and `hold` keeps it waiting."""


class Key:
    """A new, empty key, plugged in. It touches by itself until told otherwise.

    :param options: More arguments for the key's command. The software key runs with
        `--snapshots none`, and so uses every tier, unless they or `$PQSK_SNAPSHOTS` say otherwise.
    :param command: Runs another key than the software one, such as `["./deploy.py", "emulate"]`.
        It is given `--store DIR --socket PATH`.
    :param controls: Whether that command also takes the software key's `--test-control PATH`.
        Without it, touches and power cuts cannot be scripted.
    :ivar socket: Where the key listens.
    :ivar store: The folder of its store.
    :ivar pin: The PIN that `set_pin` set, which users of this key will type.
    """

    def __init__(
        self, *options: str, command: Sequence[str] | None = None, controls: bool = False
    ) -> None:
        self.has_controls = controls or not command
        has_mode = "PQSK_SNAPSHOTS" in os.environ or any("--snapshots" in o for o in options)
        mode = [] if has_mode else ["--snapshots", "none"]
        command = command or [find_binary(), "key", "run", *mode]
        # Not under pytest's tmp_path, which can outgrow the 108 bytes of a socket's address.
        self._folder = Path(tempfile.mkdtemp(prefix="pqsk-key-"))
        self.socket = self._folder / "socket"
        self.store = self._folder / "store"
        self.pin: str | None = None
        self._device: CtapHidDevice | None = None
        self._control_socket = self._folder / "control"
        if self.has_controls:
            options = (*options, "--test-control", str(self._control_socket))
        self._process = Process(
            [*command, "--store", str(self.store), "--socket", str(self.socket), *options],
            self._folder / "log",
            {"XDG_STATE_HOME": str(self._folder / "state")},
        )
        try:
            self.plug_in()
        except BaseException:
            self.close()
            raise

    @property
    def device(self) -> CtapHidDevice:
        """The key as a python-fido2 device. Each plugging-in makes a new one."""
        if self._device is None:
            raise ConnectionError("the key is unplugged")
        return self._device

    @property
    def output(self) -> str:
        """All that the key has printed."""
        return self._process.output

    def set_pin(self, pin: str) -> None:
        ClientPin(Ctap2(self.device)).set_pin(pin)
        self.pin = pin

    @property
    def commits(self) -> int:
        """How often the key has written its store since it was plugged in."""
        return int(self._control("status")["commits"])

    @property
    def prompts(self) -> int:
        """How often the key has asked for a touch since it was plugged in."""
        return int(self._control("status")["prompts"])

    def touch(self, answer: Touch) -> None:
        """Answers so until told otherwise or unplugged, also if the key is waiting now."""
        self._control(f"touch {answer}")

    def touch_next(self, *answers: Touch) -> None:
        """Answers the next requests so, one each."""
        self._control(f"next {' '.join(answers)}")

    def force_flags(
        self,
        *,
        up: bool | None = None,
        uv: bool | None = None,
        be: bool | None = None,
        bs: bool | None = None,
    ) -> None:
        """Reports these flags whatever happened, and signs them, until told otherwise or unplugged.

        They are user present, user verified, backup eligible and backed up. `None` is the truth.
        """
        flags = {"up": up, "uv": uv, "be": be, "bs": bs}
        changes = [f"{'+' if on else '-'}{name}" for name, on in flags.items() if on is not None]
        self._control(f"flags {' '.join(changes)}")

    def wait_for_prompt(self) -> str:
        """Waits until a request is being held, and returns what the user is asked."""
        deadline = time.monotonic() + PATIENCE
        while not (status := self._control("status"))["waiting"]:
            if time.monotonic() > deadline:
                raise TimeoutError("the key did not ask for a touch")
            time.sleep(0.01)
        return str(status["last_prompt"])

    def cut_power(self, step: int = 0) -> None:
        """Loses power during the next write of the store. `replug` brings the key back.

        :param step: From 0, which tears the first write, to 4, which loses only the response.
        """
        self._control(f"cut {step}")

    def plug_in(self) -> None:
        """Starts the key on its store, unless it is running."""
        self._process.start(self._connect)

    def unplug(self) -> None:
        """Takes the power away at once, whatever the key is doing."""
        self._process.kill()
        if self._device is not None:
            self._device.close()
            self._device = None

    def replug(self) -> None:
        """Unplugs the key and plugs it in again."""
        self.unplug()
        self.plug_in()

    def close(self) -> None:
        """Unplugs the key and deletes its store."""
        self.unplug()
        shutil.rmtree(self._folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _connect(self) -> None:
        if self._device is not None:
            self._device.close()
        self._device = open_socket(self.socket, PATIENCE)
        if self.has_controls:
            self._control("status")

    def _control(self, line: str) -> dict[str, Any]:
        if not self.has_controls:
            raise RuntimeError("this key was started without test controls")
        with socket.socket(socket.AF_UNIX) as control, control.makefile("r") as answers:
            control.settimeout(PATIENCE)
            control.connect(str(self._control_socket))
            control.sendall(f"{line}\n".encode())
            answer = answers.readline()
        if not answer:
            raise ConnectionError("the key was unplugged")
        status: dict[str, Any] = json.loads(answer)
        if "error" in status:
            raise ValueError(f"the key refused `{line}`: {status['error']}")
        return status
