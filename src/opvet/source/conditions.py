"""`#if` tests as formulas over opaque terms such as `defined(X)` and `CUDA_VERSION >= 11000`."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from opvet.source.lexer import bracket_end

Truth = bool | None  # None: it depends on the build

_DEFINED = re.compile(r"\bdefined\s*(?:\(\s*(\w+)\s*\)|\s(\w+))")
_OPERATOR = re.compile(r"&&|\|\||\(")
_MAX_TERMS = 12
_NEW_ENOUGH = re.compile(r"\w*_VERSION_MIN\(.*|\w*(VERSION|ARCH)\w*\s*>=?\s*\d+")
_TOO_OLD = re.compile(r"\w*(VERSION|ARCH)\w*\s*<=?\s*\d+")

# The macros that tell the two GPU builds apart.
GPU_BUILDS = {
    "CUDA": ("PADDLE_WITH_CUDA", "__NVCC__", "PADDLE_WITH_NCCL", "CUDA_VERSION", "CUDNN_VERSION"),
    "ROCm": ("PADDLE_WITH_HIP", "__HIPCC__", "PADDLE_WITH_RCCL"),
}


class _Formula(NamedTuple):
    operator: str  # "||", "&&", "!", or the term itself
    parts: tuple["_Formula", ...] = ()


def normalise(test: str) -> str:
    return _DEFINED.sub(lambda match: f"defined({match[1] or match[2]})", test)


def negate(test: str) -> str:
    if re.fullmatch(r"!?\w+(\([^()]*\))?", test):
        return test[1:] if test[0] == "!" else f"!{test}"
    return f"!({test})"


def conjoin(tests: Iterable[str]) -> str:
    unique = list(dict.fromkeys(filter(None, tests)))
    if len(unique) == 1:
        return unique[0]
    return " && ".join(map(_as_operand, unique))


@cache
def _as_operand(test: str) -> str:
    return f"({test})" if len(_split(test, "||")) > 1 else test


def evaluate(test: str, value_of: Callable[[str], Truth] = lambda term: None) -> Truth:
    """The test's value, given those of its terms. The empty test is true."""
    return _value(_parse(test), value_of)


def in_build(test: str, build: str) -> Truth:
    """The test's value in a build of GPU_BUILDS with current toolkits; "" is any other build."""
    others = [name for other, names in GPU_BUILDS.items() if other != build for name in names]

    def value_of(term: str) -> Truth:
        if build and any(name in term for name in [*others, "PADDLE_WITH_XPU", "__xpu__"]):
            return bool(_TOO_OLD.fullmatch(term))  # an undefined macro counts as 0
        if _NEW_ENOUGH.fullmatch(term) or _TOO_OLD.fullmatch(term):
            return not _TOO_OLD.fullmatch(term)
        return any(term == f"defined({name})" for name in GPU_BUILDS.get(build, ())) or None

    return evaluate(test, value_of)


def tests_version(test: str) -> bool:
    """Whether the test depends on a toolkit's version or a GPU's generation."""
    return any(_NEW_ENOUGH.fullmatch(term) or _TOO_OLD.fullmatch(term) for term in _terms(_parse(test)))


def implies(premises: Sequence[str], conclusions: Sequence[str]) -> bool:
    """Whether some conclusion is sure to hold wherever some premise does."""
    terms = sorted({term for test in (*premises, *conclusions) for term in _terms(_parse(test))})
    if len(terms) > _MAX_TERMS:
        return "" in conclusions or set(premises) <= set(conclusions)
    for values in itertools.product((False, True), repeat=len(terms)):
        value_of = dict(zip(terms, values, strict=True)).get
        holds = [any(evaluate(test, value_of) for test in tests) for tests in (premises, conclusions)]
        if holds == [True, False]:
            return False
    return True


def _split(test: str, operator: str) -> list[str]:
    parts, start, position = [], 0, 0
    while match := _OPERATOR.search(test, position):
        position = match.end()
        if match[0] == "(":
            position = bracket_end(test, match.start()) or len(test)
        elif match[0] == operator:
            parts.append(test[start : match.start()])
            start = position
    return [*parts, test[start:]]


@cache
def _parse(test: str) -> _Formula:
    test = test.strip()
    if test.count("(") + test.count("!") > 100:
        return _Formula(test)
    for operator in ("||", "&&"):
        if len(parts := _split(test, operator)) > 1:
            return _Formula(operator, tuple(map(_parse, parts)))
    if test.startswith("!"):
        return _Formula("!", (_parse(test[1:]),))
    if test.startswith("(") and bracket_end(test, 0) == len(test):
        return _parse(test[1:-1])
    return _Formula(test or "1")


def _terms(formula: _Formula) -> Iterator[str]:
    if not formula.parts:
        yield formula.operator
    for part in formula.parts:
        yield from _terms(part)


def _value(formula: _Formula, value_of: Callable[[str], Truth]) -> Truth:
    if not formula.parts:
        term = formula.operator
        return {"0": False, "false": False, "1": True, "true": True}.get(term, value_of(term))
    values = [_value(part, value_of) for part in formula.parts]
    if formula.operator == "!":
        return None if values[0] is None else not values[0]
    decisive = formula.operator == "||"
    if decisive in values:
        return decisive
    return None if None in values else not decisive
