"""The state of one walk through a function, and the walk that it is part of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from opvet.audit.api import Unit
from opvet.audit.flow import ControlFlow, Domain
from opvet.audit.int32.bounds import (
    INT32_MAX,
    PRESUMED_TO_FIT,
    SHORT_AXIS,
    WHOLE_TENSOR,
    Atom,
    Bound,
    Fact,
    is_limit_check,
    keys_of,
    upper,
)
from opvet.audit.int32.hazards import Hazard, Memory, Slot, Usage
from opvet.audit.int32.values import UNKNOWN, Number, Outlook, Thing, Value
from opvet.audit.int32.vocabulary import Vocabulary
from opvet.source.declarations import Declaration
from opvet.source.function import Function, VariableFragment
from opvet.source.integers import IntType, integer_type
from opvet.source.syntax import Node, TypeRef, parse_type


class Launch(NamedTuple):
    """The most blocks, and threads in a block, along x, y and z."""

    blocks: tuple[float, ...] = (INT32_MAX, 65535, 65535)
    threads: tuple[float, ...] = (1024, 32, 8)
    usual_blocks: tuple[float, ...] = (WHOLE_TENSOR / 1024, SHORT_AXIS, SHORT_AXIS)

    @property
    def outline(self) -> tuple[object, ...]:
        """Equal for launches that differ only in their block's size, as those of one dispatch do."""
        sizes = zip(self.blocks, self.threads, strict=True)
        return tuple([(blocks > 1, blocks > 65535, blocks * threads > 2**31) for blocks, threads in sizes])


class Local(NamedTuple):
    value: Value
    slot: Slot | None = None  # None unless its type is an integer
    loops: int = 0  # how many loops enclose its declaration


class PathState(NamedTuple):
    """The part of a frame that differs from path to path."""

    variables: dict[str, Local]
    facts: tuple[Fact, ...]
    dispatched: bool


@dataclass
class Answers:
    """What has been looked up for one file, and is the same in each of its walks."""

    fields: dict[tuple[Declaration, ...], "TypedField | None"] = field(default_factory=dict)
    names: dict[tuple[str, str, str], "Number | list[Declaration] | None"] = field(default_factory=dict)
    containers: dict[str, TypeRef | None] = field(default_factory=dict)  # what each alias stands for
    narrow_methods: dict[tuple[str, str], bool] = field(default_factory=dict)
    tensor_types: dict[str, bool] = field(default_factory=dict)  # whether each record is one
    returned: dict[object, Value] = field(default_factory=dict)  # as in `Walk`, for calls that give nothing
    kernels: dict[str, list[Function]] = field(default_factory=dict)


class TypedField(NamedTuple):
    variable: VariableFragment
    declared: Node
    type: IntType | None  # its own, or that of its elements


@dataclass
class Walk:
    """One function, and the calls that are followed from it."""

    unit: Unit
    words: Vocabulary
    answers: Answers
    evaluators: Mapping[str, Callable[["Frame", Node], Value]]
    domain: Callable[["Frame"], Domain[PathState]]
    hazards: dict[Node, Hazard] = field(default_factory=dict)
    fields: dict[str, Value] = field(default_factory=dict)  # by object and field name
    returned: dict[object, Value] = field(default_factory=dict)  # by function and arguments
    ranks: dict[str, int] = field(default_factory=dict)  # how many axes each tensor is seen to have
    lambdas: list[Node] = field(default_factory=list)  # those that are being walked
    stack: list[Function] = field(default_factory=list)
    budget: int = 400_000  # characters of callees still to be followed


