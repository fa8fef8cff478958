"""What must hold of a program. Each kind is judged here, and spelled as an assertion in assertions.py."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from opvet.probe.model.arrays import Array
from opvet.probe.model.codec import Storable
from opvet.probe.model.observation import Observation, Subject, Value
from opvet.probe.model.program import Shape

Index = tuple[int, ...]
TOLERANCE = 1e-3
COARSE_TOLERANCE = 0.05  # for half precision
SLOPE_TOLERANCE = 0.02  # finite differences are rough
MOST_VALUES_LISTED = 12
_MOST_VALUES_SHOWN = 4


@dataclass(frozen=True)
class Violation:
    shown_by: tuple[Expectation, ...]  # the least that a script must assert
    happened: str
    expected: str


@dataclass(frozen=True)
class Expectation(Storable):
    fault: str  # what the API does when this does not hold, such as "gives a wrong result"
    subject: Subject

    @property
    def allows_no_gradient(self) -> bool:
        return False

    def violation(self, seen: Observation) -> Violation | None:
        value = seen.values.get(self.subject)
        return None if value is None else self._violation(value)

    def _violation(self, value: Value) -> Violation | None:
        raise NotImplementedError


@dataclass(frozen=True)
class Present(Expectation):
    def violation(self, seen: Observation) -> Violation | None:
        return None if self.subject in seen.values else Violation((self,), "None", f"a {self.subject.kind}")


@dataclass(frozen=True)
class HasShape(Expectation):
    shape: Shape | None = None  # by default, any with no negative size
    may_be_unknown: bool = False  # a static size of -1 passes

    def _violation(self, value: Value) -> Violation | None:
        wanted = tuple(max(0, size) for size in value.shape) if self.shape is None else self.shape
        if len(wanted) == len(value.shape) and all(
            got == want or (got == -1 and self.may_be_unknown) for got, want in zip(value.shape, wanted)
        ):
            return None
        expected = "no negative size" if self.shape is None else f"shape {list(wanted)}"
        return Violation((self,), f"shape {list(value.shape)}", expected)


@dataclass(frozen=True)
class HasDtype(Expectation):
    dtypes: tuple[str, ...]  # any of them

    def _violation(self, value: Value) -> Violation | None:
        return None if value.dtype in self.dtypes else Violation((self,), value.dtype, self.dtypes[0])


@dataclass(frozen=True)
class Allocated(Expectation):
    def _violation(self, value: Value) -> Violation | None:
        happened = f"shape {list(value.shape)}, with no memory behind it"
        return None if value.allocated else Violation((self,), happened, "defined values or a Python error")


@dataclass(frozen=True)
class Written(Expectation):
    """The value does not depend on what fresh memory holds."""

    @property
    def allows_no_gradient(self) -> bool:
        return self.subject.kind == "gradient"

    def violation(self, seen: Observation) -> Violation | None:
        first = seen.values.get(self.subject)
        second = seen.again.values.get(self.subject) if seen.again else None
        if first and not first.allocated:
            return Allocated(self.fault, self.subject).violation(seen)
        if not (first and second) or first.array is None or second.array is None:
            return None
        if first.array.tobytes() == second.array.tobytes():
            return None
        ones, others = first.array.ravel(), second.array.ravel()
        # Their sizes can differ too.
        start = int(np.argmax((ones != others) & ~np.isnan(ones))) if ones.size == others.size else 0
        where = f" from {list(_index(start, first.array.shape))} on" if start else ""
        happened = f"{ones[start:][:3]} or {others[start:][:3]}{where}, by what fresh memory held"
        return Violation((self,), happened, "defined values or a Python error")


@dataclass(frozen=True)
class Equals(Expectation):
    """No gradient counts as zeros. Integers must match exactly."""

    values: Array
    rtol: float = TOLERANCE
    atol: float = TOLERANCE
    at: tuple[Index, ...] | None = None  # the elements that `values` lists; by default, all in its shape
    source: str = ""  # where the values come from

    @property
    def allows_no_gradient(self) -> bool:
        return (
            self.subject.kind == "gradient" and self.at is None and np.allclose(self.values, 0, 0, self.atol)
        )

    def violation(self, seen: Observation) -> Violation | None:
        value = seen.values.get(self.subject)
        if value is None:
            if self.allows_no_gradient:
                return None
            return Violation((Present(self.fault, self.subject),), "None", self._spelled(self.values.ravel()))
        if self.at is None and value.shape != self.values.shape:
            return HasShape(self.fault, self.subject, self.values.shape).violation(seen)
        if not value.allocated:
            return Allocated(self.fault, self.subject).violation(seen)
        return None if value.array is None else self._difference(value.array)

    def _difference(self, array: Array) -> Violation | None:
        got = np.ravel(array if self.at is None else [array[index] for index in self.at])
        want = self.values.ravel()
        same = got == want
        if not same.all() and got.dtype.kind in "fc":
            same = np.isclose(got, want, self.rtol, self.atol, equal_nan=True)
        if same.all():
            return None
        wrong = np.flatnonzero(~same)[:_MOST_VALUES_SHOWN]
        places = tuple(self.at[n] if self.at else _index(n, array.shape) for n in wrong)
        whole = self.at is None and want.size <= MOST_VALUES_LISTED
        narrowed = self if whole else replace(self, values=want[wrong], at=places)
        where = f" at {', '.join(str(list(place)) for place in places)}" if array.ndim else ""
        return Violation((narrowed,), f"{got[wrong]}{where}", self._spelled(want[wrong]))

    def _spelled(self, values: Array) -> str:
        return ", ".join(filter(None, [str(values[:_MOST_VALUES_SHOWN]), self.source]))


def _index(flat: int, shape: Shape) -> Index:
    return tuple(int(n) for n in np.unravel_index(flat, shape))


@dataclass(frozen=True)
class HasSlope(Expectation):
    """One element of a gradient. In a symmetric matrix, an element moves together with its mirror image."""

    at: Index
    slope: float
    part: Literal["", "real", "imag"] = ""  # of a complex element
    mirrored: bool = False
    rtol: float = SLOPE_TOLERANCE
    atol: float = TOLERANCE
    source: str = "by finite differences"

    @property
    def mirror(self) -> Index:
        return (*self.at[:-2], self.at[-1], self.at[-2])

    def _violation(self, value: Value) -> Violation | None:
        assert value.array is not None
        total = value.array[self.at] + (np.conj(value.array[self.mirror]) if self.mirrored else 0)
        said = total.imag if self.part == "imag" else total.real
        if np.isclose(said, self.slope, self.rtol, self.atol):
            return None
        where = f"element {list(self.at)}" + (f".{self.part}" if self.part else "")
        where += " with its mirror image" if self.mirrored else ""
        return Violation((self,), f"{said:.5g} for {where}", f"{self.slope:.5g}, {self.source}")


@dataclass(frozen=True)
class Refused(Expectation):
    """The call raises, so that it has no result at all."""

    reason: str

    def _violation(self, value: Value) -> Violation | None:
        return Violation((self,), f"shape {list(value.shape)}", self.reason)


@dataclass(frozen=True)
class LacksOp(Expectation):
    op: str

    def violation(self, seen: Observation) -> Violation | None:
        if self.op not in seen.ops:
            return None
        return Violation((self,), f"{self.op} stays whole", "primitive ops in its place")


def falls_short(seen: Observation, expect: Iterable[Expectation]) -> bool:
    """Whether the program raised, or broke an expectation."""
    return bool(seen.error) or any(expectation.violation(seen) for expectation in expect)


def same_results(fault: str, wanted: list[Array], tolerance: float = TOLERANCE) -> list[Expectation]:
    return [
        Equals(fault, Subject("result", k), array, tolerance, tolerance)
        for k, array in enumerate(wanted)
        if array is not None
    ]


def same_gradients(fault: str, reference: Observation, tolerance: float = TOLERANCE) -> list[Expectation]:
    return [
        Equals(fault, Subject("gradient", i), value.array, tolerance, tolerance)
        for i, value in reference.gradients.items()
        if value.array is not None
    ]
