"""Pass arguments to a callee's parameters, and walk its body with them where that can tell something."""

import math
import re
from collections.abc import Container
from functools import lru_cache

from opvet.audit.int32 import names
from opvet.audit.int32.bounds import INT32_MAX, TYPICAL, Scale, is_limit_check
from opvet.audit.int32.conversions import store
from opvet.audit.int32.frame import Frame, Walk
from opvet.audit.int32.hazards import DEDUCED, Slot, Usage
from opvet.audit.int32.values import (
    FLOAT,
    UNKNOWN,
    Items,
    Number,
    Shape,
    Thing,
    Truth,
    Value,
    fixed_size,
    vague,
)
from opvet.source.function import Function
from opvet.source.integers import (
    INT32,
    INT64,
    UNKNOWN_WIDTH,
    builtin_type,
    enclosing_parameters,
    integer_type,
    template_parameters,
)
from opvet.source.syntax import Node, TypeRef, parse_type

_DEEPEST = 5
_LIMIT_WORDS = re.compile(r"INT(?:32)?_MAX|numeric_limits<\s*u?int")
_READS_A_SIZE = re.compile(r"dim|numel|size\(|shape\(")
_INTEGER_REFERENCE = re.compile(r"(?:int|long|_t) ?&")
_HARMLESS = re.compile(r"printf|LOG|^(?:std|\w*::errors|errors)::|^(?:ceil|floor|sqrt|log2?|pow)f?$")


def key_of(function: Function, *, parameters_only: bool = False) -> str:
    """Names a function's findings for `Unit.followed`: all, or those that rest on its integer parameters."""
    return names.declaration_key(function) + "i" * parameters_only


def open_frame(walk: Walk, function: Function, caller: Frame | None = None) -> Frame:
    """A frame whose template parameters are not yet bound."""
    frame = Frame(walk, function, caller)
    for kind, name in enclosing_parameters(function.declaration):
        if type := builtin_type(kind):
            frame.declare(name, Number(type, TYPICAL))
        else:
            frame.types[name] = None
    frame.this = Thing("this", function.declaration.owner)
    return frame


def run_alone(walk: Walk, function: Function) -> None:
    frame = open_frame(walk, function)
    _bind_defaults(frame, function.declaration.template)
    for declared in function.parameters:
        slot = _parameter_slot(frame, declared)
        frame.declare(
            declared.text, names.assumed(frame, function, declared, frame.type_of(declared.type)), slot
        )
    _run(frame)


def _run(frame: Frame) -> None:
    function, walk = frame.function, frame.walk
    returns = function.returns
    if returns and not returns.pointers and (type := frame.type_of(returns)):
        place = Node("other", "", (), returns.start, returns.end)
        frame.result_slot = Slot("return", function.name, type, function, place, returns)
    walk.stack.append(function)
    earlier = len(walk.hazards)
    frame.evaluate(function.body)
    walk.stack.pop()
    if any(map(is_limit_check, frame.facts)) and not frame.dispatched:
        # A check that stops the function protects what was narrowed just before it, too.
        for hazard in list(walk.hazards.values())[earlier:]:
            if (
                hazard.function is function
                and not hazard.near_limit
                and not frame.exceeds(hazard.value, hazard.type)
            ):
                hazard.excused = True


def _parameter_slot(frame: Frame, declared: Node) -> Slot | None:
    type = frame.type_of(declared.type)
    if not type or not declared.type or declared.type.pointers:
        return None
    return Slot("parameter", declared.text, type, frame.function, declared, declared.type)


def opaque(frame: Frame, node: Node, arguments: list[Value], spelled: str = "") -> Value:
    """A call into code that cannot be seen, which may well take `int`."""
    spelled = spelled or (node.children[0].text if node.children else "")
    for value in arguments:
        if isinstance(value, Number) and value.hazards and frame.exceeds(value, INT32):
            frame.use(value, Usage.PASSED, node)
            if node.text in frame.words.wide_calls or _HARMLESS.search(spelled):
                continue
            for hazard in value.hazards:
                hazard.obstacle = (
                    hazard.obstacle or f"it is passed to `{spelled}`, whose parameters are not known"
                )
    if arguments and isinstance(arguments[0], Number) and arguments[0].varies:
        return Number(UNKNOWN_WIDTH, 1.0, vague(INT32).atoms, varies=True)  # an index, mapped to another
    return Number(INT32, TYPICAL) if frame.words.role(node.text) == "small" and not arguments else UNKNOWN


