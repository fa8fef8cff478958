"""Comparisons: what they prove about sizes, and what they say about the thread index that they bound."""

from opvet.audit.int32.bounds import (
    INT32_MAX,
    PRESUMED_TO_FIT,
    ROWS,
    WHOLE_TENSOR,
    Fact,
    Scale,
    Step,
    keys_of,
)
from opvet.audit.int32.frame import Frame
from opvet.audit.int32.hazards import Hazard, Usage, can_be_large
from opvet.audit.int32.values import NOTHING_KNOWN, UNKNOWN, Number, Outlook, Truth, Value, note_part
from opvet.source.syntax import Node

COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})
_NO_NEWS = Truth(NOTHING_KNOWN, NOTHING_KNOWN)


def truth(frame: Frame, node: Node) -> Truth:
    """Evaluate a condition."""
    value = frame.evaluate(node)
    if isinstance(value, Truth) and (value.holds.facts or value.fails.facts or node.kind != "name"):
        return value
    if node.kind in ("name", "member", "call"):
        if frame.words.calls(node.text, "narrow-flag"):
            return Truth(Outlook((PRESUMED_TO_FIT,)), NOTHING_KNOWN)
        if frame.words.calls(node.text, "wide-flag"):
            return Truth(NOTHING_KNOWN, Outlook((PRESUMED_TO_FIT,)))
    return _NO_NEWS


def logical(frame: Frame, node: Node) -> Truth:
    left = truth(frame, node.children[0])
    facts = frame.facts
    frame.facts += (left.holds if node.text == "&&" else left.fails).facts
    right = truth(frame, node.children[1])
    frame.facts = facts
    if node.text == "&&":
        return Truth(left.holds | right.holds, NOTHING_KNOWN)
    return Truth(NOTHING_KNOWN, left.fails | right.fails)


def compare(frame: Frame, symbol: str, first: Node, second: Node) -> Value:
    left, right = frame.evaluate(first), frame.evaluate(second)
    return compared(frame, symbol, (first, left), (second, right))


def compared(frame: Frame, symbol: str, left: tuple[Node, Value], right: tuple[Node, Value]) -> Value:
    if isinstance(left[1], Truth) and right[0].text in ("true", "false"):
        same = (right[0].text == "true") == (symbol == "==")
        return left[1] if same else Truth(left[1].fails, left[1].holds)
    if not isinstance(left[1], Number) and not isinstance(right[1], Number):
        return UNKNOWN
    for (node, value), (_, other) in ((left, right), (right, left)):
        if (
            isinstance(value, Number)
            and isinstance(other, Number)
            and (value.type.bits, other.type.bits) == (32, 64)
            and not value.varies
        ):
            frame.use(value, Usage.WIDENED, node)
    if symbol in ("==", "!="):
        _note_dimension(left[1], right[1])
        _note_dimension(right[1], left[1])
        facts = _at_most(frame, left, right, 0).facts + _at_most(frame, right, left, 0).facts
        equal = Outlook(facts + _round_trip(left[1], right[1]))
        return Truth(equal, NOTHING_KNOWN) if symbol == "==" else Truth(NOTHING_KNOWN, equal)
    if symbol[0] == ">":
        left, right = right, left
    strict = len(symbol) == 1
    _hold_index(frame, left[1], right)
    _hold_index(frame, right[1], left)
    return Truth(_at_most(frame, left, right, strict), _at_most(frame, right, left, not strict))


def _note_dimension(product: Value, other: Value) -> None:
    if not isinstance(product, Number) or not isinstance(other, Number) or len(other.atoms) != 1:
        return
    if other.atoms[0].axis is not None and other.factor == 1 and not other.varies:
        note_part(product, "it is meant to equal one dimension")


def _round_trip(left: Value, right: Value) -> tuple[Fact, ...]:
    """A size that equals its own 32-bit copy fits."""
    if not isinstance(left, Number) or not isinstance(right, Number) or left.varies or right.varies:
        return ()
    narrow, wide = sorted((left, right), key=lambda value: value.type.bits)
    is_copy = (
        narrow.hazards
        and keys_of(narrow.atoms) == keys_of(wide.atoms)
        and (narrow.type.bits, wide.type.bits) == (32, 64)
    )
    return (Fact(wide.atoms, narrow.type.largest),) if is_copy else ()


