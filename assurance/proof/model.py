"""The signing table and the verifier's position checks of docs/protocol.md, without the hashes.

An epoch is a number: 1 for the first that is made, 2 for the next, and 0 for none. A signature is
the claims that it makes. `prove.py` gives these functions unknowns, and `cases.py` gives them
numbers, for the Rust to be compared with.
"""

from dataclasses import dataclass, replace

from logic import Term, all_of, any_of, choose, not_

NO_SIGNATURE, SHALLOW, DEEP, BACKUP = range(4)
FIRST_EPOCH, STATE_LOST, FOREIGN_EPOCH, VERIFIER_AHEAD, RENEWAL = range(5)
NEEDS_HINT, RETIRED, EXHAUSTED = 0xFC, 0xFD, 0xFE

PAST_EPOCHS = 16
"""How many epochs a version 2 record remembers."""
UNHINTED_RENEWALS = 8
"""A stale record renews without a hint while fewer epochs than this are unconfirmed."""
MOST_UNCONFIRMED = 255


@dataclass(frozen=True)
class Suite:
    """:ivar without: The name of a rule to leave out, to see whether the proof needs it."""

    version: int
    has_backup: Term
    S: Term
    D: Term
    without: str | None = None


@dataclass(frozen=True)
class Position:
    E: Term
    s: Term
    d: Term


@dataclass(frozen=True)
class Hint(Position):
    given: Term = True


@dataclass(frozen=True)
class Key(Position):
    """The key's record. Unless it `exists`, the other fields mean nothing.

    :ivar stale: Whether the present run did not make its epoch, or vouches for nothing.
    :ivar unclaimed: Whether it names no run at all. That matters only if it is stale.
    :ivar past: The epochs that it has left, the latest first.
    :ivar unconfirmed: The epochs made since a hint last named the current one.
    """

    parent: Term
    reason: Term
    exists: Term
    frozen: Term
    stale: Term
    past: tuple[Term, ...]
    unconfirmed: Term
    unclaimed: Term = False


@dataclass(frozen=True)
class Signature(Position):
    """The position after signing, and what else the key claims.

    :ivar k: How many shallow leaves it announces.
    :ivar window: Where the deep window starts whose root its path leads to.
    """

    tier: Term
    marker: Term = 0
    parent: Term = 0
    reason: Term = 0
    k: Term = 0
    has_root: Term = True
    window: Term = 0


Answer = tuple[Key, Signature]