class Frame:
    flow: ControlFlow[PathState]  # set while its body is walked

    def __init__(self, walk: Walk, function: Function, caller: "Frame | None" = None) -> None:
        self.walk = walk
        self.words = walk.words
        self.function = function
        # A template may use records and functions that only the file which instantiates it includes.
        self.scope = walk.unit.scope
        self.variables: dict[str, Local] = {}
        self.types: dict[str, IntType | None] = {}
        self.this: Value = UNKNOWN
        self.result: Value | None = None
        self.result_slot: Slot | None = None
        self.short_tensors: set[str] = set()  # made here, with a 32-bit length
        self.loops = 0
        self.partial_counters: set[str] = set()  # of loops that leave out the start or the end of a list
        self.references: dict[Slot | None, tuple[Frame, str]] = {}  # the variable that each one stands for
        self.assigned: set[str] = set()
        self.shadowed: list[tuple[str, Local | None]] = []
        self.facts: tuple[Fact, ...] = caller.facts if caller else ()
        self.launch: Launch = caller.launch if caller else Launch()
        self.dispatched: bool = caller.dispatched if caller else False  # in the 32-bit branch of a dispatch
        self.muted: bool = self.dispatched  # called from there
        self._equal: dict[object, tuple[Atom, ...]] = {}
        self._evaluators = walk.evaluators

    def evaluate(self, node: Node) -> Value:
        if node.kind == "name" and (variable := self.variables.get(node.text)):
            return variable.value
        return self._evaluators[node.kind](self, node)

    def type_of(self, written: TypeRef | None) -> IntType | None:
        if written is None:
            return None
        if written.name.startswith("decltype"):
            like = self.variables.get(written.name.removeprefix("decltype").strip("() "))
            return like.value.type if like and isinstance(like.value, Number) else None
        if written.arguments and written.last_name == "optional":
            held = self.type_of(parse_type(written.arguments[0]))
            return held if held and held.bits == 64 else None
        return integer_type(written, self.function, self.types)

    def declare(self, name: str, value: Value, slot: Slot | None = None) -> None:
        self.shadowed.append((name, self.variables.get(name)))
        self.variables[name] = Local(value, slot, self.loops)

    def close_scope(self, mark: int) -> None:
        """Forget what was declared since `shadowed` had that length."""
        while len(self.shadowed) > mark:
            name, outer = self.shadowed.pop()
            if outer:
                self.variables[name] = outer
            else:
                self.variables.pop(name, None)

    def set(self, name: str, value: Value) -> None:
        if variable := self.variables.get(name):
            self.variables[name] = Local(value, variable.slot, variable.loops)
            self.assigned.add(name)
            if (
                self.references
                and isinstance(value, Number)
                and (referred := self.references.get(variable.slot))
            ):
                referred[0].grow(referred[1], value)

    def grow(self, name: str, value: Number) -> None:
        held = self.variables.get(name)
        if held and not (isinstance(held.value, Number) and held.value.weight > value.weight):
            self.set(name, value)

    def assume(self, outlook: Outlook) -> None:
        if outlook.facts:
            equal = ((self._equal.get(keys_of(fact.atoms)), fact.bound) for fact in outlook.facts)
            twins = [Fact(atoms, bound) for atoms, bound in equal if atoms]
            self.facts = (*self.facts[-24:], *outlook.facts, *twins)
        for name, value in outlook.bounds:
            self.set(name, value)

    def equate(self, left: Number, right: Number) -> None:
        """From here on, a check of one size holds for the other."""
        if left.atoms and right.atoms and left.factor == right.factor:
            self._equal |= {keys_of(left.atoms): right.atoms, keys_of(right.atoms): left.atoms}

    def upper(self, value: Bound) -> float:
        return upper(value, self.facts)

    def exceeds(self, value: Bound, type: IntType) -> bool:
        return bool(value.atoms) and upper(value, self.facts) > max(type.largest, INT32_MAX) + 1

    @property
    def checked(self) -> bool:
        """Whether some element count is known to fit 32 bits here."""
        return any(map(is_limit_check, self.facts))

    def raise_hazard(self, hazard: Hazard) -> Hazard:
        """Keep one hazard for each place, however often it is reached, and let the gravest value speak."""
        if self.muted and not (hazard.near_limit and self.walk.unit.config.check_dispatch):
            return hazard
        if PRESUMED_TO_FIT in self.facts:
            hazard.presumed_safe = "a flag's name says that 32 bits are enough here"
        known = self.walk.hazards.setdefault(hazard.node, hazard)
        if known is not hazard:
            if _gravity(hazard) > _gravity(known):
                known.value, known.message, known.presumed_safe = (
                    hazard.value,
                    hazard.message,
                    hazard.presumed_safe,
                )
                known.rule, known.proven, known.excused = hazard.rule, hazard.proven, False
            known.follows_from(hazard.causes)
        return known

    def use(self, value: Value, use: Usage, node: Node, memory: Thing | None = None) -> None:
        """`memory` is what an offset is added to."""
        if isinstance(value, Number):
            for hazard in value.hazards:
                hazard.use(use, self.function, node, value.varies)
                if memory:
                    hazard.targets[Memory(memory.name, memory.holds or memory.record)] = None


def _gravity(hazard: Hazard) -> tuple[bool, bool, bool]:
    return hazard.proven, not hazard.presumed_safe, hazard.value.usual >= WHOLE_TENSOR