def _at_most(frame: Frame, small: tuple[Node, Value], big: tuple[Node, Value], gap: int) -> Outlook:
    """What follows from `small <= big - gap`."""
    (node, value), (_, bound) = small, big
    if not isinstance(value, Number) or not value.atoms:
        return NOTHING_KNOWN
    if value.varies:
        if node.kind != "name" or (isinstance(bound, Number) and (bound.exact or 1) < 0):
            return NOTHING_KNOWN
        return (
            Outlook((), ((node.text, held_to(value, bound)),)) if _tightens(value, bound) else NOTHING_KNOWN
        )
    if not isinstance(bound, Number) or bound.varies or any(atom.kind is Scale.VAGUE for atom in bound.atoms):
        return NOTHING_KNOWN
    limit = frame.upper(bound) - gap
    if (big[0].kind, big[0].text) == ("binary", "/") and not bound.atoms and 2**24 < limit <= 2**32:
        divisor = frame.evaluate(big[0].children[1])
        if isinstance(divisor, Number) and divisor.atoms:  # `rows <= INT_MAX / cols`
            return Outlook((Fact(value.atoms + divisor.atoms, limit),))
    # A value that is already in 32 bits passes any test against INT_MAX.
    if limit > 2**32 or (value.type.bits == 32 and limit >= INT32_MAX - 1):
        return NOTHING_KNOWN
    facts = [Fact(value.atoms, max(limit, 1) / max(value.factor, 2.0**-40))]
    whole = _first_value(frame, node) if limit >= 2**24 else node
    if (whole.kind, whole.text) in (("binary", "+"), ("call", "max")):
        room = max(limit - 1024, 1) if whole.text == "+" else limit
        facts = [Fact(term.atoms, room / max(term.factor, 1)) for term in _parts(frame, whole)] or facts
    clamped = (
        ((node.text, Number(value.type, max(limit, 1))),) if node.kind == "name" and limit < 2**24 else ()
    )
    return Outlook(tuple(facts), clamped)


def _first_value(frame: Frame, node: Node) -> Node:
    """The expression that a variable was declared with, if it still holds that."""
    variable = frame.variables.get(node.text) if node.kind == "name" else None
    slot = variable.slot if variable and node.text not in frame.assigned else None
    return slot.node.children[0] if slot and slot.role == "variable" and slot.node.children else node


def _parts(frame: Frame, node: Node) -> list[Number]:
    """The sizes that a sum or a maximum is made of."""
    if (node.kind, node.text) in (("binary", "+"), ("call", "max"), ("list", "{")):
        terms = node.call_arguments if node.kind == "call" else node.children
        return [part for term in terms for part in _parts(frame, term)]
    value = frame.evaluate(node)
    return [value] if isinstance(value, Number) and value.atoms else []


def _tightens(index: Number, bound: Value) -> bool:
    if not isinstance(bound, Number):
        return index.is_thread_index
    return index.is_thread_index or (not bound.varies and bound.weight < index.weight)


def held_to(index: Number, bound: Value) -> Number:
    """An index that has been found to be below a bound."""
    own = tuple(h for h in index.hazards if h.proven or not h.value.is_thread_index)
    if not isinstance(bound, Number):
        below = [
            a._replace(kind=Scale.OPEN, limit=INT32_MAX, usual=min(index.usual, ROWS)) for a in index.atoms
        ]
        return Number(index.type, 1.0, tuple(below[:1]), None, True, (), own)
    hazards = tuple(dict.fromkeys(own + bound.hazards))
    return Number(index.type, bound.factor, bound.atoms, None, True, bound.trail, hazards)


def _hold_index(frame: Frame, index: Value, limit: tuple[Node, Value]) -> None:
    """`blockIdx.x * blockDim.x` wraps only if there is work beyond 32 bits for it, which its bound tells."""
    node, bound = limit
    if not isinstance(index, Number) or not index.varies:
        return
    if isinstance(bound, Number) and (
        bound.is_thread_index or (bound.exact is not None and bound.exact <= 0)
    ):
        return
    frame.use(bound, Usage.COUNT, node)
    if any(atom.over for atom in index.atoms):
        return  # `i / cols < rows` leaves `i` as large as rows * cols
    for hazard in index.hazards:
        if hazard.is_thread_index:
            _judge(frame, hazard, node, bound, is_wide=index.type.bits == 64)


def _judge(frame: Frame, hazard: Hazard, node: Node, bound: Value, *, is_wide: bool) -> None:
    if not isinstance(bound, Number):
        hazard.excused = hazard.excused or not is_wide  # whoever counts in 64 bits expects a 64-bit bound
    elif not frame.exceeds(bound, hazard.type):
        hazard.excused = True
    elif bound.hazards and (bound.type.bits == 32 or any(earlier.is_grave for earlier in bound.hazards)):
        for earlier in bound.hazards:
            earlier.take_over(hazard)
    elif bound.type.bits == 64 and (count := as_count(bound, in_grid=True)):
        hazard.proven, hazard.excused = True, False
        hazard.value = Number(hazard.value.type, count.factor, count.atoms, None, True, count.trail)
        hazard.steps[node] = Step(frame.function, node, "its bound has 64 bits")
    else:
        hazard.excused = True


def as_count(bound: Number, *, in_grid: bool) -> Number | None:
    """A loop's bound, if it can be large. What a whole grid works through is a count, whatever its name."""
    if any(atom.kind >= Scale.GRID for atom in bound.atoms):
        return bound if can_be_large(bound) else None
    if bound.factor < 1 or all(atom.kind is not Scale.OPEN for atom in bound.atoms):
        return None
    if in_grid:
        return bound.over(tuple(a if a.axis_kind else a._replace(usual=WHOLE_TENSOR) for a in bound.atoms))
    return bound if bound.type.signed else None
