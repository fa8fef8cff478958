"""What an expression may hold.

An integer is bounded by one product, `factor * atoms`, where an atom is a quantity that grows with the data.
That is coarser than an interval, but it can tell two dimensions from one, and which tensor a check covers.
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from opvet.source.function import Fragment
from opvet.source.integers import INT32, IntType
from opvet.source.syntax import Node

if TYPE_CHECKING:
    from opvet.audit.int32.frame import Frame
    from opvet.audit.int32.hazards import Hazard

INT32_MAX = 2**31 - 1
UNBOUNDED = 2.0**62
TYPICAL = 64.0  # stands for a tile, a vector width or another small number whose value is not known
MODEST = 2.0**20  # the bound of a number about which nothing is known, so that alone it raises no alarm


class Kind(IntEnum):
    VAGUE = 0  # read from memory, or from a call that cannot be seen into
    OPEN = 1  # a parameter or field whose name says nothing
    GRID = 2  # a block's index, or the number of blocks
    DIMENSION = 3
    COUNT = 4  # of elements: a whole tensor's, or a stride


class Atom(NamedTuple):
    kind: Kind
    key: str  # equal keys are the same quantity
    limit: float
    tensor: str = ""  # whose size it is seen to be; empty where only a name suggests a size
    over: tuple[str, ...] = ()  # the keys that it has been divided by


class Step(NamedTuple):
    """A place on a value's way."""

    where: Fragment
    node: Node
    label: str


@dataclass(slots=True, eq=False)
class Number:
    type: IntType
    factor: float
    atoms: tuple[Atom, ...] = ()
    exact: int | None = None
    varies: bool = False  # a counter or a thread's index, not a total
    trail: tuple[Step, ...] = ()
    hazards: tuple["Hazard", ...] = ()  # where it may already have wrapped

    def typed(self, type: IntType) -> "Number":
        return Number(type, self.factor, self.atoms, self.exact, self.varies, self.trail, self.hazards)

    def carrying(self, hazards: tuple["Hazard", ...]) -> "Number":
        return Number(self.type, self.factor, self.atoms, None, self.varies, self.trail, hazards)

    @property
    def ceiling(self) -> float:
        """Its bound when nothing has been checked."""
        bound = self.factor
        for atom in self.atoms:
            bound *= atom.limit
        return bound

    @property
    def weight(self) -> tuple[bool, int, float]:
        """Orders values by how small a tensor makes them large."""
        if not self.atoms:
            return False, 0, self.factor
        return self.ceiling > INT32_MAX, sum([_WEIGHTS[atom.kind] for atom in self.atoms]), self.ceiling

    @property
    def is_thread_index(self) -> bool:
        return bool(self.atoms) and all(atom.kind is Kind.GRID for atom in self.atoms)


_WEIGHTS = {Kind.VAGUE: 1, Kind.OPEN: 2, Kind.GRID: 3, Kind.DIMENSION: 3, Kind.COUNT: 7}


@dataclass(slots=True, eq=False)
class Shape:
    """A list of dimensions or strides."""

    tensor: str
    kind: Kind
    element: IntType
    trail: tuple[Step, ...] = ()
    hazards: tuple["Hazard", ...] = ()
    factor: float = 1.0
    limit: float = UNBOUNDED
    declared: tuple[Fragment, Node] | None = None
    nested: bool = False  # a list of such lists


@dataclass(slots=True, eq=False)
class Thing:
    """Anything else: a tensor, a struct, a pointer, a float, or what is not known."""

    name: str = ""  # equal names are the same object
    record: str = ""
    element: IntType | None = None  # of a pointer or container
    pointer: int = 0  # how many stars
    local: bool = False  # an array on the stack or in shared memory, too small for an offset to wrap in
    holds: str = ""  # the record that a container's elements are
    closure: Node | None = None  # the lambda that it is, or the name of the function
    declared: tuple[Fragment, Node] | None = None
    target: "tuple[Frame, str] | None" = None  # the variable that it points to


class Fact(NamedTuple):
    """The product of some atoms is at most `bound`. With no atoms: every size is."""

    atoms: tuple[Atom, ...]
    bound: float


