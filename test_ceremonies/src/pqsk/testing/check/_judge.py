"""What a case is, and how the site's answers to it become an outcome."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from ._answer import Edit, Json
from ._reach import Unusable, Visit
from ._tester import Refused, Tester

Outcome = Literal["pass", "fail", "warn", "skip"]
Attempts = Iterable[tuple[str, Visit]]
"""Ceremonies, each with a few words on what was special about it."""


class Skip(Exception):
    """The case does not apply to this site."""


@dataclass(frozen=True)
class Case:
    """
    :ivar step: Its section and step in WebAuthn Level 3, or its source if that is another.
    :ivar attempts: Runs its ceremonies.
    :ivar accept: Whether the site must accept them all, or else refuse them all.
    :ivar policy: Whether a site may decide otherwise, which is then only a warning.
    :ivar after: Cases whose fault would show here too. After such a finding, it is skipped.
    """

    name: str
    step: str
    attempts: Callable[[Tester], Attempts]
    accept: bool = False
    policy: bool = False
    after: tuple[str, ...] = ()


@dataclass(frozen=True)
class Result:
    """:ivar undecided: The case applies, and the site's trouble kept it from an outcome."""

    case: Case
    outcome: Outcome
    message: str
    visit: Visit | None = None
    undecided: bool = False


def run_cases(tester: Tester, cases: Iterable[Case]) -> Iterator[Result]:
    """Raises `Unusable` once honest users cannot get in."""
    found = set()
    for case in cases:
        if cause := next((name for name in case.after if name in found), None):
            yield Result(case, "skip", f"mend {cause} first")
            continue
        try:
            result = _judge(tester, case)
        except Refused:
            # A site may lock an account after wrong answers, so try once more with new ones.
            _start_over(tester)
            try:
                result = _judge(tester, case)
            except Refused as refusal:
                _start_over(tester)
                result = Result(case, "skip", f"undecided: {refusal}", refusal.visit, True)
        if result.outcome in ("fail", "warn"):
            found.add(case.name)
        yield result


def _start_over(tester: Tester) -> None:
    tester.forget_accounts()
    try:
        tester.account()
    except Refused as refusal:
        raise Unusable(f"the site broke, or limits attempts: {refusal}") from None


def _judge(tester: Tester, case: Case) -> Result:
    finding: Outcome = "warn" if case.policy else "fail"
    done: list[tuple[str, Visit]] = []
    try:
        for what, visit in case.attempts(tester):
            if visit.accepted and not case.accept:
                tester.forget_accounts()
                return Result(case, finding, f"accepted {what}", visit)
            if not visit.accepted and case.accept:
                tester.control(visit.function)
                return Result(case, finding, f"refused {what}", visit)
            if visit.sent is None:
                raise Refused(visit)
            done.append((what, visit))
    except Skip as skip:
        return Result(case, "skip", str(skip))
    if not done:
        return Result(case, "skip", "the site's options give no occasion for it")
    words = "; ".join(dict.fromkeys(what for what, _ in done))
    if case.accept:
        return Result(case, "pass", f"accepted {words}")
    tester.control(done[-1][1].function)
    for what, visit in done:
        if (visit.status or 0) >= 500:
            return Result(case, "warn", f"crashed on {what}", visit)
    return Result(case, "pass", f"refused {words}")


Variants = Mapping[str, Edit] | Callable[[Tester], Mapping[str, Edit]]
Applies = Callable[[Json], bool]


def registrations(
    variants: Variants, when: Applies = bool, demands: bool = False
) -> Callable[[Tester], Attempts]:
    """A registration for each variant. It counts only `when` the site's options suit it."""

    def attempts(tester: Tester) -> Attempts:
        for what, edit in (variants(tester) if callable(variants) else variants).items():
            visit = tester.register(edit, demands)[0]
            if visit.options is None or when(visit.options):
                yield what, visit

    return attempts


def sign_ins(
    variants: Variants, when: Applies = bool, demands: bool = False, nameless: bool = False
) -> Callable[[Tester], Attempts]:
    """Likewise a sign-in. With `nameless`, also one without a name, if the site has those."""

    def attempts(tester: Tester) -> Attempts:
        functions = ["sign_in", "sign_in_nameless"][: 1 + (nameless and takes_nameless(tester))]
        for what, edit in (variants(tester) if callable(variants) else variants).items():
            for function in functions:
                visit = tester.sign_in(tester.account(), edit, function, demands)
                if visit.options is None or when(visit.options):
                    yield what, visit

    return attempts


def takes_nameless(tester: Tester) -> bool:
    return (
        "sign_in_nameless" in tester.reach.functions
        and tester.sign_in(tester.account(), function="sign_in_nameless").accepted
    )


def accounts(variants: Variants, when: Applies = bool) -> Callable[[Tester], Attempts]:
    """For each variant, a key that has it as a habit registers and signs in."""

    def attempts(tester: Tester) -> Attempts:
        for what, habit in (variants(tester) if callable(variants) else variants).items():
            visit, account = tester.register(habit)
            if visit.options is not None and not when(visit.options):
                continue
            yield what, visit
            assert account
            try:
                visit = tester.sign_in(replace(account, habit=habit))
            except Refused as refusal:
                visit = replace(refusal.visit, accepted=False)
            if visit.options is None or when(visit.options):
                yield what, visit

    return attempts
