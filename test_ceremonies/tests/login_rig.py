"""A user who has logged in to a desktop, with real polkit, PAM and gnome-keyring.

All of it runs in a private mount namespace, on its own buses, with its own accounts.
"""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from desk import Desk
from serve_rig import eventually

UID, PASSWORD = 61234, "login password"
POLKITD = "/usr/lib/polkit-1/polkitd"
TOOLS = (POLKITD, "pkttyagent", "gnome-keyring-daemon", "secret-tool", "dbus-daemon", "dbus-send")

BUS = """<busconfig><listen>unix:path={}</listen><auth>EXTERNAL</auth><policy context="default">
<allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
</policy></busconfig>"""

MACHINE = f"""
mount -t tmpfs -o mode=755 none /run && mkdir /run/dbus && cd /run && touch pqsk
mount --bind "$0" pqsk
printf '%s:x:%s:%s::/:/bin/sh\n' root 0 0 polkitd 61233 61233 alice {UID} {UID} >passwd
printf '%s:x:%s:\n' root 0 polkitd 61233 alice {UID} >group
echo "alice:$(echo '{PASSWORD}' | openssl passwd -6 -stdin):20000::::::" >shadow
for file in passwd group shadow; do mount --bind $file /etc/$file; done
for folder in /etc/pam.d /etc/polkit-1 /usr/share/polkit-1; do mount -t tmpfs none $folder; done
mkdir -m 777 /usr/share/polkit-1/actions
printf '%s required pam_unix.so nodelay\n' auth account >/etc/pam.d/polkit-1
echo ready && exec sleep infinity
"""

# Stands in for sudo and systemctl. It runs only `sudo sh`, and that without privilege.
STAND_IN = '#!/bin/sh\necho "${0##*/} $*" >>"$HOME/called"\ntest "$1" != sh || exec "$@"\n'


class Login(Desk):
    def __init__(self, binary, stack):
        super().__init__("/run/pqsk", stack)
        os.chown(self.home, UID, UID)
        for name in "sudo", "systemctl":
            (self.home / name).write_text(STAND_IN)
            (self.home / name).chmod(0o755)
        self.env["PATH"] = f"{self.home}:/usr/bin:/bin"
        self.env["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={self.home}/bus"
        self.keyring = None

        script = ("unshare", "--mount", "--propagation=private", "sh", "-ec", MACHINE, binary)
        machine = self.start(*script, stdout=subprocess.PIPE)
        assert machine.stdout.readline() == b"ready\n"
        self.root = root = ("nsenter", f"--target={machine.pid}", "--mount", f"--wdns={self.home}")
        self.prefix = (*root, f"--setuid={UID}", f"--setgid={UID}")
        for user, path in (root, "/run/dbus/system_bus_socket"), (self.prefix, self.home / "bus"):
            (self.home / "bus.conf").write_text(BUS.format(path))
            command = ("dbus-daemon", "--config-file=bus.conf", "--print-address")
            assert self.start(*user, *command, stdout=subprocess.PIPE).stdout.readline()
        self.start(*root, POLKITD, "--no-debug")
        self.await_name("--system", "org.freedesktop.PolicyKit1")

    def await_name(self, bus, name):
        ask = ("dbus-send", bus, "--print-reply", "--dest=org.freedesktop.DBus", "/")
        command = (*self.prefix, *ask, "org.freedesktop.DBus.GetNameOwner", f"string:{name}")
        eventually(
            lambda: not subprocess.run(command, env=self.env, capture_output=True).returncode
        )

    def stop_keyring(self):
        if self.keyring:
            self.keyring.kill()
            self.keyring.wait()

    def start_keyring(self, locked=False):
        self.stop_keyring()
        command = ["gnome-keyring-daemon", "--foreground", "--components=secrets"]
        command += [] if locked else ["--unlock"]
        self.keyring = self.start(*self.prefix, *command, stdin=subprocess.PIPE)
        self.keyring.stdin.write(b"" if locked else PASSWORD.encode())
        self.keyring.stdin.close()
        self.await_name("--session", "org.freedesktop.secrets")

    def agent(self, key):
        """The terminal in which polkit asks for the password on behalf of `key`."""
        ours, theirs = os.pipe()
        command = ("pkttyagent", "--process", key.pid, "--notify-fd", theirs)
        terminal, _ = self.start_in_terminal(*self.prefix, *command, pass_fds=[theirs])
        os.close(theirs)
        with os.fdopen(ours) as registered:
            registered.read()
        return terminal


@contextmanager
def logged_in(binary):
    if os.getuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs root, for a private mount namespace")
    if not all(map(shutil.which, TOOLS)):
        pytest.skip("needs apt install polkitd gnome-keyring libsecret-tools dbus-daemon dbus-bin")
    with ExitStack() as stack:
        yield Login(Path(binary).resolve(), stack)