def invoke(frame: Frame, node: Node, callees: list[Function], arguments: list[Value], this: Value) -> Value:
    if not callees:
        return opaque(frame, node, arguments)
    arguments = _constants_as_sizes(frame, node, arguments)
    numbers = [value for value in arguments if isinstance(value, Number)]
    if not _is_worth_reading(frame, node, callees[0], arguments, numbers):
        for callee in callees:
            if callee.has_body:
                frame.walk.unit.unfollowed.add(key_of(callee))
                if numbers:
                    frame.walk.unit.followed.add(key_of(callee, parameters_only=True))
        return _unseen_result(frame, node, callees[0], arguments)
    fitting = [callee for callee in callees[:12] if _accepts(frame, callee, arguments)]
    if not fitting:
        return opaque(frame, node, arguments)
    if frame.dispatched:
        # Its specializations for a 32-bit index type are behind the same check.
        frame.walk.unit.followed.update(
            key_of(each, parameters_only=True) for each in fitting if _is_specialized(each)
        )
    frames = [_bound_frame(frame, node, callee, arguments) for callee in fitting]
    # Among overloads, one that takes the sizes whole is the one that the compiler picks.
    best = min(frames, key=lambda inner: _narrowed(inner, arguments))
    owners = {inner.function.declaration.owner for inner in frames}
    if len(owners) > 1 and len({_narrowed(inner, arguments) for inner in frames}) > 1:
        return UNKNOWN
    values = _pass(frame, best, node, arguments)
    if isinstance(this, Thing) and this.name and best.function.declaration.owner:
        best.this = Thing(this.name, best.function.declaration.owner)
    return (
        _follow(frame, best, node, values)
        if len(owners) == 1
        else _unseen_result(frame, node, best.function, arguments)
    )


def _is_specialized(function: Function) -> bool:
    return f"{function.name}<" in function.head


def _constants_as_sizes(frame: Frame, node: Node, arguments: list[Value]) -> list[Value]:
    """Constant arguments clear a callee only while they are small. `Pool(p, 46352, 46352)` is followed."""
    numbers = [value for value in arguments if isinstance(value, Number)]
    if any(n.atoms for n in numbers) or math.prod(max(n.exact or 1, 1) for n in numbers) < INT32_MAX / 2:
        return arguments
    parts = node.children if node.kind == "list" else node.call_arguments
    return [
        fixed_size(value, frame.function.source(part)) if isinstance(value, Number) else value
        for value, part in zip(arguments, parts, strict=True)
    ]


def _is_worth_reading(
    frame: Frame, node: Node, callee: Function, arguments: list[Value], numbers: list[Number]
) -> bool:
    """A callee that is handed only tensors is the same for every caller, and is checked by itself."""
    if node.kind == "launch" or any(number.atoms for number in numbers):
        return True
    if not callee.has_body:
        return False
    if frame.dispatched or (frame.facts and frame.checked):
        return True
    has_address = any(isinstance(value, Thing) and value.target for value in arguments)
    may_give_a_size = len(callee.text) < 5000 and bool(_READS_A_SIZE.search(callee.text))
    if has_address or (may_give_a_size and numbers and _INTEGER_REFERENCE.search(callee.head)):
        return may_give_a_size
    if callee.on_device and frame.function.on_device:
        return "blockIdx" in callee.text or "BLOCK_ID" in callee.text or bool(frame.walk.fields)
    if len(callee.text) > 2500:
        return False
    head = callee.head.partition(callee.name)[0]
    gives_size = "int" in head or "size_t" in head or "auto" in head
    takes_size = not arguments or any(
        isinstance(value, Shape) or (isinstance(value, Thing) and value.name) for value in arguments
    )
    return (gives_size and takes_size and may_give_a_size) or bool(_LIMIT_WORDS.search(callee.text))


