import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("desk", "support", "page_rig")

from desk import desk  # noqa: E402, F401
from gate_rig import stack, stacks, start_application  # noqa: E402, F401
from oidc_rig import alice, app, provider  # noqa: E402, F401
from packages import express_example  # noqa: E402, F401
from page_rig import newcomer, shared_browser, visitor  # noqa: E402, F401
from serve_rig import cluster, postgres  # noqa: E402, F401
from ticket_rig import operator  # noqa: E402, F401

# The guides' installs have a home of their own, and would download everything again.
os.environ.setdefault("NPM_CONFIG_CACHE", str(Path.home() / ".npm"))
os.environ.setdefault("PIP_CACHE_DIR", str(Path.home() / ".cache/pip"))
os.environ.update(NPM_CONFIG_PREFER_OFFLINE="true", NPM_CONFIG_AUDIT="false")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Puts the tests of each shared browser together, so that a worker starts it once.

    They come last, as no other Playwright can start beside one. Chromium's short tests end the run.
    """

    def place(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return [None, "firefox", "chromium"].index(parameters.get("shared_browser"))

    items.sort(key=place)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


def _forbid_skip(report):
    """With $PQSK_NO_SKIP set, as in CI, a test that does not run has failed."""
    if report.skipped and os.environ.get("PQSK_NO_SKIP"):
        report.outcome = "failed"
        report.longrepr = f"PQSK_NO_SKIP forbids this skip: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report
