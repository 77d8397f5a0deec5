#!/usr/bin/env python3
"""Prints what the model says in every small state and in large random ones, as lines of JSON.

pq_sig's test `the_model_agrees` puts each line to the Rust. A line with `verifiers` also says which
of those positions accept the signature, and for it the test signs and verifies in earnest.
"""

import json
import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from model import (
    FIRST_EPOCH,
    FOREIGN_EPOCH,
    MOST_UNCONFIRMED,
    NO_SIGNATURE,
    PAST_EPOCHS,
    RENEWAL,
    UNHINTED_RENEWALS,
    Hint,
    Key,
    Position,
    Suite,
    accepts,
    sign,
)

KINDS = [(1, False), (1, True), (2, True)]
EPOCH, PARENT, EARLIER, OLDEST, FOREIGN, FRESH = range(1, 7)
NO_PAST = (0,) * PAST_EPOCHS
NO_RECORD = Key(EPOCH, 0, 0, 0, FIRST_EPOCH, False, False, False, NO_PAST, 0)
NO_HINT = Hint(EPOCH, 0, 0, given=False)
RANDOM_CASES = 3000

Case = tuple[Suite, Key, Hint, list[Position]]


def keys(suite: Suite, s: int, d: int) -> Iterator[Key]:
    """Every kind of record at these counters."""
    first = replace(NO_RECORD, s=s, d=d, exists=True)
    later = replace(first, parent=PARENT, reason=FOREIGN_EPOCH)
    kinds = [first, later, replace(first, frozen=True)]
    if suite.version == 2:
        past = (PARENT, *[EARLIER] * (PAST_EPOCHS - 2), OLDEST)
        counts = (UNHINTED_RENEWALS - 1, UNHINTED_RENEWALS, MOST_UNCONFIRMED)
        kinds += [replace(later, reason=RENEWAL, past=past, unconfirmed=n) for n in counts]
    for key, stale in product(kinds, (False, True)):
        yield replace(key, stale=stale)
        if stale and suite.version == 1:
            yield replace(key, stale=True, unclaimed=True)


def small() -> Iterator[Case]:
    """Every record and hint whose counters are within a window of each other, or just past one."""
    for (version, has_backup), size in product(KINDS, (1, 2)):
        suite = Suite(version, has_backup, S=size, D=2)
        counters = list(product(range(size + 2), range(suite.D + 2)))
        hints = [NO_HINT, *(Hint(EPOCH, s, d) for s, d in counters)]
        hints += [Hint(e, s, s) for e in (PARENT, EARLIER, OLDEST, FOREIGN) for s in (0, 3)]
        verifiers = [Position(hint.E, hint.s, hint.d) for hint in hints[1:]]
        records = [NO_RECORD, *(key for s, d in counters for key in keys(suite, s, d))]
        seen = set()
        for key, hint in product(records, hints):
            signature = sign(suite, key, hint, FRESH)[1]
            yield suite, key, hint, [] if signature in seen else verifiers
            seen.add(signature)


def large(rng: random.Random) -> Case:
    """Any window sizes and counters, with the hint and the verifiers near a window's edge."""
    suite = Suite(*rng.choice(KINDS), S=1 << rng.randrange(6), D=1 << rng.randint(1, 10))
    s, d = (rng.randrange(2000, 2**31 - 2000) for _ in range(2))

    def near(size: int) -> int:
        return rng.choice([-1, 0, 0, 1, rng.randrange(size), size - 1, size, size + 1])

    def position() -> Position:
        epoch = rng.choice([*[EPOCH] * 12, PARENT, EARLIER, OLDEST, FOREIGN])
        return Position(epoch, s - near(suite.S), d - near(suite.D))

    key, at = rng.choice([NO_RECORD, *keys(suite, s, d)]), position()
    hint = Hint(at.E, at.s, at.d) if rng.random() < 0.9 else NO_HINT
    # Real signatures under tall windows are slow.
    is_signed = rng.random() < 8 / max(suite.D, 16)
    return suite, key, hint, [at, *(position() for _ in range(3))] if is_signed else []


def main() -> None:
    rng = random.Random(0)
    for suite, key, hint, verifiers in (*small(), *(large(rng) for _ in range(RANDOM_CASES))):
        after, signature = sign(suite, key, hint, FRESH)
        if signature.tier == NO_SIGNATURE:
            verifiers = []
        line = {
            **{"suite": vars(suite), "key": vars(key), "hint": vars(hint), "fresh": FRESH},
            **{"after": vars(after), "signature": vars(signature)},
            "verifiers": [
                {**vars(at), "accepts": accepts(suite, at, signature)} for at in verifiers
            ],
        }
        print(json.dumps(line))


if __name__ == "__main__":
    main()
