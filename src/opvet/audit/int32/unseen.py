"""What a call gives, and does to its arguments, when its body is not walked."""

import re

from opvet.audit.int32 import names, records
from opvet.audit.int32.bounds import TYPICAL, Scale
from opvet.audit.int32.frame import Frame
from opvet.audit.int32.hazards import Usage
from opvet.audit.int32.values import (
    FLOAT,
    UNKNOWN,
    Items,
    Number,
    Shape,
    Thing,
    Value,
    vague,
)
from opvet.source.function import Function
from opvet.source.integers import (
    INT32,
    INT64,
    UNKNOWN_WIDTH,
    integer_type,
)
from opvet.source.syntax import Node

_OWN_SHAPE = re.compile(r"(?i)(?:get_?)?(?:shape|dims)")


def opaque(frame: Frame, node: Node, arguments: list[Value]) -> Value:
    """A call into code that cannot be seen, which may well take `int`."""
    for value in arguments:
        if isinstance(value, Number) and value.hazards and frame.exceeds(value, INT32):
            frame.use(value, Usage.PASSED, node)
    if arguments and isinstance(arguments[0], Number) and arguments[0].varies:
        return Number(UNKNOWN_WIDTH, 1.0, vague(INT32).atoms, varies=True)  # an index, mapped to another
    return Number(INT32, TYPICAL) if frame.words.role(node.text) == "small" and not arguments else UNKNOWN


def declared_result(frame: Frame, node: Node, callee: Function, arguments: list[Value]) -> Value:
    """What a call gives, from the callee's return type alone."""
    written = records.return_type(callee)
    if written.pointers:
        return Thing(pointer=True)
    if not (type := integer_type(written, callee, {})):
        if records.is_shape_type(frame, written.last_name):
            return Shape(_owner_of_shape(frame, node), Scale.DIMENSION, INT64)
        made = names.described(frame, written, None, "")
        is_named = len(written.last_name) > 1
        return (
            made
            if made is FLOAT or isinstance(made, Items)
            else Thing(record=written.last_name if is_named else "")
        )
    role = frame.words.role(node.text)
    if role and role != "small" and node.kind == "call" and not arguments:
        return names.named_size(frame, type, node.text, frame.function.source(node))
    result = Number(type, TYPICAL) if role == "small" else vague(type, node.text)
    result.varies = bool(arguments) and isinstance(arguments[0], Number) and arguments[0].varies
    return result


def _owner_of_shape(frame: Frame, call: Node) -> str:
    """`x.shape_view()` is the shape of `x`. Any other is known only by the call that gives it."""
    if call.kind != "call" or call.children[0].kind != "member" or call.call_arguments:
        return call.text + "()"
    owner = frame.function.source(call.children[0].children[0])
    return owner if _OWN_SHAPE.match(call.text) else f"{owner}.{call.text}()"
