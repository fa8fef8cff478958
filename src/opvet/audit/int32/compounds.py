"""Sizes inside tuples, structs and containers."""

from opvet.audit.int32 import names, sizes
from opvet.audit.int32.bounds import Scale
from opvet.audit.int32.frame import Frame
from opvet.audit.int32.values import UNKNOWN, Items, Number, Shape, Thing, Value, vague
from opvet.source.syntax import Node

_TUPLE_MAKERS = frozenset({"make_pair", "make_tuple", "forward_as_tuple", "pair", "tuple"})


def part(frame: Frame, whole: Value, position: int, node: Node) -> Value:
    """What `std::get` or a structured binding takes from that position."""
    if isinstance(whole, Items):
        return whole.item(position)
    if isinstance(whole, Shape):
        return sizes.element(frame, whole, node, Node("number", str(position), (), node.start, node.end))
    if not isinstance(whole, Thing):
        return UNKNOWN
    if whole.element:
        return whole.contents or vague(whole.element, f"{whole.name}[{position}]")
    fields = names.fields_in_order(frame, whole.record)[position : position + 1]
    return names.field_value(frame, whole, fields, fields[0].name) if fields else UNKNOWN


def library_function(frame: Frame, call: Node, arguments: list[Value]) -> Value | None:
    """None unless the call makes a tuple or a range, or takes a part of one."""
    written = call.children[0].arguments
    if call.text in _TUPLE_MAKERS:
        return Items(tuple(arguments))
    if call.text == "get" and len(arguments) == len(written) == 1 and written[0].isdecimal():
        return part(frame, arguments[0], int(written[0][:4]), call)
    if call.text in ("irange", "iota") and arguments and isinstance(end := arguments[-1], Number):
        counter = Number(end.type, end.factor, end.atoms, None, True, end.trail, end.hazards)
        return Thing(record="range", element=end.type, contents=counter)
    return None


def put(container: Value, value: Value) -> None:
    """Remember the largest size that a local container of 64-bit numbers is given."""
    if not isinstance(container, Thing) or not isinstance(value, Number):
        return
    is_local = container.declared and (container.local or not container.pointer)
    is_wide = container.element and container.element.bits == 64
    is_size = not value.varies and any(atom.kind >= Scale.DIMENSION for atom in value.atoms)
    if (
        is_local
        and is_wide
        and is_size
        and not (container.contents and container.contents.weight > value.weight)
    ):
        container.contents = value
