"""The container image, unpacked by umoci and run as its own user, with nothing outside its root."""

import json
import os
import shutil

import pytest

from packages import package, run
from serve_rig import call, ready, running

pytestmark = pytest.mark.packaged


def test_the_unpacked_root_serves_as_an_ordinary_user(tmp_path):
    if not shutil.which("umoci"):
        pytest.skip("needs umoci")
    run("tar", "-xf", package("oci"), cwd=tmp_path)
    docker = json.loads((tmp_path / "manifest.json").read_text())[0]
    assert all((tmp_path / blob).exists() for blob in [docker["Config"], *docker["Layers"]])
    is_root = os.geteuid() == 0
    image = "--image", f".:{docker['RepoTags'][0]}"
    run("umoci", "unpack", *([] if is_root else ["--rootless"]), *image, "bundle", cwd=tmp_path)
    config = json.loads((tmp_path / docker["Config"]).read_text())["config"]
    root, (user, group) = tmp_path / "bundle/rootfs", config["User"].split(":")

    become = "set{}id" if is_root else "map-{}"
    names = ("u", "g") if is_root else ("user", "group")
    ids = [f"--{become.format(name)}={id}" for name, id in zip(names, (user, group), strict=True)]
    pqsk = ["env", "-i", *config["Env"], "PQSK_LISTEN=127.0.0.1:0", shutil.which("unshare"), *ids]
    pqsk += [f"--root={root}", f"--wd={config['WorkingDir']}", *config["Entrypoint"]]
    with running(pqsk + config["Cmd"], tmp_path) as server:
        address, _ = ready(server)
        run(*pqsk, "admin", "client", "add", "wiki", "--redirect-uri", "https://wiki.example/cb")
        assert call(address, "GET", "/oidc/jwks").json["keys"][0]["alg"] == "RS256"
    assert (root / "data/pqsk.db.secret").stat().st_uid != 0