def _unseen_result(frame: Frame, node: Node, callee: Function, arguments: list[Value]) -> Value:
    """What a call gives, from the callee's return type alone."""
    written = _return_type(callee.head.partition(callee.name)[0])
    if written.pointers:
        return Thing(pointer=True)
    if not (type := integer_type(written, callee, {})):
        if written.last_name in frame.words.shape_types:
            return Shape(node.text + "()", Scale.DIMENSION, INT64)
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


@lru_cache(maxsize=4096)
def _return_type(before_name: str) -> TypeRef:
    """Reading it from the text, past words such as `static`, spares a parse."""
    written = parse_type(re.sub(r"(?:\w+(?:<[^<>]*>)?::)+$", "", before_name))
    words = written.name.split()
    builtin = " ".join(word for word in words if builtin_type(word))
    return written._replace(name=builtin or "".join(words[-1:]))


def _accepts(frame: Frame, callee: Function, arguments: list[Value]) -> bool:
    """Rules out the overloads that take a pointer or a tensor where a number is given, or the reverse."""
    if len(callee.parameters) < len(arguments) and callee.arity[1] < 999:
        return False
    for declared, value in zip(callee.parameters, arguments, strict=False):
        written = declared.type
        if written and isinstance(value, Number) and value.exact != 0:
            if (
                written.pointers
                or written.last_name in frame.words.tensor_types
                or written.last_name == "vector"
            ):
                return False
        elif written and not written.pointers and _is_no_number(value) and builtin_type(written.name):
            return False
    return True


def _is_no_number(value: Value) -> bool:
    return isinstance(value, Shape | Items) or (isinstance(value, Thing) and value.pointer > 0)


def _bound_frame(frame: Frame, node: Node, callee: Function, arguments: list[Value]) -> Frame:
    """A frame for the callee, with the template arguments that are written or can be deduced."""
    inner = open_frame(frame.walk, callee, frame)
    written = node.children[0].arguments if node.kind != "list" else ()
    given = list(zip(template_parameters(callee.declaration), written, strict=False))
    for (_, name), spelled in given:
        if name in inner.types:
            type = frame.type_of(parse_type(spelled))
            inner.types[name] = type._replace(parameter=name) if type and "*" not in spelled else None
        elif isinstance(value := _template_value(frame, spelled), Number):
            inner.set(name, value)
    deduced = {name for _, name in template_parameters(callee.declaration)[len(given) :]}
    for declared, value in zip(callee.parameters, arguments, strict=False):
        name = declared.type.name if declared.type and not declared.type.pointers else ""
        if name in inner.types and name in deduced and isinstance(value, Number):
            known = inner.types[name]
            if not known or (value.type.bits or 99) > known.bits:
                inner.types[name] = value.type._replace(parameter=DEDUCED)
    taken = {declared.type.name for declared in callee.parameters if declared.type}
    _bind_defaults(inner, callee.declaration.template[len(given) :], taken)
    return inner


def _bind_defaults(frame: Frame, parameters: tuple[str, ...], deduced: Container[str] = ()) -> None:
    """As in `template <typename Index = int>`."""
    for written in parameters:
        head, _, default = written.partition("=")
        name = head.strip().rpartition(" ")[2]
        if (
            default
            and name in frame.types
            and name not in deduced
            and (type := frame.type_of(parse_type(default)))
        ):
            frame.types[name] = type._replace(parameter=name)


def _template_value(frame: Frame, spelled: str) -> Value:
    variable = frame.variables.get(spelled)
    return variable.value if variable else names.literal(spelled)


def _narrowed(inner: Frame, arguments: list[Value]) -> int:
    """How many 64-bit arguments a callee takes in 32 bits."""
    slots = (_parameter_slot(inner, declared) for declared in inner.function.parameters)
    pairs = zip(slots, arguments, strict=False)
    return sum(
        bool(s and s.type.bits == 32 and isinstance(v, Number) and v.type.bits == 64) for s, v in pairs
    )


