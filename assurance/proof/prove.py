#!/usr/bin/env python3
"""Proves the theorems with Z3, and then shows that each rule is needed by leaving it out."""

import sys
from collections.abc import Iterator

import z3
from theorems import ROLLBACK, Proof, Theorem

# Row 1 and row 5 are not here: they spare work and keep a promise that is no theorem.
REMOVALS = {
    1: [
        *("row 2", "row 3a", "row 4", "row 6", "row 7", "row 7a", "row 7b", "row 8", "row 9"),
        *("an unspent leaf", "the shallow reach", "the hashed deep counter"),
        *("a deep signature's shallow counter", "the parent", "the skip"),
    ],
    2: ["row 2", "row 2a", "the limit of 2a", "row 5a", "row 7a", "the renewal of 10"],
}


def holds(theorem: Theorem) -> bool:
    solver = z3.Solver()
    solver.add(theorem.given)
    if solver.check() != z3.sat:
        sys.exit(f"nothing meets the assumptions of '{theorem.name}'")
    solver.add(z3.Not(theorem.claim))
    verdict = solver.check()
    if verdict == z3.unknown:
        sys.exit(f"Z3 cannot decide '{theorem.name}': {solver.reason_unknown()}")
    return bool(verdict == z3.unsat)


def results() -> Iterator[tuple[bool, str]]:
    """Whether each check came out as it should, and how."""
    for version in (1, 2):
        for theorem in Proof(version).theorems():
            is_proved, should_fail = holds(theorem), theorem.name == ROLLBACK
            outcome = (
                "proved" if is_proved else "false, as limit 6 says" if should_fail else "false"
            )
            yield is_proved != should_fail, f"version {version}, {theorem.name}: {outcome}"
    for version, rules in REMOVALS.items():
        for rule in rules:
            theorems = (t for t in Proof(version, rule).theorems() if t.name != ROLLBACK)
            broken = next((theorem.name for theorem in theorems if not holds(theorem)), None)
            yield (
                broken is not None,
                f"version {version} without {rule} breaks {broken or 'nothing'}",
            )


def main() -> None:
    failures = 0
    for is_right, outcome in results():
        print("ok    " if is_right else "FAILED", outcome)
        failures += not is_right
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
