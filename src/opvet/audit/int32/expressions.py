"""Evaluate expressions and assignments."""

import re
from dataclasses import replace

from opvet.audit.idioms import picks_smaller
from opvet.audit.int32 import compounds, conditions, launches, names, sizes
from opvet.audit.int32.arithmetic import calculate
from opvet.audit.int32.bounds import ROWS, SHORT_AXIS, TYPICAL, Scale, lowered
from opvet.audit.int32.conversions import store, unknown_number
from opvet.audit.int32.frame import Frame
from opvet.audit.int32.hazards import NARROWING, Hazard, Slot, Usage
from opvet.audit.int32.values import (
    FLOAT,
    UNKNOWN,
    Items,
    Number,
    Shape,
    Thing,
    Truth,
    Value,
    constant,
    larger,
    vague,
)
from opvet.source.integers import UINT64, common_type
from opvet.source.syntax import Node, parse_type

_ELEMENT_BYTES = 4.0
_FEW_OF_THEM = re.compile(r"Tensor$|_ptr$")  # what a list holds, when it cannot be as long as the data


def number(frame: Frame, node: Node) -> Value:
    return names.literal(node.text)


def nothing(frame: Frame, node: Node) -> Value:
    return UNKNOWN


def sizeof(frame: Frame, node: Node) -> Value:
    type = frame.type_of(parse_type(node.text))
    return constant(type.bits // 8, UINT64) if type and type.bits else Number(UINT64, _ELEMENT_BYTES)


def unary(frame: Frame, node: Node) -> Value:
    if node.text == "!":
        operand = conditions.truth(frame, node.children[0])
        return Truth(operand.fails, operand.holds)
    value = frame.evaluate(node.children[0])
    if isinstance(value, Number):
        if node.text == "&":
            return _address(frame, node.children[0])
        if value.exact is not None:
            if node.text in ("-", "~"):
                return constant(-value.exact - (node.text == "~"), value.type)
            if node.children[0].kind == "name":
                frame.set(
                    node.children[0].text,
                    vague(value.type) if frame.loops else Number(value.type, value.factor + 1),
                )
        return constant(-1, value.type) if node.text == "~" else value
    if isinstance(value, Items) and node.text == "&" and node.children[0].kind == "name":
        frame.set(node.children[0].text, Items(value.values))  # whoever gets a grid's address may cap it
    if isinstance(value, Thing) and node.text == "*" and value.element:
        return vague(value.element, value.name)
    if isinstance(value, Thing) and node.text == "&" and node.children[0].kind == "index":
        return Thing(value.name, pointer=True, local=value.local)
    return value


def _address(frame: Frame, operand: Node) -> Thing:
    """`&n`, through which a callee may set it to anything."""
    variable = frame.variables.get(operand.text) if operand.kind == "name" else None
    if not variable or not variable.slot or not isinstance(variable.value, Number):
        return Thing(pointer=True, local=True)
    if not variable.value.atoms:
        frame.set(operand.text, unknown_number(frame, variable.slot, UNKNOWN))
    return Thing(pointer=True, local=True, target=(frame, operand.text))


def binary(frame: Frame, node: Node) -> Value:
    symbol = node.text
    first, second = node.children
    if symbol in conditions.COMPARISONS:
        return conditions.compare(frame, symbol, first, second)
    if symbol in ("&&", "||"):
        return conditions.logical(frame, node)
    left, right = frame.evaluate(first), frame.evaluate(second)
    if symbol == "<<" and not isinstance(left, Number):
        return UNKNOWN  # a stream
    return right if symbol == "," else calculate(frame, symbol, left, right, node)


def ternary(frame: Frame, node: Node) -> Value:
    condition = conditions.truth(frame, node.children[0])
    values = []
    for outlook, branch in zip((condition.holds, condition.fails), node.children[1:], strict=True):
        facts, variables = frame.facts, frame.variables
        frame.variables = dict(variables) if outlook.bounds else variables
        frame.assume(outlook)
        value = frame.evaluate(branch)
        if outlook.facts and isinstance(value, Number) and frame.upper(value) < min(value.ceiling, 2**32):
            value = Number(value.type, frame.upper(value))
        values.append(value)
        frame.facts, frame.variables = facts, variables
    left, right = values
    if not (isinstance(left, Number) and isinstance(right, Number)):
        return UNKNOWN if picks_smaller(node) else larger(left, right)
    result = smaller(left, right) if picks_smaller(node) else larger(left, right)
    return result.typed(common_type(left.type, right.type)) if isinstance(result, Number) else result


def smaller(left: Number, right: Number) -> Number:
    """A minimum. An unknown number that a size is clamped to is a hardware limit or a tile."""
    small, big = sorted((left, right), key=lambda value: value.weight)
    varies = left.varies or right.varies
    if not small.atoms or all(atom.kind is Scale.VAGUE for atom in small.atoms):
        return Number(small.type, min(small.ceiling, 2.0**16) if small.atoms else small.factor, varies=varies)
    atoms = small.atoms if varies else lowered(small, "min ", big)
    return Number(small.type, small.factor, atoms, None, varies, small.trail or big.trail, small.hazards)


def cast(frame: Frame, node: Node) -> Value:
    value, written = frame.evaluate(node.children[0]), node.type
    type = frame.type_of(written)
    if written is None:
        return UNKNOWN
    if written.pointers:
        source = value if isinstance(value, Thing) else UNKNOWN
        return Thing(
            source.name,
            written.last_name,
            type if written.pointers == 1 else None,
            written.pointers,
            source.local and bool(source.pointer),
        )
    if type:
        return store(frame, value, Slot("cast", "", type, frame.function, node, written), node)
    if not isinstance(value, Number):
        return value
    return FLOAT if written.name in ("float", "double") else UNKNOWN


def index(frame: Frame, node: Node) -> Value:
    base, position = frame.evaluate(node.children[0]), frame.evaluate(node.children[1])
    if isinstance(base, Shape):
        return (
            replace(base, nested=False) if base.nested else sizes.element(frame, base, node, node.children[1])
        )
    if isinstance(base, Items) and isinstance(position, Number) and position.exact is not None:
        return base.item(position.exact)
    if not isinstance(base, Thing):
        return UNKNOWN
    if not base.local and not _FEW_OF_THEM.search(base.holds):
        frame.use(position, Usage.OFFSET, node.children[1], base)
    if not base.element:
        return Thing(
            base.name and f"{base.name}[]",
            base.holds or base.record,
            None,
            max(base.pointer - 1, 0),
            base.local,
        )
    if base.contents:
        return base.contents
    last = base.name.rpartition(".")[2]
    if frame.words.role(last) == "small" or (
        last in ("strides", "stride") and not base.pointer and not base.local
    ):
        return Number(base.element, TYPICAL)
    # What each thread reads from its own place in a table may be a row's number.
    is_own = isinstance(position, Number) and position.varies and bool(position.atoms)
    loaded = vague(base.element, f"{base.name}[{node.children[1].text}]", ROWS if is_own else SHORT_AXIS)
    loaded.varies = is_own
    return loaded


def assign(frame: Frame, node: Node) -> Value:
    target, source = node.children
    value = frame.evaluate(source)
    if (target.kind, target.text) == ("call", "tie"):
        for position, each in enumerate(target.call_arguments):
            _assign(frame, node, each, compounds.part(frame, value, position, source))
        return value
    return _assign(frame, node, target, value)


def _assign(frame: Frame, node: Node, target: Node, value: Value) -> Value:
    slot = _slot(frame, target)
    repeated = _running_product(frame, node, value, slot)
    if repeated:
        value = repeated
    elif node.text != "=":
        value = calculate(frame, node.text[:-1], frame.evaluate(target), value, node)
    elif target.kind != "name" and not slot:
        frame.evaluate(target)
    if slot:
        value = store(frame, value, slot, node)
    if target.kind == "name" and target.text in frame.variables:
        before = frame.variables[target.text].value
        if isinstance(value, Number) and frame.loops and node.text == "+=":
            value = vague(value.type) if not value.atoms else value.carrying(value.hazards)
            value.varies = value.varies or (isinstance(before, Number) and before.varies)
        if (
            slot
            or not isinstance(before, Thing)
            or isinstance(value, Shape | Truth)
            or (isinstance(value, Thing) and value.local)
        ):
            frame.set(target.text, value)
    elif slot and slot.role == "field" and target.kind != "index":
        owner = frame.evaluate(target.children[0]) if target.kind == "member" else frame.this
        frame.walk.fields[names.field_key(owner, target.text)] = value
    elif target.kind == "index" and slot and target.children[0].kind == "name":
        compounds.put(frame.evaluate(target.children[0]), value)
    elif target.kind == "unary" and slot:
        _set_through(frame.evaluate(target.children[0]), value)
    elif target.kind == "member" and target.children[0].kind == "name":
        _set_axis(frame, target, value, node.children[1])
    return value


def _set_through(pointer: Value, value: Value) -> None:
    if isinstance(pointer, Thing) and pointer.target and isinstance(value, Number) and value.atoms:
        owner, name = pointer.target
        owner.grow(name, value)


def _set_axis(frame: Frame, target: Node, value: Value, source: Node) -> None:
    """`grid.x = blocks`."""
    variable = frame.variables.get(target.children[0].text)
    if variable and isinstance(variable.value, Items) and target.text in launches.AXES:
        frame.set(
            target.children[0].text, launches.with_axis(frame, variable.value, target.text, value, source)
        )


def _slot(frame: Frame, target: Node) -> Slot | None:
    if target.kind == "name" and target.text in frame.variables:
        return frame.variables[target.text].slot
    if target.kind in ("name", "member"):
        return _field_slot(frame, target, element=False)
    if target.kind != "index" and (target.kind, target.text) != ("unary", "*"):
        return None
    container = target.children[0]
    base = frame.evaluate(container)
    type = base.element if isinstance(base, Thing | Shape) else None
    if not type:
        return None
    if target.kind == "index":
        frame.evaluate(target)
    if container.kind == "member" and (field := _field_slot(frame, container, element=True)):
        return field
    declared = base.declared if isinstance(base, Thing | Shape) else None
    return Slot(
        "element", frame.function.source(container), type, *(declared or (frame.function, target)), None
    )


def _field_slot(frame: Frame, target: Node, *, element: bool) -> Slot | None:
    owner = frame.evaluate(target.children[0]) if target.kind == "member" else frame.this
    if not isinstance(owner, Thing) or (target.kind == "name" and not owner.record):
        return None
    return names.slot_of_field(frame, names.field_declarations(frame, owner, target.text), element=element)


def _running_product(frame: Frame, node: Node, value: Value, slot: Slot | None) -> Number | None:
    """In a loop, `n *= dims[i]` is a count, and so is `strides[i] = strides[i + 1] * dims[i + 1]`."""
    if not frame.loops or not slot or not isinstance(value, Number) or value.varies:
        return None
    target, source = node.children
    if (
        target.kind == "name"
        and target.text in frame.variables
        and frame.variables[target.text].loops >= frame.loops
    ):
        return None
    if node.text != "*=":
        if node.text != "=" or (source.kind, source.text) != ("binary", "*"):
            return None
        if _base_name(target) not in map(_base_name, source.children):
            return None
    total = sizes.running_product(frame, value, slot.type, node)
    if total and slot.type.bits == 32 and frame.exceeds(total, slot.type):
        message = f"the product of `{total.atoms[0].tensor}`'s dimensions is built up in 32-bit `{slot.name}`"
        hazard = Hazard(NARROWING, frame.function, node, total, slot.type, slot.name, message, proven=True)
        hazard.follows_from(total.hazards)
        total = total.carrying((frame.raise_hazard(hazard),))
    return total


def _base_name(node: Node) -> str:
    return node.children[0].text if node.kind == "index" else node.text
