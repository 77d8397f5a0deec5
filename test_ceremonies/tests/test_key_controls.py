"""Touches that are refused, late or cancelled, pulled plugs and power cuts."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import Queue
from threading import Event

import pytest
from fido2.ctap import STATUS
from fido2.ctap2 import Ctap2
from fido2.hid import CTAPHID

from pqsk import open_socket
from pqsk.testing import Key
from support import ERR, Site, client, refused


@pytest.fixture
def site(pqsk_key):
    return Site(pqsk_key)


@pytest.fixture
def background(pqsk_key):
    with ThreadPoolExecutor() as pool:
        yield pool.submit
        pqsk_key.unplug()


@pytest.mark.key_controls
@pytest.mark.parametrize(
    ("answer", "error"), [("deny", ERR.OPERATION_DENIED), ("timeout", ERR.USER_ACTION_TIMEOUT)]
)
def test_without_a_touch_nothing_is_spent(site, answer, error):
    credential = site.register(discoverable=True)
    commits = site.key.commits
    site.key.touch_next(answer, answer)
    with refused(error):
        site.sign(credential)
    with refused(error):
        site.register(discoverable=True)
    assert site.key.commits == commits
    assert site.sign_in(credential).leaf == 0


@pytest.mark.key_controls
def test_a_waiting_key_sends_keepalives_and_signs_once_touched(site, background):
    credential, statuses = site.register(), Queue()
    site.key.touch("hold")
    asked = background(site.ask, credential, on_keepalive=statuses.put)
    while statuses.get(timeout=120) != STATUS.UPNEEDED:
        pass
    assert not asked.done()
    site.key.touch("accept")
    assert asked.result().auth_data.is_user_present()
    assert site.sign_in(credential).leaf == 1


@pytest.mark.key_controls
def test_cancelling_spends_nothing_and_keeps_the_older_credential(site, background):
    credential = site.register(discoverable=True)
    browser = client(site.key)
    for call, request in (
        (browser.get_assertion, site.begin(credential)[0]),
        (browser.make_credential, site.begin_registration(discoverable=True)[0]),
    ):
        cancel = Event()
        site.key.touch("hold")
        asked = background(call, request, cancel)
        site.key.wait_for_prompt()
        cancel.set()
        with refused(ERR.KEEPALIVE_CANCEL):
            asked.result()
    site.key.touch("accept")
    assert site.sign_in(credential).leaf == 0


def test_the_prompt_names_the_site_and_others_find_the_key_busy(site, background):
    credential = site.register()
    with closing(open_socket(site.key.socket)) as other:
        site.key.touch("hold")
        asked = background(site.sign_in, credential)
        assert "example.com" in site.key.wait_for_prompt()
        impatient = Event()
        impatient.set()
        with refused(ERR.CHANNEL_BUSY):
            other.call(CTAPHID.PING, b"hello", impatient)
        site.key.touch("accept")
        assert asked.result().leaf == 0
        assert other.ping(b"hello") == b"hello"


def test_a_client_that_leaves_frees_the_key(site, background):
    credential = site.register()

    def leave(status):
        raise ConnectionAbortedError

    site.key.touch_next("hold")
    with closing(open_socket(site.key.socket)) as other, pytest.raises(ConnectionAbortedError):
        site.ask(credential, other, on_keepalive=leave)
    assert site.sign_in(credential).leaf == 0


@pytest.mark.key_controls
def test_unplugging_during_the_prompt_spends_nothing(site, background):
    credential = site.register()
    site.key.touch("hold")
    asked = background(site.sign, credential)
    site.key.wait_for_prompt()
    site.key.unplug()
    with pytest.raises(ConnectionError):
        asked.result()
    site.key.plug_in()
    assert site.sign_in(credential).leaf == 0


@pytest.mark.key_controls
@pytest.mark.parametrize("suite", ["sdmss-128", "sdmss-128-pure"])
def test_a_power_cut_loses_at_most_a_leaf_and_never_looks_like_a_restore(pqsk_key, suite):
    site = Site(pqsk_key, suite)
    credential = site.register()
    last = site.sign_in(credential).leaf
    for step in range(7):
        pqsk_key.cut_power(step)
        with pytest.raises(ConnectionError):
            site.sign(credential)
        pqsk_key.replug()
        verified = site.sign_in(credential)
        assert (verified.tier, verified.new_epoch) == ("shallow", None), f"step {step}"
        assert verified.leaf - last in ((2,) if step == 6 else (1, 2))
        last = verified.leaf


def test_a_key_has_no_controls_unless_it_was_started_for_testing(pqsk_bin):
    with Key(command=[pqsk_bin, "key", "run", "--touch", "auto"]) as key:
        assert Ctap2(key.device).info.versions
        assert [path for path in key.socket.parent.rglob("*") if path.is_socket()] == [key.socket]
        with pytest.raises(RuntimeError, match="without test controls"):
            key.touch("deny")