def _pass(frame: Frame, inner: Frame, node: Node, arguments: list[Value]) -> list[Value]:
    values = []
    parts = node.children if node.kind == "list" else node.call_arguments
    for position, declared in enumerate(inner.function.parameters):
        slot = _parameter_slot(inner, declared)
        value = arguments[position] if position < len(arguments) else Number(INT32, TYPICAL)
        if slot and _says_more_than_a_name(value):
            value = store(frame, value, slot, parts[min(position, len(parts) - 1)] if parts else node)
        elif slot:
            value = names.assumed(inner, inner.function, declared, slot.type)
        else:
            value = _as_declared(inner, declared, value)
        if (
            slot
            and _is_written_through(declared)
            and position < len(parts)
            and parts[position].kind == "name"
        ):
            inner.references[slot] = frame, parts[position].text
        inner.declare(declared.text, value, slot)
        values.append(value)
    return values


def _is_written_through(parameter: Node) -> bool:
    return parameter.type is not None and parameter.type.reference and not parameter.type.const


def _says_more_than_a_name(value: Value) -> bool:
    if not isinstance(value, Number):
        return False
    return (
        not value.atoms
        or bool(value.hazards)
        or value.varies
        or any(a.kind > Scale.VAGUE for a in value.atoms)
    )


def _as_declared(inner: Frame, declared: Node, value: Value) -> Value:
    if isinstance(value, Shape | Truth) or (isinstance(value, Items) and value.places):
        return value
    if isinstance(value, Number) and declared.type and declared.type.name in inner.types:
        return value.typed(UNKNOWN_WIDTH)
    made = names.described(inner, declared.type, inner.type_of(declared.type), declared.text)
    if isinstance(made, Items) and isinstance(value, Items):
        return value
    if isinstance(made, Thing) and isinstance(value, Thing) and made is not FLOAT:
        made.name, made.local, made.target = value.name or made.name, value.local, value.target
        if made.record in inner.types and not made.pointer:
            made.record, made.pointer, made.element = (
                value.record or made.record,
                value.pointer,
                value.element,
            )
    return made


def _follow(frame: Frame, inner: Frame, node: Node, values: list[Value]) -> Value:
    callee, walk = inner.function, frame.walk
    if not callee.has_body:
        for value in values:
            frame.use(value, Usage.PASSED, node)
            for hazard in value.hazards if isinstance(value, Number) and value.type.bits == 32 else ():
                hazard.obstacle = hazard.obstacle or f"`{callee.name}` is defined in another file"
        return _unseen_result(frame, node, callee, values)
    keys = (key_of(callee), key_of(callee, parameters_only=True))
    if callee in walk.stack:
        return UNKNOWN
    situation = (
        callee,
        inner.launch,
        inner.muted,
        inner.facts,
        *inner.types.values(),
        *map(_summary, values),
        *inner.references.values(),
    )
    if situation not in walk.returned:
        if len(walk.stack) >= _DEEPEST or walk.budget < len(callee.text):
            walk.unit.unfollowed.update(keys)
            return _unseen_result(frame, node, callee, values)
        walk.budget -= len(callee.text)
        walk.unit.followed.update(keys)
        _run(inner)
        walk.returned[situation] = UNKNOWN if inner.result is None else inner.result
        if not inner.dispatched and "return" not in callee.text[: callee.text.rfind("return")]:
            frame.facts += tuple(
                fact for fact in inner.facts if is_limit_check(fact) and fact not in frame.facts
            )
    result = walk.returned[situation]
    if isinstance(result, Thing) and result is not FLOAT:
        return _unseen_result(frame, node, callee, values)
    return result


def _summary(value: Value) -> object:
    if isinstance(value, Number):
        return value.atoms, value.factor if value.atoms else value.factor > 2**16, value.varies, value.hazards
    return (
        (value.name, value.local, value.target)
        if isinstance(value, Thing)
        else value.tensor
        if isinstance(value, Shape)
        else None
    )


def fill_fields(frame: Frame, node: Node, made: Thing, arguments: list[Value]) -> None:
    """`Params params{n, h, w}` for a record with no constructor."""
    fields = names.fields_in_order(frame, made.record)
    by_name = {field.name: field for field in fields}
    for placed, value, part in zip(fields, arguments, node.children, strict=False):
        field = placed
        if part.text == "initializer_pair" and part.children[0].children:
            field = by_name.get(part.children[0].children[0].text, placed)
        if slot := names.slot_of_field(frame, [field]):
            frame.walk.fields[names.field_key(made, field.name)] = store(frame, value, slot, part)
