"""How large an integer may be.

It is bounded by one product, `factor * atoms`, where an atom is a quantity that grows with the data.
That is coarser than an interval, but it can tell two dimensions from one, and which tensor a check covers.
"""

import math
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from opvet.source.function import Fragment
from opvet.source.integers import IntType
from opvet.source.syntax import Node

INT32_MAX = 2**31 - 1
UNBOUNDED = 2.0**62
TYPICAL = 64.0  # stands for a tile, a vector width or another small number whose value is not known
MODEST = 2.0**20  # the bound of a number about which nothing is known, so that alone it raises no alarm


class Scale(IntEnum):
    """What is known of a quantity. A higher one is surer to be a size, and larger."""

    VAGUE = 0  # read from memory, or from a call that cannot be seen into
    OPEN = 1  # a parameter or field whose name says nothing
    GRID = 2  # a block's index, or the number of blocks
    DIMENSION = 3
    COUNT = 4  # of elements: a whole tensor's, or a stride


class AxisKind(Enum):
    """What a name says that a size measures. sizes.toml has a list of names for each."""

    SAMPLE = auto()
    INNER = auto()
    ROW_LENGTH = auto()
    BATCH = auto()
    SEQUENCE = auto()
    ROW = auto()
    PLANE = auto()
    CHANNEL = auto()
    SIDE = auto()


# How large each gets in the work that people run.
WHOLE_TENSOR = 2.0**31
USUAL = {
    AxisKind.SAMPLE: 2.0**26,
    AxisKind.INNER: 2.0**9,
    AxisKind.ROW_LENGTH: 2.0**14,
    AxisKind.BATCH: 2.0**13,
    AxisKind.SEQUENCE: 2.0**17,
    AxisKind.ROW: 2.0**20,
    AxisKind.PLANE: 2.0**20,
    AxisKind.CHANNEL: 2.0**12,
    AxisKind.SIDE: 2.0**12,
}
ROWS, ROW_LENGTH, SHORT_AXIS = USUAL[AxisKind.ROW], USUAL[AxisKind.ROW_LENGTH], USUAL[AxisKind.SIDE]
TABLE = 2.0**24  # the entries of a table of offsets or lengths


class Atom(NamedTuple):
    kind: Scale
    key: str  # equal keys are the same quantity
    limit: float  # the most that it can be
    usual: float  # the most that it is in practice
    tensor: str = ""  # whose size it is seen to be; empty where only a name suggests a size
    over: tuple[str, ...] = ()  # the keys that it has been divided by
    axis: int | None = None  # which of its tensor's dimensions it is
    axis_kind: AxisKind | None = None  # set once a name has said what it is
    small_name: str = ""  # the 64-bit variable whose name says that it is small
    lowered_by: str = ""  # a step such as `- n`, after which the value may be small though this is large

    @property
    def is_element_count(self) -> bool:
        """Whether it is all of its tensor's."""
        return self.key == self.tensor and not self.over

    @property
    def is_data_count(self) -> bool:
        """Whether it is all of a tensor that is not taken for a table or for weights."""
        return self.is_element_count and self.usual >= WHOLE_TENSOR

    @property
    def is_stride(self) -> bool:
        return self.key.startswith(f"{self.tensor}.stride[")

    @property
    def is_fixed(self) -> bool:
        """Whether the code gives its value."""
        return self.usual == self.limit


class Step(NamedTuple):
    """A place on a value's way."""

    where: Fragment
    node: Node
    label: str


@dataclass(slots=True, eq=False)
class Bound:
    type: IntType
    factor: float
    atoms: tuple[Atom, ...] = ()
    exact: int | None = None
    varies: bool = False  # a counter or a thread's index, not a total
    trail: tuple[Step, ...] = ()

    @property
    def ceiling(self) -> float:
        """Its bound when nothing has been checked."""
        bound = self.factor
        for atom in self.atoms:
            bound *= atom.limit
        return bound

    @property
    def usual(self) -> float:
        """How large it gets with tensors that people run."""
        return self.factor * math.prod([min(atom.usual, atom.limit) for atom in self.atoms])

    @property
    def weight(self) -> tuple[bool, int, float]:
        """Orders values by how small a tensor makes them large."""
        if not self.atoms:
            return False, 0, self.factor
        return self.ceiling > INT32_MAX, sum([_WEIGHTS[atom.kind] for atom in self.atoms]), self.ceiling

    @property
    def is_thread_index(self) -> bool:
        return bool(self.atoms) and all(atom.kind is Scale.GRID for atom in self.atoms)


_WEIGHTS = {Scale.VAGUE: 1, Scale.OPEN: 2, Scale.GRID: 3, Scale.DIMENSION: 3, Scale.COUNT: 7}


class Fact(NamedTuple):
    """The product of some atoms is at most `bound`. With no atoms: every size is."""

    atoms: tuple[Atom, ...]
    bound: float


def lowered(value: Bound, operation: str, other: Bound) -> tuple[Atom, ...]:
    """Its atoms, for a result that is somewhere below it. A check of that result bounds nothing else."""
    step = operation + "*".join([atom.key for atom in other.atoms])
    return tuple([atom._replace(lowered_by=step) for atom in value.atoms])


def keys_of(atoms: tuple[Atom, ...]) -> tuple[tuple[str, ...], ...]:
    """Equal for products of the same quantities, whatever they have been called."""
    return tuple((atom.key, *atom.over) for atom in atoms)


def upper(value: Bound, facts: tuple[Fact, ...]) -> float:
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
        if checked.tensor and checked.is_element_count and not checked.lowered_by:
            # A tensor's element count bounds its dimensions and strides, and their products.
            whole = next((atom for atom in rest if atom.key == checked.key), None)
            whole = whole if whole and not whole.over else None
            rest = (
                [a for a in rest if a is not whole]
                if whole
                else [a for a in rest if a.tensor != checked.tensor]
            )
        elif match := next((a for a in rest if a.key == checked.key and _is_within(a, checked)), None):
            rest.remove(match)
    return tuple(rest)


def _is_within(atom: Atom, checked: Atom) -> bool:
    """Whether it has been made smaller in every way that the checked one has."""
    return set(checked.over) <= set(atom.over) and checked.lowered_by in ("", atom.lowered_by)


# Holds where only a flag's name says that 32 bits are enough. It bounds nothing.
PRESUMED_TO_FIT = Fact((Atom(Scale.VAGUE, "a flag", UNBOUNDED, 1),), UNBOUNDED)


def is_limit_check(fact: Fact) -> bool:
    """Whether it is a test that a whole count fits 32 bits, as opposed to one dimension or a small number."""
    whole = len(fact.atoms) != 1 or fact.atoms[0].kind in (Scale.COUNT, Scale.OPEN)
    return whole and 2**24 <= fact.bound <= 2**32
