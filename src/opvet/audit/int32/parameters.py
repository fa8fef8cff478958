"""A callee's frame: its template arguments and its parameters, bound to what a call gives them."""

from collections.abc import Container

from opvet.audit.int32 import names
from opvet.audit.int32.bounds import TYPICAL, Scale
from opvet.audit.int32.conversions import store
from opvet.audit.int32.frame import Frame, Walk
from opvet.audit.int32.hazards import DEDUCED, Slot
from opvet.audit.int32.values import (
    FLOAT,
    Items,
    Number,
    Shape,
    Thing,
    Truth,
    Value,
)
from opvet.source.function import VARIADIC, Function
from opvet.source.integers import (
    INT32,
    UNKNOWN_WIDTH,
    builtin_type,
    enclosing_parameters,
    template_parameters,
)
from opvet.source.syntax import Node, parse_type


def _open_frame(walk: Walk, function: Function, caller: Frame | None = None) -> Frame:
    """A frame whose template parameters are not yet bound."""
    frame = Frame(walk, function, caller)
    for kind, name in enclosing_parameters(function.declaration):
        if type := builtin_type(kind):
            frame.declare(name, Number(type, TYPICAL))
        else:
            frame.types[name] = None
    frame.this = Thing("this", function.declaration.owner)
    return frame


def _parameter_slot(frame: Frame, declared: Node) -> Slot | None:
    type = frame.type_of(declared.type)
    if not type or not declared.type or declared.type.pointers:
        return None
    return Slot("parameter", declared.text, type, frame.function, declared, declared.type)


def accepts(frame: Frame, callee: Function, arguments: list[Value]) -> bool:
    """Rules out the overloads that take a pointer or a tensor where a number is given, or the reverse."""
    if len(callee.parameters) < len(arguments) and callee.arity[1] < VARIADIC:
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


def bound_frame(frame: Frame, node: Node, callee: Function, arguments: list[Value]) -> Frame:
    """A frame for the callee, with the template arguments that are written or can be deduced."""
    inner = _open_frame(frame.walk, callee, frame)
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
            if not known or not value.type.bits or value.type.bits > known.bits:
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


def narrowed(inner: Frame, arguments: list[Value]) -> int:
    """How many 64-bit arguments a callee takes in 32 bits."""
    slots = (_parameter_slot(inner, declared) for declared in inner.function.parameters)
    pairs = zip(slots, arguments, strict=False)
    return sum(
        bool(s and s.type.bits == 32 and isinstance(v, Number) and v.type.bits == 64) for s, v in pairs
    )


def pass_arguments(frame: Frame, inner: Frame, node: Node, arguments: list[Value]) -> list[Value]:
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


def unknown_caller(walk: Walk, function: Function) -> Frame:
    """A frame in which the parameters' types and names are all that is known."""
    frame = _open_frame(walk, function)
    _bind_defaults(frame, function.declaration.template)
    for declared in function.parameters:
        type = frame.type_of(declared.type)
        slot = _parameter_slot(frame, declared) if type else None
        frame.declare(declared.text, names.assumed(frame, function, declared, type), slot)
    return frame