class Outlook(NamedTuple):
    """What is known on one side of a condition."""

    facts: tuple[Fact, ...] = ()
    bounds: tuple[tuple[str, Number], ...] = ()  # a variable, and a tighter value for it

    def __or__(self, other: "Outlook") -> "Outlook":
        return Outlook(self.facts + other.facts, self.bounds + other.bounds)


@dataclass(slots=True, eq=False)
class Truth:
    holds: Outlook
    fails: Outlook


@dataclass(slots=True, eq=False)
class Items:
    """A braced list, or a `dim3`."""

    values: tuple["Value", ...]


Value = Number | Shape | Thing | Truth | Items

UNKNOWN = Thing()
FLOAT = Thing(record="float")
NOTHING_KNOWN = Outlook()
ALL_FITS = Outlook((Fact((), INT32_MAX),))


def constant(value: int, type: IntType = INT32) -> Number:
    return Number(type, float(min(abs(value), 2**64)), (), value)


def fixed_size(value: Number, spelled: str) -> Number:
    """A constant, taken as a size that goes up to it. One near a type's limit is more likely a sentinel."""
    size = value.exact or 0
    if not 1 < size < 2**44 or size in (INT32_MAX, 2**32 - 1):
        return value
    kind = Kind.COUNT if size > 2**30 else Kind.DIMENSION
    limit = INT32_MAX if INT32_MAX - 1024 < size < INT32_MAX else size
    return Number(value.type, 1.0, (Atom(kind, spelled, limit),))


def vague(type: IntType, key: str = "?") -> Number:
    return Number(type, 1.0, (Atom(Kind.VAGUE, key, MODEST),))


def upper(value: Number, facts: tuple[Fact, ...]) -> float:
    """The largest that a value can be, given what has been checked."""
    best = value.ceiling
    if not facts or not value.atoms:
        return best
    # A product may be covered by one check as a whole, or by one check for each of its parts.
    rest, bound = value.atoms, value.factor
    for fact in sorted(facts, key=_bound):
        alone = uncovered(value.atoms, fact)
        if len(alone) < len(value.atoms):
            best = min(best, value.factor * fact.bound * math.prod(atom.limit for atom in alone))
            if len(left := uncovered(rest, fact)) < len(rest):
                rest, bound = left, bound * fact.bound
    return min(best, bound * math.prod(atom.limit for atom in rest))


def _bound(fact: Fact) -> float:
    return fact.bound


def uncovered(atoms: tuple[Atom, ...], fact: Fact) -> tuple[Atom, ...]:
    if not fact.atoms:
        return ()
    rest = list(atoms)
    for checked in fact.atoms:
        if checked.tensor and checked.key == checked.tensor:
            # A tensor's element count bounds its dimensions and strides, and their products.
            whole = next((atom for atom in rest if atom.key == checked.key), None)
            whole = whole if whole and not whole.over else None
            rest = (
                [a for a in rest if a is not whole]
                if whole
                else [a for a in rest if a.tensor != checked.tensor]
            )
        elif match := next(
            (a for a in rest if a.key == checked.key and set(checked.over) <= set(a.over)), None
        ):
            rest.remove(match)
    return tuple(rest)


def is_limit_check(fact: Fact) -> bool:
    """Whether it is a test that a whole count fits 32 bits, as opposed to one dimension or a small number."""
    whole = len(fact.atoms) != 1 or fact.atoms[0].kind in (Kind.COUNT, Kind.OPEN)
    return whole and 2**24 <= fact.bound <= 2**32


def larger(left: Value, right: Value) -> Value:
    """What a variable holds after two branches."""
    if isinstance(left, Number) and isinstance(right, Number):
        big = left if left.weight >= right.weight else right
        return big.carrying(joined(left.hazards, right.hazards))
    if isinstance(left, Truth) or isinstance(right, Truth):
        return UNKNOWN
    return right if isinstance(left, Thing) and not isinstance(right, Thing) else left


def joined(left: tuple["Hazard", ...], right: tuple["Hazard", ...]) -> tuple["Hazard", ...]:
    return tuple(dict.fromkeys(left + right))[:12] if left and right else left or right
