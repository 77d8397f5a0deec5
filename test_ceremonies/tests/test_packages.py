"""Each package, installed outside the checkout. The sites' own tests run the wheel and npm's."""

import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from packages import DIST, PATTERNS, package, run
from pqsk.testing import Key, User
from support import FIXTURE, REPOSITORY

pytestmark = pytest.mark.packaged


def assert_demo_runs(program, folder):
    assert re.search(r"sign in +backup", run(program, "demo", cwd=folder, env={"HOME": folder}))


def test_every_package_has_its_checksum_and_the_one_version():
    version = re.search(r'(?m)^version = "(.*)"', (REPOSITORY / "Cargo.toml").read_text())[1]
    names = [package(part).name for part in PATTERNS]
    checked = run("sha256sum", "--check", "SHA256SUMS", cwd=DIST).splitlines()
    assert {f"{name}: OK" for name in names} <= set(checked)
    assert len(checked) == len(list(DIST.iterdir())) - 1
    assert all(version in name for name in names)


def test_the_archive(tmp_path):
    run("tar", "-xf", package("tar"), "--strip-components=1", cwd=tmp_path)
    assert_demo_runs(tmp_path / "pqsk", tmp_path)


def test_the_debian_package(tmp_path):
    deb, root = package("deb"), tmp_path / "root"
    assert "libc6 (>=" in run("dpkg-deb", "--field", deb, "Depends")
    (root / "var/lib/dpkg").mkdir(parents=True)
    (root / "var/lib/dpkg/status").touch()
    dpkg = ["dpkg", f"--root={root}", f"--log={tmp_path}/log", "--force-not-root,depends,bad-path"]
    run(*dpkg, "--install", deb)
    usr = root / "usr"
    assert_demo_runs(usr / "bin/pqsk", tmp_path)

    files = {str(path.relative_to(usr)) for path in usr.rglob("*")}
    pages = {f"share/man/man1/pqsk{page}.1.gz" for page in ("", "-serve", "-key-run")}
    shells = {"share/zsh/vendor-completions/_pqsk", "share/fish/vendor_completions.d/pqsk.fish"}
    assert pages | shells | {"lib/udev/rules.d/70-pqsk.rules"} <= files
    assert r"\-\-origin" in run("zcat", usr / "share/man/man1/pqsk-serve.1.gz")
    assert "pqsk" in run("bash", "-ec", ". share/bash-completion/*/pqsk; complete -p pqsk", cwd=usr)
    for unit, command in ("user/pqsk-key", "key run"), ("system/pqsk", "serve"):
        text = (usr / f"lib/systemd/{unit}.service").read_text()
        assert f"\nExecStart=/usr/bin/pqsk {command}" in text

    run(*dpkg, "--remove", "pqsk")
    assert not usr.exists()


def test_the_firmware_signs_in_from_its_file(pqsk_server, monkeypatch):
    image = package("firmware")
    assert len(list(DIST.glob("*-embassy.*"))) == 3
    monkeypatch.syspath_prepend(REPOSITORY / "boards/deploy")
    if not pytest.importorskip("pqsk_deploy.emulator.renode.link").is_available():
        pytest.skip("needs Renode, or micromamba to install it")
    emulate = [sys.executable, str(REPOSITORY / "deploy.py"), "emulate", "--runtime", "embassy"]
    with Key("--image", str(image), "--cryptocell", "absent", command=emulate) as key:
        user = User(key, pqsk_server)
        user.register()
        assert user.sign_in()["tier"] == "shallow"


def test_the_wheel_holds_the_browser_module():
    with zipfile.ZipFile(package("wheel")) as wheel:
        module = wheel.read("pqsk/static/pqsk.js")
    assert module == (REPOSITORY / "relying_party/web/pqsk.js").read_bytes()


@pytest.fixture
def git_url():
    if not (REPOSITORY / ".git").exists():
        pytest.skip("needs a checkout made by git")
    return REPOSITORY.as_uri(), run("git", "rev-parse", "HEAD", cwd=REPOSITORY).strip()


def test_pip_installs_from_git(git_url, tmp_path):
    source = "git+{}@{}#subdirectory=test_ceremonies".format(*git_url)
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, source)
    assert (tmp_path / "pqsk/static/pqsk.js").stat().st_size > 1000
    loaded = run(sys.executable, "-c", "import pqsk.server._core as c; print(c)", cwd=tmp_path)
    assert str(tmp_path) in loaded
    replay = [tmp_path / "bin/pqsk-kit", "replay", "--python-only", FIXTURE]
    assert "ceremonies verify" in run(*replay, env={"PYTHONPATH": tmp_path})


def test_npm_installs_from_git(git_url, tmp_path):
    package("npm")
    # That build has just compiled the WebAssembly by the same script, so this one reuses it.
    cargo = tmp_path / "cargo"
    cargo.write_text(f'#!/bin/sh\n[ "$1" = build ] || exec "{shutil.which("cargo")}" "$@"')
    cargo.chmod(0o755)
    (tmp_path / "package.json").write_text("{}")
    source = "git+{}#{}::path:relying_party/node".format(*git_url)
    target = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")).absolute()
    env = {"CARGO_TARGET_DIR": target, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    run("npm", "install", source, cwd=tmp_path, env=env)
    script = """new (require("pqsk").RelyingParty)({origins: ["https://a.example"],
        store: {load() {}, replace() {}}}).generateAuthenticationOptions().then(console.log)"""
    assert "rpId: 'a.example'" in run("node", "-e", script, cwd=tmp_path)


def test_cargo_installs_from_git(git_url, tmp_path):
    # The tests' own profile and folder, so that the dependencies are compiled already.
    target = os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")
    url, commit = git_url
    where = ["--git", url, "--rev", commit, "--root", tmp_path, "--target-dir", target]
    run("cargo", "install", "--quiet", "--locked", "--debug", *where, "pqsk", timeout=3600)
    assert_demo_runs(tmp_path / "bin/pqsk", tmp_path)
