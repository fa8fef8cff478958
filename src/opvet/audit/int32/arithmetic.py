"""Arithmetic on bounds, and the 32-bit products and ceiling divisions that it brings to light."""

import operator
import re
from collections.abc import Callable

from opvet.audit.idioms import rounded_up
from opvet.audit.int32.bounds import (
    INT32_MAX,
    ROWS,
    SHORT_AXIS,
    TYPICAL,
    WHOLE_TENSOR,
    Atom,
    AxisKind,
    Scale,
    keys_of,
    lowered,
    uncovered,
)
from opvet.audit.int32.conversions import describe
from opvet.audit.int32.frame import Frame
from opvet.audit.int32.hazards import LOOP, MULTIPLIED_FURTHER, PRODUCT, Hazard, Usage, can_be_large
from opvet.audit.int32.values import (
    FLOAT,
    UNKNOWN,
    Number,
    Thing,
    Value,
    constant,
    fixed_size,
    joined,
    note_part,
    vague,
)
from opvet.audit.int32.vocabulary import SIZE_LISTS
from opvet.source.integers import INT32, UNKNOWN_WIDTH, IntType, common_type
from opvet.source.syntax import Node

_MOST_ATOMS = 8
_USUAL_PARTS = 2.0
_INDEX_TYPE = re.compile(r"I(?:d|dx|ndex)(?![a-z])|index_t")
_EXACT: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "<<": lambda a, b: a << b if 0 <= b < 64 else 0,
    ">>": lambda a, b: a >> b if 0 <= b < 64 else 0,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}


def calculate(frame: Frame, symbol: str, left: Value, right: Value, node: Node) -> Value:
    """`node` is the `binary` or `assign` whose operands these are."""
    if not (isinstance(left, Number) and isinstance(right, Number)):
        if symbol in "+-":
            for base, offset in ((left, right), (right, left)):
                if isinstance(base, Thing) and base.record == "counting_iterator":
                    _check_iterator(frame, base, offset, node)
                if isinstance(base, Thing) and (base.pointer or _is_named_as_pointer(frame, base)):
                    if not base.local:
                        frame.use(offset, Usage.OFFSET, node.children[offset is right], base)
                    return base
        if left is FLOAT or right is FLOAT:
            frame.use(left, Usage.WIDENED, node)
            frame.use(right, Usage.WIDENED, node)
            return FLOAT
        if not (isinstance(left, Number) or isinstance(right, Number)):
            return UNKNOWN
        if symbol == "*":
            left, right = _as_row(frame, left, right), _as_row(frame, right, left)
        left, right = as_number(left), as_number(right)
    if symbol not in _EXACT:
        return UNKNOWN
    type = common_type(left.type, left.type if symbol in ("<<", ">>") else right.type)
    if left.exact is not None and right.exact is not None and abs(left.exact) < 2**65:
        result = constant(_EXACT[symbol](left.exact, right.exact), type)
        if symbol != "*" or type[:2] != (32, True) or result.factor <= INT32_MAX + 1:
            return result
        left, right = (
            fixed_size(value, frame.function.source(part))
            for value, part in zip((left, right), node.children, strict=True)
        )
    if type.bits == 64:
        _widen(frame, left, node.children[0], factor=right if symbol == "*" else None)
        _widen(frame, right, node.children[1], factor=left if symbol == "*" else None)
    if symbol in ("<<", ">>"):
        right = Number(
            right.type, 2.0 ** min(max(right.exact, 0), 63) if right.exact is not None else TYPICAL
        )
    if symbol in ("*", "<<"):
        return _multiply(frame, left, right, type, node)
    if symbol in ("/", ">>"):
        return _divide(frame, left, right, type, node)
    if symbol in ("%", "&"):
        _note_low_bits(left, right, node)
        return _remainder(left, right, type, is_mask=symbol == "&")
    if symbol == "-":
        _note_remainder(left, right, node)
    return _subtract(left, right, type) if symbol == "-" else _add(left, right, type)


