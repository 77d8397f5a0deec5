"""Compiles the extension of `pqsk.server` into the wheel. An editable install goes without."""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Extension(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        library = os.environ.get("PQSK_EXTENSION") or _compile(Path(self.root).parent)
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["force_include"][library] = "pqsk/server/_core.abi3.so"
        build_data.update(tag=f"cp311-abi3-{platform}", pure_python=False)


def _compile(checkout: Path) -> str:
    if not shutil.which("cargo"):
        raise RuntimeError("cargo is missing. Install Rust with rustup, or a wheel from dist/.")
    command = ["cargo", "build", "--locked", "--profile=python", "--package=pqsk-python"]
    output = subprocess.check_output(
        [*command, "--message-format=json-render-diagnostics"], cwd=checkout
    )
    # The last line says that the build is over, and the one before names its product.
    return str(json.loads(output.splitlines()[-2])["filenames"][0])
