"""A lambda is walked where it is written, and again for each call that hands it a size."""

from opvet.audit.int32 import names
from opvet.audit.int32.bounds import TYPICAL, Scale
from opvet.audit.int32.conversions import store
from opvet.audit.int32.frame import Frame
from opvet.audit.int32.hazards import Slot
from opvet.audit.int32.values import UNKNOWN, Number, Thing, Value, vague
from opvet.source.syntax import Node


def written(frame: Frame, node: Node) -> Value:
    result = _walk(frame, node, [_assumed(frame, parameter) for parameter in node.children[:-1]])
    return Thing(record="lambda", closure=node, contents=result, declared=(frame.function, node))


def called(frame: Frame, closure: Thing, call: Node, arguments: list[Value]) -> Value:
    node, walk = closure.closure, frame.walk
    if node is None or closure.declared is None or closure.declared[0] is not frame.function:
        return closure.contents or UNKNOWN
    values = [_assumed(frame, parameter) for parameter in node.children[:-1]]
    has_size = False
    for at, (declared, value, part) in enumerate(
        zip(node.children[:-1], arguments, call.call_arguments, strict=False)
    ):
        if declared.type and not declared.type.pointers and (type := frame.type_of(declared.type)):
            value = store(
                frame, value, Slot("parameter", declared.text, type, frame.function, declared, None), part
            )
        if isinstance(value, Number) and any(atom.kind >= Scale.GRID for atom in value.atoms):
            values[at], has_size = value, True
    if not has_size or node in walk.lambdas or walk.budget < node.end - node.start:
        return closure.contents or UNKNOWN
    walk.budget -= node.end - node.start
    return _walk(frame, node, values) or UNKNOWN


def _assumed(frame: Frame, parameter: Node) -> Value:
    type = frame.type_of(parameter.type)
    if not type or not parameter.type or parameter.type.pointers:
        return names.described(frame, parameter.type, type, parameter.text)
    return (
        Number(type, TYPICAL) if frame.words.role(parameter.text) == "small" else vague(type, parameter.text)
    )


def _walk(frame: Frame, node: Node, arguments: list[Value]) -> Number | None:
    scope, outer = len(frame.shadowed), (frame.result, frame.result_slot, frame.facts, frame.dispatched)
    returns = frame.type_of(node.type) if node.type and not node.type.pointers else None
    frame.result = None
    frame.result_slot = returns and Slot("return", "lambda", returns, frame.function, node, None)
    for parameter, value in zip(node.children, arguments, strict=False):
        frame.declare(parameter.text, value)
    frame.walk.lambdas.append(node)
    frame.flow.lambda_body(node)
    frame.walk.lambdas.pop()
    result: Value | None = frame.result
    frame.result, frame.result_slot, frame.facts, frame.dispatched = outer
    frame.close_scope(scope)
    return result if isinstance(result, Number) else None
