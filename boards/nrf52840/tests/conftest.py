from contextlib import ExitStack, closing

import pytest

from pqsk_deploy import bare_metal
from pqsk_deploy.emulator.bench import RenodeKey
from pqsk_deploy.emulator.renode import link
from pqsk_deploy.emulator.renode.chip import CryptoCell
from pqsk_deploy.layout import BOARDS
from support import restore


@pytest.fixture(scope="session")
def code():
    return bare_metal.build()


@pytest.fixture(scope="session")
def image(code):
    return bare_metal.assemble(code, BOARDS[0])


@pytest.fixture(scope="session")
def has_renode():
    if not link.is_available():
        pytest.skip("needs Renode, or micromamba to install it")


@pytest.fixture(scope="session")
def renode(has_renode):
    with closing(link.Renode()) as renode:
        yield renode


@pytest.fixture
def plug_in(renode, image, tmp_path):
    """Each call unplugs the key before."""
    with ExitStack() as stack:

        def plug_in(store=tmp_path / "store", image=image, cryptocell=CryptoCell.ABSENT):
            stack.close()
            return stack.enter_context(RenodeKey(renode, image, store, cryptocell))

        yield plug_in


@pytest.fixture
def saved(tmp_path):
    """Ask for it before `key`."""
    return restore(tmp_path / "store", 1)[0]


@pytest.fixture
def key(plug_in):
    return plug_in()