def _widen(frame: Frame, operand: Number, node: Node, factor: Number | None) -> None:
    """An operand of 64-bit arithmetic. `factor` is what it is multiplied by."""
    if operand.hazards and operand.type.bits == 32:
        frame.use(operand, Usage.WIDENED, node)
    if factor and any(atom.kind >= Scale.DIMENSION for atom in factor.atoms):
        for hazard in operand.hazards:
            if not hazard.targets:
                hazard.only_a_part = "it is multiplied by another size in 64 bits, so it is a number of rows"


def _is_named_as_pointer(frame: Frame, thing: Thing) -> bool:
    """For what has no declaration at hand."""
    return not thing.record and frame.words.calls(thing.name, "pointer") and not thing.name.endswith("[]")


def _check_iterator(frame: Frame, iterator: Thing, count: Value, node: Node) -> None:
    """Thrust's `counting_iterator<int>(0) + n` is a loop with an `int` counter."""
    type = iterator.element
    if not type or type.bits != 32 or not isinstance(count, Number) or count.hazards:
        return
    if frame.exceeds(count, type) and can_be_large(count):
        message = f"the 32-bit counting iterator `{iterator.name}` runs up to {describe(count)}"
        hazard = Hazard(LOOP, frame.function, node, count, type, iterator.name, message, proven=True)
        hazard.obstacle = "the functor that it feeds must change too"
        if iterator.declared:
            hazard.note(*iterator.declared, f"`{iterator.name}` counts in 32 bits")
        frame.raise_hazard(hazard)


def _as_row(frame: Frame, value: Value, other: Value) -> Value:
    """An entry of a `const IndexT*`, times a 32-bit size. `IndexT` is as a rule `int` in one instance."""
    if not isinstance(value, Thing) or not value.name.endswith("[]") or value.pointer:
        return value
    is_unbound = frame.types.get(value.record) is None and (
        value.record in frame.types or _INDEX_TYPE.search(value.record)
    )
    if not is_unbound or not isinstance(other, Number) or other.type.bits != 32 or not other.atoms:
        return value
    row = vague(INT32._replace(parameter=value.record), value.name, ROWS)
    row.varies = True
    return row


def as_number(value: Value) -> Number:
    if isinstance(value, Number):
        return value
    return vague(UNKNOWN_WIDTH, value.name or "?") if isinstance(value, Thing) else vague(UNKNOWN_WIDTH)


def _add(left: Number, right: Number, type: IntType) -> Number:
    varies = left.varies or right.varies
    if not left.atoms and not right.atoms:
        return Number(type, left.factor + right.factor, varies=varies)
    big, small = (left, right) if left.weight >= right.weight else (right, left)
    _note_column(left, right)
    _note_column(right, left)
    # Beside a larger term, `blockIdx.x * 32` is a place in one row, not in the whole tensor.
    lesser = (
        small.hazards if big.is_thread_index else tuple(h for h in small.hazards if not h.is_thread_index)
    )
    return Number(type, big.factor, big.atoms, None, varies, big.trail, joined(big.hazards, lesser))


def _note_column(index: Number, row_start: Number) -> None:
    """In `row * width + i`, a thread's index `i` runs along one row."""
    if not (index.hazards and index.is_thread_index and row_start.varies and row_start.factor > 1):
        return
    if [atom.kind for atom in row_start.atoms] == [Scale.DIMENSION]:
        for hazard in index.hazards:
            hazard.only_a_part = "it is added to the start of a row, so it is a place in one row"


def _subtract(left: Number, right: Number, type: IntType) -> Number:
    varies = left.varies or right.varies
    if not left.atoms:
        room = left.factor - right.ceiling if left.factor > 2**24 else left.factor
        return Number(type, max(room, left.factor / 2), varies=varies)
    same = [atom.key for atom in left.atoms] == [atom.key for atom in right.atoms]
    if same and left.is_thread_index and right.varies and not left.varies:
        return Number(type, left.factor, left.atoms, varies=True)  # the blocks, in reverse order
    if not left.hazards and (same or (right.varies and right.atoms)):
        # What is left after an offset is, as a rule, a tail or one item's length.
        rest = vague(type)
        rest.varies = varies
        return rest
    atoms = lowered(left, "-", right) if right.atoms and not varies else left.atoms
    return Number(type, left.factor, atoms, None, varies, left.trail, joined(left.hazards, right.hazards))


