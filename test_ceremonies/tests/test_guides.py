"""Runs the code blocks of the guides.

A page's `sh` blocks run in order as one script, in an empty folder that is also its home, but
for a stand-in for the checkout in ~/pqsk with the packages and the examples. A line
that ends in ` &` is a background job: the script goes on once the job has printed something.
`text`, `json` and `toml` blocks are illustrations. Any other block needs one of these comments on
the line before it, which also work on `sh` blocks:

    <!-- not run: WHY -->       leave the block out
    <!-- file: NAME -->         save the block under that name
    <!-- input: TEXT -->        the block's standard input, with \\n for a new line
    <!-- from: PATH -->         its lines occur in order in that file or its crate's doc test
"""

import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from packages import copy_examples, package
from pqsk._binary import find_binary
from support import REPOSITORY, SOURCE

BLOCK = re.compile(
    r"(?:^ *<!-- (?P<rule>not run|file|input|from): (?P<argument>[^\n]+?) -->\n)?"
    r"^(?P<indent> *)```(?P<language>\w*)[^\n]*\n(?P<code>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)
ILLUSTRATIONS = ("text", "json", "toml")

UNSET = ("PQSK_", "XDG_", "PYTHONPATH")

WAIT_FOR_JOB = """
wait_for_job() {
    until [ -s "$1" ]; do kill -0 "$2"; sleep 0.05; done
}
"""


def script_of(page):
    parts = [WAIT_FOR_JOB]
    for block in BLOCK.finditer(page):
        rule, argument, code = block["rule"], block["argument"], textwrap.dedent(block["code"])
        if rule == "file":
            parts.append(f"printf %s {shlex.quote(code)} > {shlex.quote(argument)}")
        elif rule == "from":
            lines = (REPOSITORY / argument).read_text().splitlines()
            source = (line.removeprefix("//!").strip() for line in lines)
            for line in filter(None, map(str.strip, code.splitlines())):
                assert line in source, f"{argument} has no such line at this point"
        elif rule != "not run" and block["language"] not in ILLUSTRATIONS:
            assert block["language"] == "sh", f"nothing checks this block:\n{code}"
            code = re.sub(
                r"^(.*) &$",
                r'job=$(mktemp); \1 > "$job" & wait_for_job "$job" $!',
                code.replace("\\\n", ""),
                flags=re.MULTILINE,
            )
            typed = f" < <(printf %b {shlex.quote(argument)})" if rule == "input" else ""
            parts.append(f"{{\n{code}}}{typed}")
    assert len(parts) > 1, "the page runs nothing"
    return "\n".join(parts)


@contextmanager
def following(page, edit=str, **environment):
    """Runs the page's script, and gives its exit status and its home while its jobs go on.

    `edit` is applied to the page and to the examples' settings. What is printed goes to ~/../log.
    """
    # A short path, as sockets will be made under it.
    with tempfile.TemporaryDirectory(prefix="guide-") as scratch:
        home, tools, log = (Path(scratch, name) for name in ("home", "bin", "log"))
        home.mkdir(mode=0o700)
        tools.mkdir()
        for file in (copy_examples(home / "pqsk") / "gitea").iterdir():
            file.write_text(edit(file.read_text()))
        (tools / "pqsk").symlink_to(find_binary())
        for name, module in {
            "python": "",
            "pqsk-kit": "-m pqsk",
            "pytest": "-m pytest -p pqsk.testing.plugin",
        }.items():
            python = shlex.join(["env", f"PYTHONPATH={SOURCE}", sys.executable])
            (tools / name).write_text(f'#!/bin/sh\nexec {python} {module} "$@"')
            (tools / name).chmod(0o755)
        env = {k: v for k, v in os.environ.items() if not k.startswith(UNSET)} | environment
        env |= {
            "PATH": f"{tools}{os.pathsep}{env['PATH']}",
            "NPM_CONFIG_USERCONFIG": str(Path.home() / ".npmrc"),
            "PQSK_REPO": str(REPOSITORY),
            "HOME": str(home),
            "TMPDIR": scratch,
            "XDG_RUNTIME_DIR": scratch,
        }
        command = [
            "bash",
            "-euxo",
            "pipefail",
            "-c",
            f'exec >"{log}" 2>&1\n{script_of(edit(page))}',
        ]
        shell = subprocess.Popen(
            command, cwd=home, env=env, stdin=subprocess.DEVNULL, start_new_session=True
        )
        try:
            yield shell.wait(timeout=600), home
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            print(log.read_text(errors="replace"))


def run(page):
    """The exit status of the page's script."""
    with following(page) as (status, _):
        return status


@pytest.mark.parametrize("guide", ["key.md", "web.md", "testing.md"])
def test_the_guide_runs(guide):
    assert run((REPOSITORY / "docs" / guide).read_text()) == 0


@pytest.mark.packaged
@pytest.mark.parametrize(("guide", "part"), [("node.md", "npm"), ("python.md", "wheel")])
def test_the_guide_runs_on_its_package(guide, part):
    package(part)
    assert run((REPOSITORY / "docs" / guide).read_text()) == 0


@pytest.mark.packaged
def test_the_readme_adds_keys_to_an_express_site():
    package("npm")
    # The reader's own site, with the two lines that the README has them add.
    site = """```sh
npm install express express-session
```
<!-- file: users.mjs -->
```js
export const findUserById = (id) => (id === 7 ? { id, name: "bob" } : undefined);
export const findUserByName = (name) => (name === "bob" ? findUserById(7) : undefined);
```
<!-- file: site.mjs -->
```js
import express from "express";
import session from "express-session";
import { keys } from "./keys.mjs";
const app = express().use(session({ secret: "s", resave: false, saveUninitialized: false }));
app.use(keys);
const bob = { userId: 7, cart: 1 };
app.post("/api/hook", express.raw({ type: "*/*" }), (req, res) => res.send(typeof req.body.length));
app.post("/api/password", (req, res) => res.json(Object.assign(req.session, bob)));
app.get("/api/me", (req, res) => res.json(req.session));
app.listen(3000, "127.0.0.1", () => console.log("ready"));
```
"""
    readme = (REPOSITORY / "README.md").read_text()
    checks = """
```sh
node site.mjs &
post() { curl -s --noproxy '*' --json "$2" "127.0.0.1:3000/api/$1" | grep "$3"; }
post hook '{}' number
post register/start '{"username": "bob"}' not_signed_in
post register/start '{"username": "carol"}' not_signed_in
python - <<'PYTHON'
from pqsk.testing import Key, Site, User
with Key() as key:
    key.set_pin("1234")
    user = User(key, site := Site("http://localhost:3000"), "bob")
    user.post("/api/password", {})
    user.register()
    assert site.get("/api/me", user.cookies)["cart"] == 1
    later = User(key, site, "bob")
    later.sign_in()
    assert site.get("/api/me", later.cookies)["userId"] == 7
PYTHON
```
"""
    assert run((site + readme + checks).replace("3000", "8351")) == 0


def test_the_rust_guide_runs_on_its_example(pqsk_start_app):
    program = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/examples/own_table"
    if not program.exists():
        pytest.skip("needs the examples that `./run_tests.sh rust` builds")
    page = (REPOSITORY / "docs/rust.md").read_text()
    origin = pqsk_start_app(program).origin
    assert run(page.replace("http://localhost:3000", origin)) == 0


def test_a_broken_guide_fails():
    assert run("```sh\npqsk no-such-command\ntrue\n```\n") != 0
    assert run("```sh\npqsk no-such-command &\n```\n") != 0
    for page in "```python\nprint()\n```\n", "<!-- from: LICENSE -->\n```rust\nfn main() {}\n```\n":
        with pytest.raises(AssertionError, match=r"nothing checks|no such line"):
            script_of(page)
