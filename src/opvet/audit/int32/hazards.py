"""A place where 32 bits may have to hold more, and all that is learnt about it afterwards."""

import re
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from opvet.audit.int32.bounds import Bound, Scale, Step
from opvet.findings import Severity
from opvet.source.function import Fragment, Function
from opvet.source.integers import IntType
from opvet.source.syntax import Node, TypeRef

NARROWING, PRODUCT, LOOP, ARGUMENT = "int32-narrowing", "int32-product", "int32-loop", "int32-argument"
DEDUCED = "deduced"  # as an `IntType.parameter`: the type follows the argument, so it needs no edit
_PART_SIZE = re.compile(r"(?:group|part|partition|split|chunk)_size")


class Slot(NamedTuple):
    """Something with a declared type that a value is put into."""

    role: str  # variable, parameter, field, return, cast, element, extreme (`min<int>`) or accumulation
    name: str
    type: IntType
    where: Fragment
    node: Node
    written: TypeRef | None  # None where no edit could widen it


class Usage(Enum):
    OFFSET = "used as an offset"
    WIDENED = "widened only after it has wrapped"
    COUNT = "used as a count"
    SCALED = "divided only after it has wrapped"


@dataclass(eq=False)
class Hazard:
    rule: str
    function: Function
    node: Node
    value: Bound
    type: IntType
    severity: Severity
    subject: str  # the variable or expression, as it is named in the message and the id
    message: str = ""
    proven: bool = False  # False: a finding only if its value comes to be used as an offset or count
    used: bool = False  # a thread index that addresses memory
    excused: bool = False
    near_limit: bool = False  # it wraps just under 2^31, though its bound fits
    steps: dict[Node, Step] = field(default_factory=dict)  # where the value goes next
    causes: list["Hazard"] = field(default_factory=list)  # lesser hazards that it is made from
    slots: dict[Node, Slot] = field(default_factory=dict)  # to widen
    products: dict[Node, Function] = field(default_factory=dict)  # to compute in 64 bits
    obstacle: str = ""  # why widening them would not be enough

    @property
    def is_thread_index(self) -> bool:
        """Harmless until it is seen to run past 32 bits, which depends on the bound that it is held to."""
        return self.value.is_thread_index and not self.proven

    @property
    def is_grave(self) -> bool:
        return self.severity is Severity.ERROR and not self.is_thread_index

    def reach(self, slot: Slot) -> None:
        self.slots.setdefault(slot.node, slot)

    def note(self, where: Fragment, node: Node, label: str) -> None:
        if node not in self.steps:
            self.steps[node] = Step(where, node, label)

    def take_over(self, other: "Hazard") -> None:
        """`other` is no defect by itself, but must be widened along with this one."""
        other.excused = True
        self.slots |= other.slots
        self.products |= other.products
        self.note(other.function, other.node, "a 32-bit thread index")

    def use(self, use: Usage, where: Fragment, node: Node, varies: bool) -> None:
        if not self.proven and self._is_convincing(use, varies):
            self.proven, self.used = not self.value.is_thread_index, True
            self.note(where, node, use.value)

    def _is_convincing(self, use: Usage, varies: bool) -> bool:
        """The less is known of a product's factors, the more its use must show."""
        kinds = [atom.kind for atom in self.value.atoms]
        sized = sum(kind >= Scale.GRID for kind in kinds)
        if self.value.is_thread_index:
            return varies and use in (Usage.OFFSET, Usage.WIDENED)
        if self._is_bounded_by_its_meaning():
            return False
        if sized >= 2:
            return use is not Usage.SCALED or Scale.GRID in kinds
        if use is Usage.OFFSET:
            return (sized == 1 and (varies or self._is_by_stride())) or (
                varies and kinds.count(Scale.OPEN) >= 2
            )
        return use is Usage.WIDENED and sized == 1 and Scale.VAGUE not in kinds

    def _is_by_stride(self) -> bool:
        """What a kernel multiplies by a stride is an index, wherever it came from."""
        return self.function.on_device and any("stride" in atom.key for atom in self.value.atoms)

    def _is_bounded_by_its_meaning(self) -> bool:
        """`blockIdx.y * group_size` is as a rule a head or channel number: that axis has few blocks."""
        if len(self.value.atoms) != 2 or any(atom.tensor for atom in self.value.atoms):
            return False
        minor, other = sorted(self.value.atoms, key=lambda atom: atom.limit)
        return (
            minor.kind is Scale.GRID
            and minor.limit <= 65535
            and (other.kind < Scale.GRID or _PART_SIZE.search(other.key) is not None)
        )

    @property
    def is_doubtful(self) -> bool:
        """A product for which too little is seen to say that a real tensor breaks it."""
        atoms = self.value.atoms
        if self.rule != PRODUCT or any(atom.tensor for atom in atoms):
            return False
        if self.is_thread_index:
            # A block's number times a constant may be a head's or a tile's place in a small table.
            return "lockDim" not in self.subject
        if all(atom.kind is not Scale.GRID for atom in atoms) and sum(a.kind > Scale.GRID for a in atoms) < 2:
            is_index = self.value.varies or self._is_by_stride()
            return not is_index or all(atom.kind < Scale.GRID for atom in atoms)
        # On the host, an object's own numbers are as often settings as sizes.
        return not self.function.on_device and any("." in a.key or a.key.endswith("_") for a in atoms)

    @property
    def is_finding(self) -> bool:
        return (self.proven or self.used) and not self.excused


def severity_of(value: Bound) -> Severity | None:
    """How grave it is that a value must fit 32 bits; None where no real tensor would break it."""
    sized = [atom for atom in value.atoms if atom.kind >= Scale.GRID]
    if not sized or value.factor < 1 / 16:
        return None
    whole = len(sized) > 1 or sized[0].kind is not Scale.DIMENSION
    return (
        Severity.ERROR if whole and (value.factor >= 1 or sized[0].kind is Scale.GRID) else Severity.WARNING
    )
