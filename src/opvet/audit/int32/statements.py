"""Declarations, and what the other statements do besides choosing a path."""

from dataclasses import replace

from opvet.audit.flow import Exit
from opvet.audit.int32 import calls, compounds, launches, names
from opvet.audit.int32.conversions import store
from opvet.audit.int32.expressions import smaller
from opvet.audit.int32.frame import Frame
from opvet.audit.int32.hazards import Slot
from opvet.audit.int32.sizes import note_made_tensor
from opvet.audit.int32.values import (
    FLOAT,
    UNKNOWN,
    Items,
    Number,
    Outlook,
    Shape,
    Thing,
    Truth,
    Value,
    larger,
)
from opvet.source.integers import UNKNOWN_WIDTH
from opvet.source.syntax import Node, TypeRef


def block(frame: Frame, node: Node) -> Value:
    mark = len(frame.shadowed)
    frame.flow.block(node)
    if node.text == "{":
        frame.close_scope(mark)
    return UNKNOWN


def alias(frame: Frame, node: Node) -> Value:
    type = None if not node.type or node.type.pointers else frame.type_of(node.type)
    if type and type.bits == 32 and not type.alias and not type.parameter:
        type = type._replace(alias=frame.function.site(node, f"`{node.text}` is set here"))
    frame.types[node.text] = type
    return UNKNOWN


def declaration(frame: Frame, node: Node) -> Value:
    return bind(frame, node, frame.evaluate(node.children[0]) if node.children else None)


def bind(frame: Frame, node: Node, value: Value | None) -> Value:
    """Declare a variable with its first value."""
    written = node.type or TypeRef("auto")
    if node.arguments:
        for position, name in enumerate(node.arguments):
            one = Node("decl", name, (), node.start, node.end, TypeRef("auto"))
            bind(frame, one, compounds.part(frame, value or UNKNOWN, position, node))
        return UNKNOWN
    type, slot = frame.type_of(written), None
    if written.name == "auto" and isinstance(value, Number) and not written.pointers:
        type = value.type
    if type and not written.pointers:
        slot = Slot("variable", node.text, type, frame.function, node, written)
        value = Number(type, 1.0) if value is None else store(frame, value, slot, node)
    elif isinstance(value, Number) and written.name in frame.types:
        slot = Slot("variable", node.text, UNKNOWN_WIDTH, frame.function, node, written)
        value = value.typed(UNKNOWN_WIDTH)
    else:
        value = _object(frame, node, written, value)
        note_made_tensor(frame, node)
    if (
        slot
        and written.reference
        and node.children
        and node.children[0].text in frame.variables.keys() - {node.text}
    ):
        frame.references[slot] = frame, node.children[0].text
    frame.declare(node.text, value, slot)
    return value


def _object(frame: Frame, node: Node, written: TypeRef, value: Value | None) -> Value:
    if written.name == "dim3":
        parts = node.children[0].children if node.children and node.children[0].kind == "list" else None
        if parts is not None and isinstance(value, Items):
            return launches.dim3(frame, list(value.values), parts)
        return launches.dim3(frame, [] if value is None else [value], node.children)
    if isinstance(value, Truth):
        # Only facts about sizes outlive the moment; the variables that it compared may change.
        return Truth(Outlook(value.holds.facts), Outlook(value.fails.facts))
    if isinstance(value, Items) and len(value.values) == 1 and isinstance(value.values[0], Shape):
        value = value.values[0]
    if isinstance(value, Shape) or (written.name == "auto" and (isinstance(value, Items) or value is FLOAT)):
        return value
    made = names.described(frame, written, frame.type_of(written), node.text)
    if isinstance(made, Items) and isinstance(value, Items):
        return value
    if isinstance(made, Thing | Shape) and made.element:
        made.declared = frame.function, node
    if isinstance(made, Thing) and isinstance(value, Thing) and made is not FLOAT:
        if written.name == "auto":
            closure = value.closure or _function_named(frame, node)
            name, pointer = value.name or node.text, made.pointer or value.pointer
            declared = value.declared if value.closure else None
            return replace(value, name=name, pointer=pointer, closure=closure, declared=declared, target=None)
        if value.closure:
            return value
        made.closure = _function_named(frame, node)
        made.local = made.local or (value.local and bool(value.pointer))
        made.name = value.name if value.name and made.record in frame.words.tensor_types else made.name
    elif isinstance(made, Thing) and isinstance(value, Items) and node.children:
        calls.construct(frame, made, node.children[0], list(value.values))
    return made


def _function_named(frame: Frame, declared: Node) -> Node | None:
    first = declared.children[0] if declared.children else declared
    first = first.children[0] if (first.kind, first.text) == ("unary", "&") else first
    return first if first.kind == "name" and first.text not in frame.variables else None


def branch(frame: Frame, node: Node) -> Value:
    scope, name = len(frame.shadowed), _clamped_name(frame, node)
    before = frame.variables.get(name) if name else None
    frame.flow.branch(node)
    if before and isinstance(before.value, Number):
        limit = frame.evaluate(_only_statement(node.children[1]).children[1])
        if isinstance(limit, Number) and limit.atoms:
            frame.set(name, smaller(before.value, limit).typed(before.value.type))
    frame.close_scope(scope)
    return UNKNOWN


def _only_statement(body: Node) -> Node:
    return body.children[0] if body.kind == "block" and len(body.children) == 1 else body


def _clamped_name(frame: Frame, node: Node) -> str:
    """The `n` of `if (n > limit) n = limit;`, which is a minimum whatever the limit is."""
    test, body, otherwise = node.children
    body = _only_statement(body)
    if otherwise.kind != "empty" or (body.kind, body.text) != ("assign", "=") or test.kind != "binary":
        return ""
    order = {">": 1, ">=": 1, "<": -1, "<=": -1}.get(test.text)
    if order is None or body.children[0].kind != "name":
        return ""
    compared, assigned = ([*map(frame.function.source, each.children)] for each in (test, body))
    return body.children[0].text if compared[::order] == assigned else ""


def loop(frame: Frame, node: Node) -> Value:
    scope, depth = len(frame.shadowed), frame.loops
    if node.text == "do" and node.children[1].text not in ("0", "false"):
        frame.loops += 1
    frame.flow.loop(node)
    frame.loops = depth
    frame.close_scope(scope)
    return UNKNOWN


def switch(frame: Frame, node: Node) -> Value:
    scope = len(frame.shadowed)
    frame.flow.switch(node)
    frame.close_scope(scope)
    return UNKNOWN


def attempt(frame: Frame, node: Node) -> Value:
    frame.flow.attempt(node)
    return UNKNOWN


def returning(frame: Frame, node: Node) -> Value:
    if node.children:
        value = frame.evaluate(node.children[0])
        if frame.result_slot:
            value = store(frame, value, frame.result_slot, node)
        if isinstance(value, Number) and frame.facts and frame.upper(value) < min(value.ceiling, 2**24):
            value = Number(value.type, frame.upper(value))
        frame.result = value if frame.result is None else larger(frame.result, value)
    frame.flow.exit = Exit.RETURN
    return UNKNOWN


def jump(frame: Frame, node: Node) -> Value:
    frame.flow.jump(node)
    return UNKNOWN
