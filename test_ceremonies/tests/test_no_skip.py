"""CI relies on $PQSK_NO_SKIP to notice a missing tool."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "source",
    ["def test_it(): pytest.skip('no tool')", "pytest.importorskip('no_such_module')"],
    ids=["test", "module"],
)
def test_a_skip_fails_the_run(tmp_path, source):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_skips.py").write_text(f"import pytest\n{source}\n")
    env = {**os.environ, "PQSK_NO_SKIP": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    env["PYTHONPATH"] = str(Path(__file__).parent)
    run = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert run.returncode != 0
    assert "PQSK_NO_SKIP forbids this skip" in run.stdout
