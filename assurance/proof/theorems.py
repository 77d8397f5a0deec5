"""The guarantees of docs/protocol.md about `model.py`, for all window sizes and all histories.

Each is an induction: an invariant holds at registration, every event keeps it, and it implies the
guarantee. The unknowns stand for any state. A hint is any position of any epoch made so far,
unless a theorem says otherwise.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import z3
from logic import Term, all_of, any_of, choose, implies, not_
from model import (
    BACKUP,
    DEEP,
    FIRST_EPOCH,
    FOREIGN_EPOCH,
    MOST_UNCONFIRMED,
    NO_SIGNATURE,
    PAST_EPOCHS,
    SHALLOW,
    UNHINTED_RENEWALS,
    VERIFIER_AHEAD,
    Hint,
    Key,
    Position,
    Signature,
    Suite,
    accepts,
    sign,
)

ROLLBACK = "1: a store that is put back from `none` into `none` keeps the invariant"
"""False: it is limit 6, and breaks what the owner vouched."""

MEMORY, DISK, NONE = range(3)
"""The software key's modes."""


@dataclass(frozen=True)
class Theorem:
    name: str
    given: Term
    claim: Term


def unknown_key(name: str) -> Key:
    fields = [
        *z3.Ints([f"{name}.{field}" for field in ("E", "s", "d", "parent", "reason")]),
        *z3.Bools([f"{name}.{field}" for field in ("exists", "frozen", "stale")]),
        tuple(z3.IntVector(f"{name}.past", PAST_EPOCHS)),
        z3.Int(f"{name}.unconfirmed"),
        z3.Bool(f"{name}.unclaimed"),
    ]
    return Key(*fields)


def hint_of(position: Position) -> Hint:
    return Hint(position.E, position.s, position.d)


def not_after(early: Position, late: Position) -> Term:
    within = all_of(early.E == late.E, early.s <= late.s, early.d <= late.d)
    return any_of(early.E < late.E, within)