def _note_remainder(left: Number, right: Number, node: Node) -> None:
    """In `n - q * d`, where `q` is made from `n`, the product is no larger than `n`."""
    if left.varies and left.atoms and set(keys_of(left.atoms)) < set(keys_of(right.atoms)):
        for hazard in right.hazards:
            hazard.excused |= hazard.rule == PRODUCT and hazard.node is node.children[1]


def _note_low_bits(left: Number, right: Number, node: Node) -> None:
    """`rows * cols % 4` is the same whether the product wraps or not."""
    modulus = (right.exact or 0) + (node.text == "&")
    if node.kind == "binary" and modulus > 1 and modulus.bit_count() == 1:
        for hazard in left.hazards:
            if hazard.rule == PRODUCT and node.start <= hazard.node.start < hazard.node.end <= node.end:
                hazard.only_low_bits = True


def _remainder(left: Number, right: Number, type: IntType, *, is_mask: bool) -> Number:
    keeps_left = left.weight < right.weight and (is_mask or not left.atoms)
    if is_mask and right.exact is not None and right.exact < 0:
        keeps_left = True
    small = left if keeps_left else right
    atoms = small.atoms if left.varies else lowered(small, "%", right if keeps_left else left)
    return Number(type, small.factor, atoms, None, left.varies, small.trail, small.hazards)


def _divide(frame: Frame, left: Number, right: Number, type: IntType, node: Node) -> Number:
    frame.use(left, Usage.SCALED, node)
    rounds_up = bool(rounded_up(node))
    if rounds_up:
        _check_rounding(frame, left, node)
    is_split = _is_a_number_of_parts(frame, right, node.children[1])
    atoms, factor = list(left.atoms), left.factor / (1.0 if is_split else max(right.factor, 1.0))
    if not atoms:
        return Number(type, max(factor, 1.0) if right.exact else left.factor, varies=left.varies)
    if right.hazards and not left.varies and any(atom.is_element_count for atom in atoms):
        note_part(right, "an element count is divided by it, so it is one part of a tensor")
    if is_split and not left.varies:
        atoms[0] = atoms[0]._replace(usual=atoms[0].usual / _USUAL_PARTS)
    for divisor in right.atoms:
        if same := next((atom for atom in atoms if atom.key == divisor.key != "?"), None):
            atoms.remove(same)
        elif atoms and divisor.kind is Scale.COUNT and divisor.tensor and not left.varies:
            kind, usual = min(atoms[0].kind, Scale.DIMENSION), min(atoms[0].usual, ROWS)
            atoms = [atoms[0]._replace(kind=kind, usual=usual, lowered_by=f"/{divisor.key}")]
        elif atoms:
            usual = max(atoms[0].usual / divisor.usual, min(atoms[0].usual, SHORT_AXIS))
            atoms[0] = atoms[0]._replace(over=(*atoms[0].over[-6:], divisor.key), usual=usual)
            if not divisor.tensor and (rounds_up or divisor.kind in (Scale.GRID, Scale.VAGUE)):
                factor /= TYPICAL
    if not atoms:
        return vague(type) if left.varies else Number(type, TYPICAL)
    return Number(type, max(factor, 2.0**-80), tuple(atoms), None, left.varies, left.trail, left.hazards)


def _is_a_number_of_parts(frame: Frame, divisor: Number, node: Node) -> bool:
    """A tile's size is never tiny, but a number of groups or ranks may be 1."""
    is_open = divisor.exact is None and not divisor.atoms
    return is_open and frame.words.first_meaning(node.text, SIZE_LISTS) == "small"


def _check_rounding(frame: Frame, top: Number, node: Node) -> None:
    if top.type.bits != 32 or top.varies or len(top.atoms) != 1 or any(h.proven for h in top.hazards):
        return
    atom = top.atoms[0]
    if atom.kind is Scale.COUNT and not atom.over and top.type.signed and frame.upper(top) >= INT32_MAX - 1:
        if frame.dispatched and not frame.walk.unit.config.check_dispatch:
            return
        subject = frame.function.source(node)
        message = f"the ceiling division `{subject}` wraps when the count is just under 2^31"
        hazard = Hazard(LOOP, frame.function, node, top, top.type, subject, message, proven=True)
        hazard.near_limit = True
        frame.raise_hazard(hazard).products[node.children[0]] = frame.function


