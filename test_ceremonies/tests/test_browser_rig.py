"""The rig itself."""

import subprocess
import sys

# Opening a pipe that nobody writes to keeps a thread inside umockdev's `open`, with its lock held.
FORK_DURING_AN_OPEN = """
import os, select, sys, threading, time

os.mkfifo(sys.argv[1])
threading.Thread(target=os.open, args=[sys.argv[1], os.O_RDONLY], daemon=True).start()
time.sleep(0.5)
if not (child := os.fork()):
    os.open(os.devnull, os.O_RDONLY)
    os._exit(0)
finished, _, _ = select.select([os.pidfd_open(child)], [], [], 60)
os.kill(child, 9)
os._exit(0 if finished else 1)
"""


def test_a_program_can_fork_while_another_thread_opens_a_file(pqsk_hidraw, tmp_path):
    command = [sys.executable, "-c", FORK_DURING_AN_OPEN, tmp_path / "pipe"]
    assert subprocess.run(command, env=pqsk_hidraw.environment(), check=False).returncode == 0
