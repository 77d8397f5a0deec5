"""A child process that can be started again, with its output kept in a file."""

import os
import shlex
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

PATIENCE = 120
"""Seconds to wait for anything that should happen, on the busiest machine."""


class Process:
    def __init__(
        self,
        command: Sequence[str],
        log: Path,
        env: Mapping[str, str] = {},
        cwd: str | Path | None = None,
    ) -> None:
        self._cwd = cwd
        self._command = command
        self._log = log
        self._env = env
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def pid(self) -> int:
        if self._child is None or not self.running:
            raise ProcessLookupError(f"`{shlex.join(self._command)}` is not running")
        return self._child.pid

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def start(self, reach: Callable[[], object]) -> None:
        """Starts the process unless it runs, and waits until `reach` raises no `OSError`."""
        if self.running:
            return
        with self._log.open("ab") as log:
            self._child = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._cwd,
                env={**os.environ, **self._env},
            )
        deadline = time.monotonic() + PATIENCE
        while self.running and time.monotonic() < deadline:
            try:
                reach()
            except OSError:
                time.sleep(0.01)
            else:
                return
        self.kill()
        raise RuntimeError(f"`{shlex.join(self._command)}` did not start:\n{self.output}")

    def kill(self) -> None:
        """Ends the process with no chance to tidy up, as pulling a plug would."""
        if self._child is not None:
            self._child.kill()
            self._child.wait()