class Proof:
    """One request in any state: `key` answers `hint`, and a verifier holds `record`."""

    def __init__(self, version: int, without: str | None = None) -> None:
        has_backup = True if version == 2 else z3.Bool("has_backup")
        self.suite = Suite(version, has_backup, z3.Int("S"), z3.Int("D"), without)
        self.fresh = z3.Int("fresh")
        self.key = unknown_key("key")
        self.registered = Key(1, 0, 0, 0, FIRST_EPOCH, True, False, False, (0,) * PAST_EPOCHS, 0)
        self.hint = Hint(
            z3.Int("hint.E"), z3.Int("hint.s"), z3.Int("hint.d"), z3.Bool("hint.given")
        )
        self.record = Position(*z3.Ints("record.E record.s record.d"))
        self.after, self.answer = sign(self.suite, self.key, self.hint, self.fresh)
        # Any signature that was made earlier, and may arrive now.
        claims = z3.Ints("old.E old.s old.d old.tier old.marker old.parent old.reason old.k")
        self.old = Signature(*claims, *z3.Bools("old.has_root"), *z3.Ints("old.window"))
        self.always = all_of(
            self.suite.S >= 1,
            self.suite.D >= 1,
            self.is_sound(self.key, self.fresh),
            self.was_issued(self.hint, self.fresh),
            self.was_issued(self.record, self.fresh),
        )

    def theorems(self) -> Iterator[Theorem]:
        yield from self.soundness()
        yield from self.no_leaf_signs_twice()
        yield from self.only_the_keys_keys()
        yield from self.no_lockout()
        if self.suite.version == 1:
            yield from self.losses_of_a_pure_suite()
            yield from self.copies_show()
        else:
            yield from self.backup_keys_retire()
            yield from self.no_false_warning()

    def was_issued(self, position: Position, fresh: Term) -> Term:
        return all_of(position.E >= 1, fresh > position.E, position.s >= 0, position.d >= 0)

    def is_sound(self, key: Key, fresh: Term) -> Term:
        """True of every record that is ever written, and so of every copy of one."""
        return all_of(
            self.was_issued(key, fresh),
            key.parent >= 0,
            key.parent < key.E,
            (key.parent == 0) == (key.reason == FIRST_EPOCH),
            implies(self.suite.has_backup, not_(key.frozen)),
            key.unconfirmed >= 0,
            key.unconfirmed <= MOST_UNCONFIRMED,
        )

    def was_made(self, signature: Signature, fresh: Term) -> Term:
        """True of every signature that is ever released."""
        return all_of(
            self.was_issued(signature, fresh),
            signature.parent < signature.E,
            signature.k >= 1,
            signature.k <= self.suite.S,
            any_of(
                signature.tier == SHALLOW, all_of(signature.k == self.suite.S, signature.has_root)
            ),
        )

    def soundness(self) -> Iterator[Theorem]:
        later, signed = self.fresh + 1, self.answer.tier != NO_SIGNATURE
        yield Theorem("a new record is sound", True, self.is_sound(self.registered, 2))
        yield Theorem(
            "signing leaves a sound record and signature",
            self.always,
            all_of(
                self.is_sound(self.after, later), implies(signed, self.was_made(self.answer, later))
            ),
        )

    def no_leaf_signs_twice(self) -> Iterator[Theorem]:
        """Of any one leaf: once it has signed, no record that the key would use is before it."""
        epoch, tier, index = z3.Ints("leaf.E leaf.tier leaf.index")
        spent = z3.Bool("leaf.spent")

        def counter(position: Position) -> Term:
            return choose(tier == SHALLOW, position.s, position.d)

        def invariant(key: Key, spent: Term, fresh: Term) -> Term:
            in_use = all_of(key.exists, not_(key.stale), epoch == key.E)
            return implies(spent, all_of(epoch < fresh, implies(in_use, index < counter(key))))

        key, answer = self.key, self.answer
        signs = all_of(answer.tier == tier, epoch == answer.E, index == counter(answer) - 1)
        is_leaf = any_of(tier == SHALLOW, tier == DEEP)
        given = all_of(self.always, is_leaf, invariant(key, spent, self.fresh))
        yield Theorem("1: no leaf signs twice", given, not_(all_of(spent, signs)))
        yield Theorem(
            "1: signing keeps the invariant",
            given,
            invariant(self.after, any_of(spent, signs), self.fresh + 1),
        )
        yield Theorem(
            "1: losing the record keeps the invariant",
            given,
            invariant(replace(key, exists=False), spent, self.fresh),
        )
        # A start, on any store that was ever written: this one, an older one, or another copy.
        # Runs are numbered as they are drawn. The lasting one is 0 unless `none` used it last.
        mode, made_by, lasting, drawn = z3.Ints("mode copy.run copy.lasting drawn")
        run = choose(all_of(mode == NONE, lasting != 0), lasting, drawn)
        copy = unknown_key("copy")
        stale = choose(self.suite.has_backup, any_of(mode == MEMORY, made_by != run), mode != NONE)
        started = all_of(given, self.is_sound(copy, self.fresh), made_by < drawn, lasting < drawn)
        is_kept = invariant(replace(copy, stale=stale), spent, self.fresh)
        yield Theorem(
            "1: a restore or a copy keeps the invariant under `memory` and `disk`",
            all_of(started, any_of(mode == MEMORY, mode == DISK)),
            is_kept,
        )
        yield Theorem(
            "1: and with a backup under `none`, once another mode has used the store",
            all_of(started, self.suite.has_backup, mode == NONE, lasting == 0),
            is_kept,
        )
        yield Theorem(ROLLBACK, all_of(started, mode == NONE), is_kept)
        yield Theorem(
            "1: a stale record comes into use only in an epoch that no other copy has",
            all_of(self.always, key.stale, not_(self.after.stale)),
            self.fresh == self.after.E,
        )
        if self.suite.version == 1:
            yield Theorem(
                "1: an epoch that names no run is never announced again",
                all_of(self.always, key.stale, key.unclaimed, answer.tier != NO_SIGNATURE),
                self.fresh == answer.E,
            )
        # Under `memory` every record is stale, so this holds whatever is resumed.
        always_stale = all_of(self.always, key.stale)
        yield Theorem(
            "1: a stale record uses no leaf, and a pure one is left as it was",
            always_stale,
            all_of(
                any_of(answer.tier == BACKUP, answer.tier == NO_SIGNATURE),
                self.after.frozen == key.frozen,
            ),
        )

    def only_the_keys_keys(self) -> Iterator[Theorem]:
        """Of any one slot of the window: it holds the key's own leaf for the record's position."""
        value, number = z3.DeclareSort("Value"), z3.IntSort()
        leaf, root = (z3.Function(name, number, number, value) for name in ("Leaf", "Root"))
        held, held_root = z3.Array("held", number, value), z3.Const("held_root", value)
        suite, record, old, slot = self.suite, self.record, self.old, z3.Int("slot")

        source = slot + old.s - record.s
        in_window = all_of(source >= 0, source < suite.S)
        given = all_of(
            self.always,
            self.was_made(old, self.fresh),
            accepts(suite, record, old),
            slot >= 0,
            slot < suite.S,
            implies(in_window, held[source] == leaf(record.E, record.s + source)),
            held_root == root(record.E, record.d),
        )
        new_leaf = choose(slot < suite.S - old.k, held[source], leaf(old.E, old.s + slot))
        new_root = choose(old.has_root, root(old.E, old.d), held_root)
        yield Theorem("2: only the key's leaves", given, new_leaf == leaf(old.E, old.s + slot))
        yield Theorem("2: only the key's root", given, new_root == root(old.E, old.d))
        yield Theorem("2: never back", given, not_after(record, old))
        yield Theorem(
            "2: no leaf is accepted twice",
            all_of(given, old.tier != BACKUP),
            not_(accepts(suite, old, old)),
        )

    def no_lockout(self) -> Iterator[Theorem]:
        suite, given = self.suite, all_of(self.always, self.suite.has_backup)
        key, first = sign(suite, self.key, hint_of(self.record), self.fresh)
        later, second = sign(suite, key, hint_of(first), self.fresh + 1)
        third = sign(suite, later, hint_of(second), self.fresh + 2)[1]
        yield Theorem(
            "3: a hinted ceremony verifies from any state",
            given,
            accepts(suite, self.record, first),
        )
        stays_stale = all_of(suite.version == 1, key.stale)
        yield Theorem(
            "3: the next is shallow, or on a stale record the one after, if leaves may sign",
            all_of(given, not_(stays_stale)),
            choose(key.stale, third.tier, second.tier) == SHALLOW,
        )

    def copies_show(self) -> Iterator[Theorem]:
        """Of a record that skips leaves, as each of version 1 does under `memory`."""
        key, record, hint, answer = self.key, self.record, self.hint, self.answer
        skips = all_of(self.suite.has_backup, key.exists, key.stale, not_(key.unclaimed))
        given = all_of(self.always, skips)
        in_step = all_of(key.E == record.E, not_after(record, key))
        is_honest = implies(hint.given, all_of(hint.E == key.E, not_after(hint, record)))
        yield Theorem(
            "10: one copy verifies at one touch, in its epoch and with a higher s",
            all_of(given, in_step, is_honest),
            all_of(accepts(self.suite, record, answer), answer.E == key.E, answer.s > record.s),
        )
        is_current = implies(hint.given, all_of(not_after(hint, record), not_after(record, hint)))
        warns = any_of(answer.s <= record.s, answer.reason == VERIFIER_AHEAD)
        yield Theorem(
            "10: a copy that is behind never verifies without a warning",
            all_of(given, key.E == record.E, key.s < record.s, is_current),
            implies(accepts(self.suite, record, answer), warns),
        )

    def losses_of_a_pure_suite(self) -> Iterator[Theorem]:
        suite, record, losses = self.suite, self.record, z3.Int("losses")

        def capped(count: Term, most: Term) -> Term:
            return choose(count < 0, 0, choose(count > most, most, count))

        def has_lost(key: Key, count: Term) -> Term:
            return all_of(
                all_of(key.exists, not_(key.frozen), not_(key.stale), key.E == record.E),
                key.s - record.s == capped(count, suite.S),
                key.d - record.d == capped(count - suite.S, suite.D),
            )

        def is_out(key: Key) -> Term:
            lead = all_of(key.s - record.s >= suite.S, key.d - record.d >= suite.D)
            return all_of(key.E == record.E, lead)

        pure = all_of(self.always, not_(suite.has_backup), losses >= 0)
        given = all_of(pure, has_lost(self.key, losses))
        key, answer = sign(suite, self.key, hint_of(record), self.fresh)
        yield Theorem("4: each loss is counted", given, has_lost(key, losses + 1))
        yield Theorem(
            "4: exactly S + D - 1 losses are tolerated",
            given,
            accepts(suite, record, answer) == (losses <= suite.S + suite.D - 1),
        )
        yield Theorem(
            "4: one more locks out for good",
            all_of(pure, is_out(self.key), not_after(self.hint, record)),
            all_of(is_out(self.after), not_(accepts(suite, record, self.answer))),
        )

    def backup_keys_retire(self) -> Iterator[Theorem]:
        """A backup key signs only to leave its epoch, so a verifier that hears it forgets it."""
        yield Theorem(
            "8: a backup key signs only for a later epoch",
            all_of(self.always, self.answer.tier == BACKUP),
            all_of(self.answer.parent >= 1, self.answer.parent < self.after.E),
        )
        after, answer = sign(self.suite, self.key, hint_of(self.record), self.fresh)
        yield Theorem(
            "8: once the key has left an epoch, the next hinted ceremony retires its backup key",
            all_of(self.always, self.key.E != self.record.E),
            all_of(answer.E == after.E, answer.E != self.record.E),
        )

    def no_false_warning(self) -> Iterator[Theorem]:
        """Among restarts, losses and old tabs. No record is lost, and nothing is rolled back."""
        key, record, hint, after, answer = self.key, self.record, self.hint, self.after, self.answer

        def invariant(key: Key, record: Position) -> Term:
            remembered = (e == choose(i < key.E, key.E - i, 0) for i, e in enumerate(key.past, 1))
            is_near = any_of(
                key.unconfirmed >= key.E - record.E, key.unconfirmed == MOST_UNCONFIRMED
            )
            return all_of(key.exists, *remembered, not_after(record, key), is_near)

        # The key's epoch is the newest, and a hint is a position that the verifier has held.
        given = all_of(
            self.always, self.fresh == key.E + 1, not_after(hint, record), invariant(key, record)
        )
        yield Theorem(
            "9: registration starts the invariant",
            True,
            invariant(self.registered, self.registered),
        )
        yield Theorem(
            "9: signing keeps the invariant, and stays ahead of every signature",
            given,
            all_of(invariant(after, record), not_after(key, after), not_after(answer, after)),
        )
        yield Theorem(
            "9: verifying keeps the invariant",
            all_of(given, self.was_made(self.old, self.fresh), not_after(self.old, key)),
            implies(accepts(self.suite, record, self.old), invariant(key, self.old)),
        )
        warns = any_of(after.reason == FOREIGN_EPOCH, after.reason == VERIFIER_AHEAD)
        yield Theorem(
            "9: no warning of a clone is made that the verifier could accept",
            all_of(given, key.unconfirmed <= PAST_EPOCHS),
            implies(all_of(after.E != key.E, warns), after.parent < record.E),
        )
        yield Theorem(
            "9: requests without a hint leave half of the remembered epochs to the others",
            all_of(given, not_(hint.given)),
            any_of(after.unconfirmed == key.unconfirmed, after.unconfirmed <= UNHINTED_RENEWALS),
        )
        restarted = all_of(key.stale, key.E == record.E, key.unconfirmed < UNHINTED_RENEWALS)
        yield Theorem(
            "9: after a restart, a request without a hint verifies",
            all_of(given, not_(hint.given), restarted),
            accepts(self.suite, record, answer),
        )