def _multiply(frame: Frame, left: Number, right: Number, type: IntType, node: Node) -> Number:
    factor, varies = min(left.factor * right.factor, 2.0**80), left.varies or right.varies
    if not left.atoms and not right.atoms:
        return Number(type, factor, varies=varies)
    trail = (
        tuple(dict.fromkeys(left.trail + right.trail))[:8]
        if left.trail and right.trail
        else left.trail or right.trail
    )
    atoms = _cancelled(left.atoms + right.atoms)
    product = Number(type, factor, atoms, None, varies, trail, joined(left.hazards, right.hazards))
    if type.bits == 32 and frame.exceeds(product, type):
        product.hazards = _check_product(frame, product, node)
    return product


def _cancelled(atoms: tuple[Atom, ...]) -> tuple[Atom, ...]:
    """`i / w * w` is no larger than `i`."""
    if not any(atom.over for atom in atoms):
        return atoms[:_MOST_ATOMS]
    quotient = next(atom for atom in atoms if atom.over)
    over, rest, usual = list(quotient.over), [], quotient.usual
    for atom in atoms:
        if atom is not quotient and atom.key in over and not atom.over:
            over.remove(atom.key)
            usual *= atom.usual
        elif atom is not quotient:
            rest.append(atom)
    return (quotient._replace(over=tuple(over), usual=min(usual, WHOLE_TENSOR)), *rest)[:_MOST_ATOMS]


def _check_product(frame: Frame, product: Number, node: Node) -> tuple[Hazard, ...]:
    seen = _unchecked_sizes(frame, product)
    proven = len(seen) >= 2 or (len(product.atoms) == 1 and bool(seen) and seen[0].kind is Scale.COUNT)
    proven = proven and (product.varies or product.factor >= 1 / 16)
    earlier = [
        hazard
        for hazard in product.hazards
        if hazard.is_grave
        or (hazard.is_thread_index and product.is_thread_index)
        or (hazard.rule == PRODUCT and not hazard.is_thread_index and _encloses(frame, node, hazard))
    ]
    for hazard in earlier:
        _extend(frame, hazard, product, node, proven)
    if earlier or not (proven or _may_be_offset(frame, product)):
        return product.hazards
    hazard = Hazard(PRODUCT, frame.function, node, product, product.type, frame.function.source(node))
    hazard.proven = proven
    hazard.follows_from(product.hazards)
    hazard = frame.raise_hazard(hazard)
    hazard.products[node] = frame.function
    return (hazard,)


def _extend(frame: Frame, hazard: Hazard, product: Number, node: Node, proven: bool) -> None:
    """One more factor, on a value that may have wrapped already."""
    hazard.products[node] = frame.function
    encloses = _encloses(frame, node, hazard)
    if not hazard.proven or (encloses and hazard.rule == PRODUCT):
        hazard.value, hazard.proven = product, proven or hazard.proven
    if not encloses:
        hazard.note(frame.function, node, MULTIPLIED_FURTHER)
    elif hazard.rule == PRODUCT:
        hazard.subject = frame.function.source(node)
        hazard.follows_from(other for other in product.hazards if not other.is_grave)


def _encloses(frame: Frame, node: Node, hazard: Hazard) -> bool:
    return hazard.function is frame.function and node.start <= hazard.node.start < hazard.node.end <= node.end


def _unchecked_sizes(frame: Frame, product: Number) -> list[Atom]:
    """The factors that are seen to be a tensor's sizes, less those that a check makes small."""
    atoms = product.atoms
    for fact in frame.facts:
        if fact.bound < 2**16:
            atoms = uncovered(atoms, fact)
    return [atom for atom in atoms if atom.tensor and not atom.small_name]


def _may_be_offset(frame: Frame, product: Number) -> bool:
    """After a check that a count fits, offsets of unknown reach are taken to be within that count."""
    if frame.checked:
        return False
    if len(product.atoms) > 1:
        return True
    if product.is_thread_index:
        return product.atoms[0].limit > 65535
    # Such as a row's number times a head's size.
    return product.varies and product.factor >= (
        TYPICAL if product.atoms[0].axis_kind is AxisKind.ROW else 1024
    )
