"""Calls and launches: those known by name, and those whose declaration says what they take."""

from opvet.audit import idioms
from opvet.audit.int32 import callees, compounds, conditions, lambdas, launches, sizes, unseen
from opvet.audit.int32.arithmetic import as_number
from opvet.audit.int32.bounds import TYPICAL
from opvet.audit.int32.conversions import store
from opvet.audit.int32.expressions import smaller
from opvet.audit.int32.frame import Frame
from opvet.audit.int32.hazards import Slot, Usage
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
)
from opvet.source.integers import INT32, INT64, common_type
from opvet.source.syntax import Node, parse_type

_SAME_VALUE = idioms.SAME_VALUE | {"abs", "labs", "llabs", "begin", "cbegin"}
_POINTERS = idioms.DATA_POINTERS | idioms.ALLOCATORS


def call(frame: Frame, node: Node) -> Value:
    callee, name = node.children[0], node.text
    if required := idioms.requirement(node):
        return _require(frame, required)
    if name in launches.RUNTIME_LAUNCHES and len(node.children) > 3:
        grid = node.call_arguments[1]
        launches.checked_grid(frame, frame.evaluate(grid), grid, node)
    elif len(node.children) > 2 and (launch := launches.as_launch(frame, node)):
        return launches.launch(frame, launch)
    receiver = frame.evaluate(callee.children[0]) if callee.kind == "member" else None
    arguments = list(map(frame.evaluate, node.children[1:]))
    if name in ("push_back", "emplace_back") and isinstance(receiver, Shape):
        receiver = Thing(receiver.tensor, element=receiver.element, declared=receiver.declared)
    if size := sizes.accessor(frame, node, receiver, arguments):
        return size
    known = (
        _library_function(frame, node, arguments)
        if receiver is None
        else _method(frame, node, receiver, arguments)
    )
    if known:
        return known
    if callee.kind != "member" and (callee.kind != "name" or callee.text in frame.variables):
        return _call_object(frame, node, frame.evaluate(callee), arguments)
    if name in frame.words.wide_calls and name not in ("resize", "reserve"):  # those are mostly bookkeeping
        _use_as_counts(frame, node, arguments)
    is_factory = name in ("make_unique", "make_shared") and callee.arguments
    made = parse_type(callee.arguments[0]).last_name if is_factory else name
    if receiver is None and frame.scope.has_record(made):
        return _made(frame, made, node, arguments)
    record = receiver.record if isinstance(receiver, Thing) and receiver.record not in frame.types else ""
    if record and not frame.scope.has_record(record):
        return unseen.opaque(frame, node, arguments)
    overloads = frame.scope.callees(frame.function, node, record)
    return callees.invoke(frame, node, overloads, arguments, receiver or frame.this)


def items(frame: Frame, node: Node) -> Value:
    """A braced list, which may follow a type: `int64_t{1}`, `Params{n, data}`."""
    values = [frame.evaluate(child) for child in node.children]
    if written := node.type:
        if len(values) == 1 and (type := frame.type_of(written)):
            return store(frame, values[0], Slot("cast", "", type, frame.function, node, written), node)
        if written.name == "dim3":
            return launches.dim3(frame, values, node.children)
        if frame.scope.has_record(written.last_name):
            return _made(frame, written.last_name, node, values)
    return Items(tuple(values))


def other(frame: Frame, node: Node) -> Value:
    values = [frame.evaluate(child) for child in node.children]
    if not values:
        return UNKNOWN
    if node.text == "initializer_pair":  # `.count = n`
        return values[-1]
    if node.text == "new_declarator":  # `new float[n]`
        frame.use(values[0], Usage.COUNT, node.children[0])
    elif node.text == "new_expression" and isinstance(values[-1], Items):
        record = node.children[0].text.rpartition("::")[2]
        if frame.scope.has_record(record):
            _made(frame, record, node.children[-1], list(values[-1].values))
    return UNKNOWN


def _made(frame: Frame, record: str, node: Node, arguments: list[Value]) -> Thing:
    made = Thing(f"{record}@{node.start}", record)
    construct(frame, made, node, arguments)
    return made


def construct(frame: Frame, made: Thing, node: Node, arguments: list[Value]) -> None:
    """`node` is the call or list that holds the arguments."""
    scope = frame.scope
    if node.text == "(":
        _use_as_counts(frame, node, arguments[:1])
    if made.element and not made.pointer and node.text != "{":
        return
    if made.element:
        for value, part in zip(arguments, node.children, strict=False):
            slot = Slot("element", made.name, made.element, frame.function, node, None)
            compounds.put(made, store(frame, value, slot, part))
    elif not any(isinstance(value, Number) for value in arguments):
        return
    elif constructors := scope.overloads(scope.members(made.record, made.record), len(arguments)):
        callees.invoke(frame, node, constructors, arguments, made)
    elif node.kind == "list" and node.text == "{":
        callees.fill_fields(frame, node, made, arguments)
    elif made.record not in ("vector", "string"):
        unseen.opaque(frame, node, arguments)


def _use_as_counts(frame: Frame, node: Node, arguments: list[Value]) -> None:
    for value in arguments:
        frame.use(value, Usage.COUNT, node)


