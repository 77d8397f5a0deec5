"""Someone who makes accounts on a site, and answers it honestly or not."""

import os
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from ..._input import decode_base64, parsing
from ._answer import Answer, Edit, Json, client_data, put
from ._reach import Busy, Reach, Unusable, Visit
from ._signers import ALGORITHMS, Signer, new_signer

MAX_WAIT = 45
"""Seconds in all that a site may ask a run to wait."""

HONEST = put()


class Refused(Exception):
    """The site refused an honest ceremony."""

    def __init__(self, visit: Visit) -> None:
        ceremony = "registration" if visit.function == "register" else "sign-in"
        super().__init__(f"an honest {ceremony} failed: {visit.received}")
        self.visit = visit


@dataclass
class Account:
    """An account with one credential.

    :ivar habit: What its key does in every answer.
    """

    name: str
    id: bytes
    key: Signer
    handle: bytes
    habit: Edit
    counter: int = 10


class Tester:
    """
    :ivar offered: The site's algorithms, in its order.
    :ivar usual: The algorithm of every case that is about something else.
    :ivar challenge: The last that the site sent.
    """

    def __init__(self, reach: Reach) -> None:
        self.reach = reach
        self.offered: list[int] = []
        self.usual: int | None = None
        self.challenge = b""
        self.waited = 0
        self._accounts: dict[object, Account] = {}
        self._advice = ""

    def begin(self) -> None:
        """Finds an algorithm with which an honest user can register and sign in."""
        refusals, tried = [], set()
        while True:
            try:
                self.account()
            except Refused as refusal:
                refusals.append(refusal)
            else:
                return
            tried.add(self.usual)
            left = [known for known in ALGORITHMS if known in self.offered and known not in tried]
            if not left or len(refusals) == 3:
                raise Unusable(f"{refusals[0]}{self._advice}")
            self.usual = left[0]

    def account(self, label: object = None) -> Account:
        """An account that has signed in, which cases share. A number names its algorithm."""
        label = None if label == self.usual else label
        if label not in self._accounts:
            habit = put(key=new_signer(label)) if isinstance(label, int) else HONEST
            self._accounts[label] = self.new_account(habit, once=True)
        return self._accounts[label]

    def new_account(self, habit: Edit = HONEST, *, once: bool = False) -> Account:
        """Registers and signs in, or raises `Refused`. With `once`, only registers by `habit`."""
        visit, account = self.register(habit)
        if not (visit.accepted and account):
            raise Refused(visit)
        account.habit = HONEST if once else habit
        self.must_sign_in(account)
        return account

    def must_sign_in(self, account: Account, edit: Edit = HONEST) -> None:
        if not (visit := self.sign_in(account, edit)).accepted:
            raise Refused(visit)

    def control(self, function: str) -> None:
        """An honest ceremony, without which the refusals before it show nothing."""
        if function != "register":
            self.must_sign_in(self.account())
        elif not (visit := self.register()[0]).accepted:
            raise Refused(visit)

    def forget_accounts(self) -> None:
        """For when the site may have locked or damaged them."""
        self._accounts.clear()

    def register(self, edit: Edit = HONEST, demands: bool = False) -> tuple[Visit, Account | None]:
        made: list[Answer] = []

        def respond(options: Json, origin: str) -> Json:
            with parsing("what the site gave as options"):
                listed = [int(entry["alg"]) for entry in options["pubKeyCredParams"]]
                self.offered = list(dict.fromkeys(listed or [-7, -257]))[:64]
                handle = decode_base64(options["user"]["id"])
                client, rp_id = self._read(True, options, options["rp"].get("id"), origin)
                asks = (options.get("extensions") or {}).get("credProps")
            self.usual = self.usual or next((a for a in ALGORITHMS if a in self.offered), None)
            if self.usual is None:
                raise Unusable(f"the kit knows none of the site's algorithms, {self.offered}")
            honest = Answer(True, client, rp_id, os.urandom(32), new_signer(self.usual), handle, 10)
            outputs = {"credProps": {"rk": True}} if asks else {}
            made.append(edit(replace(honest, client_extensions=outputs)))
            return made[-1].to_json()

        visit = self._run(
            lambda: Visit("register", f"check-{secrets.token_hex(5)}", respond, demands)
        )
        if not made:
            return visit, None
        return visit, Account(visit.name, made[-1].id, made[-1].key, made[-1].handle or b"", HONEST)

    def sign_in(
        self,
        account: Account,
        edit: Edit = HONEST,
        function: str = "sign_in",
        demands: bool = False,
        twice: bool = False,
    ) -> Visit:
        is_missing = False

        def respond(options: Json, origin: str) -> Json:
            nonlocal is_missing
            with parsing("what the site gave as options"):
                client, rp_id = self._read(False, options, options.get("rpId"), origin)
                listed = [decode_base64(c["id"]) for c in options.get("allowCredentials") or []]
            size = len(account.id) if account.key.model else None  # A hint follows an sd-MSS ID.
            own = [each for each in listed if each[:size] == account.id]
            is_missing = bool(listed and not own)
            used = own[0] if own else account.id
            key = account.key.hinted(used[len(account.id) :])
            account.counter += 10
            counter = 0 if key.model else account.counter
            honest = Answer(False, client, rp_id, used, key, account.handle, counter)
            return edit(account.habit(honest)).to_json()

        visit = self._run(lambda: Visit(function, account.name, respond, demands, twice))
        if is_missing:
            visit.received = "options that list other credentials, so no browser would answer"
            raise Refused(visit)
        return visit

    def _read(
        self, creates: bool, options: Json, rp_id: str | None, origin: str
    ) -> tuple[Json, str]:
        host = urlsplit(origin).hostname or ""
        if rp_id and not f".{host}".endswith(f".{rp_id}"):
            self._advice = f". Its RP ID is {rp_id}: give the address that it is set up for"
        self.challenge = decode_base64(options["challenge"])
        return client_data(creates, self.challenge, origin), rp_id or host

    def _run(self, new_visit: Callable[[], Visit], tries: int = 3) -> Visit:
        try:
            self.reach.run(visit := new_visit())
        except Busy as busy:
            if tries == 1 or busy.seconds is None or self.waited + busy.seconds > MAX_WAIT:
                raise
            self.waited += busy.seconds
            time.sleep(busy.seconds)
            return self._run(new_visit, tries - 1)
        return visit
