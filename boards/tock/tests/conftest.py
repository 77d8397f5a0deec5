import pytest

from pqsk_deploy import build
from pqsk_deploy.emulator.bench import BenchKey


@pytest.fixture(scope="session")
def application():
    return build.build()


@pytest.fixture
def key(application, tmp_path):
    with BenchKey(application, tmp_path / "store") as key:
        yield key