def _call_object(frame: Frame, node: Node, target: Value, arguments: list[Value]) -> Value:
    if not isinstance(target, Thing):
        return unseen.opaque(frame, node, arguments)
    if target.closure and target.closure.kind == "lambda":
        return lambdas.called(frame, target, node, arguments)
    scope = frame.scope
    operators = (
        scope.members(target.record, "operator()")
        if target.record and target.record not in frame.types
        else []
    )
    return callees.invoke(frame, node, scope.overloads(operators, len(arguments)), arguments, target)


def _require(frame: Frame, required: idioms.Requirement) -> Value:
    first, relation, second = required
    if second:
        left, right = frame.evaluate(first), frame.evaluate(second)
        outcome = conditions.compared(frame, relation, (first, left), (second, right))
        if relation == "==" and isinstance(left, Number) and isinstance(right, Number):
            frame.equate(left, right)
    else:
        outcome = conditions.truth(frame, first)
    if isinstance(outcome, Truth):
        frame.assume(outcome.holds)
    return UNKNOWN


def _method(frame: Frame, node: Node, receiver: Value, arguments: list[Value]) -> Value | None:
    name, written = node.text, node.children[0].arguments
    if not isinstance(receiver, Thing):
        return receiver if name in ("value", "value_or") else UNKNOWN  # an optional's
    if name in idioms.ONE_ITEM and receiver.contents:
        return receiver.contents
    if name == "item" and written and (type := frame.type_of(parse_type(written[0]))):
        return sizes.item(frame, node, receiver.name.removesuffix("[]") or "tensor", type)
    if name in _POINTERS:
        element = frame.type_of(parse_type(written[0])) if written else receiver.element
        return Thing(pointer=True, element=element, local=receiver.local)
    if name in idioms.SAME_OBJECT and not arguments:
        return Thing(receiver.name, receiver.holds, receiver.element)
    if name in idioms.ONE_ITEM and not receiver.element:
        return Thing(f"{receiver.name}[]", receiver.holds)
    if name in ("push_back", "emplace_back") and len(arguments) == 1:
        if receiver.element:
            slot = Slot(
                "element",
                receiver.name,
                receiver.element,
                *(receiver.declared or (frame.function, node)),
                None,
            )
            compounds.put(receiver, store(frame, arguments[0], slot, node))
        return UNKNOWN
    if name in ("dim", "ndimension", "rank") and not arguments:
        return Number(INT32, TYPICAL)
    return None


def _library_function(frame: Frame, node: Node, arguments: list[Value]) -> Value | None:
    name, callee = node.text, node.children[0]
    if not arguments and callee.arguments and callee.text.endswith(("limits::max", "Traits::highest")):
        type = frame.type_of(parse_type(callee.arguments[0]))
        return constant(type.largest, type) if type else UNKNOWN
    if (name in idioms.MINIMA or name in idioms.MAXIMA) and arguments:
        return _extreme(frame, node, arguments)
    if name == "in_range" and len(arguments) == 1 and callee.arguments:
        type = frame.type_of(parse_type(callee.arguments[0])) or INT64
        return conditions.compared(
            frame, "<=", (node.children[1], arguments[0]), (node, constant(type.largest))
        )
    if name == "clamp" and len(arguments) == 3:
        return smaller(as_number(arguments[0]), as_number(arguments[2]))
    if name in _SAME_VALUE and len(arguments) == 1:
        return arguments[0]
    if name == "dim3":
        return launches.dim3(frame, arguments, node.call_arguments)
    if made := compounds.library_function(frame, node, arguments):
        return made
    if (
        name in ("accumulate", "reduce")
        and len(arguments) >= 3
        and callee.text.startswith(("std::", "accumulate"))
    ):
        return sizes.accumulate(frame, node, arguments)
    if len(arguments) == 1 and callee.kind == "name" and callee.text not in frame.variables:
        written = parse_type(callee.text)._replace(start=callee.start, end=callee.end)
        if isinstance(arguments[0], Number | Shape) and (type := frame.type_of(written)):
            return store(frame, arguments[0], Slot("cast", "", type, frame.function, node, written), node)
    return None


def _extreme(frame: Frame, node: Node, arguments: list[Value]) -> Value:
    values = list(arguments[0].values) if isinstance(arguments[0], Items) else arguments
    if FLOAT in values or not any(isinstance(value, Number) for value in values):
        return FLOAT if FLOAT in values else UNKNOWN
    numbers = [as_number(value) for value in values]
    written = node.children[0].arguments
    if written and (chosen := frame.type_of(parse_type(written[0]))):
        parts = node.call_arguments if len(node.call_arguments) == len(numbers) else [node] * len(numbers)
        slot = Slot("extreme", node.text, chosen, frame.function, node, None)
        numbers = [store(frame, number, slot, part) for number, part in zip(numbers, parts, strict=True)]
    result, type = numbers[0], numbers[0].type
    for number in numbers[1:]:
        type = common_type(type, number.type)
        result = smaller(result, number) if node.text in idioms.MINIMA else as_number(larger(result, number))
    return result.typed(type)
