"""Compare the outputs of two runs of the same models."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opvet.errors import OpvetError
from opvet.prune.tracer.session import ModelRun, Session

Array = NDArray[Any]
Judge = Callable[[Array, Array], str | None]


def first_difference(session: Session, expected: ModelRun, actual: ModelRun, judge: Judge) -> str | None:
    for name, old, new in _pairs(session, expected, actual):
        if difference := judge(old, new):
            return f"{name} {difference}"
    return None


def require_repeatable(session: Session, expected: ModelRun, judge: Judge) -> None:
    """Or a difference says nothing about the kernels."""
    repeat = session.run()
    if unstable := repeat.failure or first_difference(session, expected, repeat, judge):
        raise OpvetError(f"could not verify: two runs with every kernel already disagree: {unstable}")


def largest_error(session: Session, expected: ModelRun, actual: ModelRun) -> float:
    return max((_relative_error(old, new) for _, old, new in _pairs(session, expected, actual)), default=0)


def describe_difference(old: Array, new: Array) -> str | None:
    """None if the arrays have the same bits."""
    if (old.dtype, old.shape) != (new.dtype, new.shape):
        return f"is {new.dtype}{list(new.shape)} where it was {old.dtype}{list(old.shape)}"
    if old.tobytes() == new.tobytes():
        return None
    with np.errstate(all="ignore"):
        return f"differs by up to {np.abs(old.astype(complex) - new).max():.3g}"


def beyond_rounding(old: Array, new: Array) -> str | None:
    """None if two thirds of a float's digits agree, counted from the output's largest value."""
    is_comparable = (old.dtype, old.shape) == (new.dtype, new.shape) and old.dtype.kind in "fc"
    if is_comparable and _relative_error(old, new) <= float(np.finfo(old.dtype).eps) ** (2 / 3):
        return None
    return describe_difference(old, new)


def _relative_error(old: Array, new: Array) -> float:
    """Infinite if a NaN or an infinity is in only one of them."""
    old, new = old.astype(complex), new.astype(complex)
    finite = np.isfinite(old) & np.isfinite(new)
    if not np.array_equal(old[~finite], new[~finite], equal_nan=True):
        return np.inf
    with np.errstate(all="ignore"):
        error = np.abs(old[finite] - new[finite]).max(initial=0)
        return float(error and error / np.abs(old[finite]).max())


def _pairs(session: Session, expected: ModelRun, actual: ModelRun) -> Iterator[tuple[str, Array, Array]]:
    for index, model in enumerate(session.models):
        for number, (old, new) in enumerate(zip(expected.outputs(index), actual.outputs(index), strict=True)):
            yield f"output {number} of {model.program}", old, new