def sign(suite: Suite, key: Key, hint: Hint, fresh: Term) -> Answer:
    """The first row that applies: the key's next record and its answer. `fresh` is a new epoch."""
    is_v2 = suite.version == 2
    # A stale record of a pure suite counts as missing. Any other renews its epoch, or skips a leaf.
    missing = any_of(not_(key.exists), all_of(not_(suite.has_backup), key.stale))
    skips = all_of(not is_v2, not_(missing), key.stale, not_(key.unclaimed))
    must_renew = all_of(key.stale, any_of(is_v2, key.unclaimed))
    renewal = RENEWAL if is_v2 else STATE_LOST
    hinted, elsewhere = hint.given, hint.E != key.E
    confirms = all_of(is_v2, hinted, not_(missing), not_(elsewhere))
    told = replace(key, unconfirmed=choose(confirms, 0, key.unconfirmed))

    def refuse(marker: int, after: Key = key) -> Answer:
        return after, Signature(0, 0, 0, NO_SIGNATURE, marker)

    def backup(after: Key) -> Answer:
        claims = Signature(after.E, after.s, after.d, BACKUP, k=suite.S)
        return after, replace(claims, parent=after.parent, reason=after.reason)

    def new_epoch(reason: int, parent: Term = hint.E) -> Answer:
        after = replace(key, E=fresh, s=0, d=0, parent=parent, reason=reason)
        after = replace(after, exists=True, frozen=False, stale=False)
        if not is_v2:
            return backup(after)
        past = choose(missing, (parent, *[0] * (PAST_EPOCHS - 1)), (key.E, *key.past[:-1]))
        count = choose(missing, 0, told.unconfirmed)
        count = choose(count < MOST_UNCONFIRMED, count + 1, count)
        return backup(replace(after, past=past, unconfirmed=count))

    def shallow(k: Term, has_root: Term) -> Answer:
        claims = Signature(key.E, key.s + 1, key.d, SHALLOW, k=k, has_root=has_root)
        return replace(told, s=key.s + 1), claims

    def deep() -> Answer:
        claims = Signature(key.E, key.s, key.d + 1, DEEP, k=suite.S, window=hint.d)
        return replace(told, d=key.d + 1), claims

    def if_backup(answer: Answer, otherwise: Answer) -> Answer:
        return choose(suite.has_backup, answer, otherwise)

    retired, freeze = refuse(RETIRED), refuse(RETIRED, replace(key, frozen=True))
    skip = backup(replace(key, s=key.s + (suite.without != "the skip")))
    has_room = any_of(
        not is_v2, suite.without == "the limit of 2a", key.unconfirmed < UNHINTED_RENEWALS
    )
    repeat = choose(
        all_of(not is_v2, key.stale), choose(skips, skip, new_epoch(renewal)), backup(key)
    )
    rows: dict[str, tuple[Term, Answer]] = {
        "row 1": (all_of(not_(missing), key.frozen), retired),
        "row 2a": (
            all_of(not_(hinted), not_(missing), must_renew, has_room),
            new_epoch(renewal, parent=key.E),
        ),
        "row 2": (
            all_of(not_(hinted), any_of(missing, must_renew)),
            if_backup(refuse(NEEDS_HINT), retired),
        ),
        "row 3a": (all_of(not_(hinted), skips), skip),
        "row 3": (not_(hinted), shallow(suite.S, True)),
        "row 4": (missing, if_backup(new_epoch(STATE_LOST), retired)),
        "row 5": (all_of(elsewhere, key.parent == hint.E), if_backup(repeat, freeze)),
        "row 5a": (
            all_of(is_v2, elsewhere, any_of(*(epoch == hint.E for epoch in key.past))),
            new_epoch(RENEWAL),
        ),
        "row 6": (elsewhere, if_backup(new_epoch(FOREIGN_EPOCH), freeze)),
        "row 7": (
            any_of(hint.s > key.s, hint.d > key.d),
            if_backup(new_epoch(VERIFIER_AHEAD), freeze),
        ),
        "row 7a": (must_renew, new_epoch(renewal)),
        "row 7b": (skips, skip),
        "row 8": (key.s - hint.s < suite.S, shallow(key.s + 1 - hint.s, hint.d != key.d)),
        "row 9": (key.d - hint.d < suite.D, deep()),
    }
    renews = is_v2 and suite.without != "the renewal of 10"
    answer = new_epoch(RENEWAL) if renews else if_backup(backup(key), refuse(EXHAUSTED))
    for name, (applies, outcome) in reversed(rows.items()):
        if name != suite.without:
            answer = choose(applies, outcome, answer)
    return answer


def accepts(suite: Suite, record: Position, signature: Signature) -> Term:
    """Whether a verifier at `record` takes a signature that the key made. It then moves there."""

    def rule(name: str, holds: Term) -> Term:
        return True if name == suite.without else holds

    same_epoch = signature.E == record.E
    shallow = all_of(
        same_epoch,
        rule("an unspent leaf", signature.s > record.s),
        rule("the shallow reach", signature.s <= record.s + signature.k),
        signature.d >= record.d,
        # Without a root, the verifier hashes its own deep counter.
        rule("the hashed deep counter", any_of(signature.has_root, signature.d == record.d)),
    )
    deep = all_of(
        same_epoch,
        rule("a deep signature's shallow counter", signature.s >= record.s),
        signature.d > record.d,
        signature.d <= record.d + suite.D,
        # The path leads to no other window's root.
        signature.window == record.d,
    )
    in_epoch = all_of(same_epoch, signature.s >= record.s, signature.d >= record.d)
    in_child = all_of(
        not_(same_epoch),
        rule("the parent", signature.parent == record.E),
        signature.reason != FIRST_EPOCH,
    )
    backup = all_of(suite.has_backup, any_of(in_child, all_of(suite.version == 1, in_epoch)))
    return any_of(
        all_of(signature.tier == SHALLOW, shallow),
        all_of(signature.tier == DEEP, deep),
        all_of(signature.tier == BACKUP, backup),
    )
