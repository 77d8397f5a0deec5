"""Connectives that take Z3's terms or Python's values, so that one model is both proved and run."""

from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import z3

Term = Any
"""An integer or a truth value: Python's own, or an expression of Z3's."""

T = TypeVar("T")


def all_of(*terms: Term) -> Term:
    return all(terms) if _are_plain(terms) else z3.And(*terms)


def any_of(*terms: Term) -> Term:
    return any(terms) if _are_plain(terms) else z3.Or(*terms)


def not_(term: Term) -> Term:
    return not term if isinstance(term, bool) else z3.Not(term)


def implies(given: Term, claim: Term) -> Term:
    return any_of(not_(given), claim)


def choose(condition: Term, this: T, otherwise: T) -> T:
    """If-then-else, of terms or of tuples and dataclasses that hold them."""
    if isinstance(condition, bool):
        return this if condition else otherwise
    chosen: Any
    if isinstance(this, tuple) and isinstance(otherwise, tuple):
        chosen = tuple(choose(condition, *pair) for pair in zip(this, otherwise, strict=True))
    elif is_dataclass(this):
        pairs = ((getattr(this, f.name), getattr(otherwise, f.name)) for f in fields(this))
        kind: Any = type(this)
        chosen = kind(*(choose(condition, *pair) for pair in pairs))
    else:
        chosen = z3.If(condition, this, otherwise)
    result: T = chosen
    return result


def _are_plain(terms: tuple[Term, ...]) -> bool:
    return all(isinstance(term, bool) for term in terms)
