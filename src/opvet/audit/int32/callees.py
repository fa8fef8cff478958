"""Choose the function that a call reaches, and walk its body where that can tell something."""

import re
from functools import lru_cache
from typing import NamedTuple

from opvet.audit.flow import ControlFlow
from opvet.audit.int32 import names, parameters, unseen
from opvet.audit.int32.bounds import INT32_MAX, is_limit_check
from opvet.audit.int32.conversions import store
from opvet.audit.int32.frame import Frame, Walk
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
    fixed_size,
)
from opvet.source.function import Function
from opvet.source.syntax import Node

_DEEPEST = 5
_SMALL = 2**16  # calls that differ only in numbers up to this are walked once
_LIMIT_WORDS = re.compile(r"INT(?:32)?_MAX|numeric_limits<\s*u?int")
_READS_A_SIZE = re.compile(r"dim|numel|size\(|shape\(")
_INTEGER_REFERENCE = re.compile(r"(?:int|long|_t) ?&")


def key_of(function: Function, *, parameters_only: bool = False) -> str:
    """Names a function's findings for `Unit.followed`: all, or those that rest on its integer parameters."""
    return f"{function.key} parameters" if parameters_only else function.key


def run_alone(walk: Walk, function: Function) -> None:
    _run(parameters.unknown_caller(walk, function))


def _run(frame: Frame) -> None:
    function, walk = frame.function, frame.walk
    returns = function.returns
    if returns and not returns.pointers and (type := frame.type_of(returns)):
        place = Node("other", "", (), returns.start, returns.end)
        frame.result_slot = Slot("return", function.name, type, function, place, returns)
    walk.stack.append(function)
    earlier = len(walk.hazards)
    frame.flow = ControlFlow(walk.domain(frame))
    frame.evaluate(function.body)
    walk.stack.pop()
    del frame.flow  # it refers back to the frame, which would then wait for the cycle collector
    if any(map(is_limit_check, frame.facts)) and not frame.dispatched:
        # A check that stops the function protects what was narrowed just before it, too.
        for hazard in list(walk.hazards.values())[earlier:]:
            if (
                hazard.function is function
                and not hazard.near_limit
                and not frame.exceeds(hazard.value, hazard.type)
            ):
                hazard.excused = True


def invoke(frame: Frame, node: Node, callees: list[Function], arguments: list[Value], this: Value) -> Value:
    if not callees:
        return unseen.opaque(frame, node, arguments)
    numbers = [value for value in arguments if isinstance(value, Number)]
    if numbers and _are_large_constants(numbers):
        arguments = _as_sizes(frame, node, arguments)
        numbers = [value for value in arguments if isinstance(value, Number)]
    if not _is_worth_reading(frame, node, callees[0], arguments, numbers):
        for callee in callees:
            if callee.has_body:
                frame.walk.unit.unfollowed.add(key_of(callee))
                if numbers:
                    frame.walk.unit.followed.add(key_of(callee, parameters_only=True))
        return unseen.declared_result(frame, node, callees[0], arguments)
    fitting = [callee for callee in callees[:12] if parameters.accepts(frame, callee, arguments)]
    if not fitting:
        return unseen.opaque(frame, node, arguments)
    if frame.dispatched:
        # Its specializations for a 32-bit index type are behind the same check.
        frame.walk.unit.followed.update(
            key_of(each, parameters_only=True) for each in fitting if _is_specialized(each)
        )
    frames = [parameters.bound_frame(frame, node, callee, arguments) for callee in fitting]
    # Among overloads, one that takes the sizes whole is the one that the compiler picks.
    cuts = [parameters.narrowed(inner, arguments) for inner in frames] if len(frames) > 1 else [0]
    best = frames[cuts.index(min(cuts))]
    owners = {inner.function.declaration.owner for inner in frames}
    if len(owners) > 1 and len(set(cuts)) > 1:
        return UNKNOWN
    values = parameters.pass_arguments(frame, best, node, arguments)
    if isinstance(this, Thing) and this.name and best.function.declaration.owner:
        best.this = Thing(this.name, best.function.declaration.owner)
    return (
        _follow(frame, best, node, values)
        if len(owners) == 1
        else unseen.declared_result(frame, node, best.function, arguments)
    )


def _is_specialized(function: Function) -> bool:
    return f"{function.name}<" in function.head


def _are_large_constants(numbers: list[Number]) -> bool:
    """Constant arguments clear a callee only while they are small. `Pool(p, 46352, 46352)` is followed."""
    product = 1
    for number in numbers:
        if number.atoms:
            return False
        product *= max(number.exact or 1, 1)
    return product >= INT32_MAX / 2


def _as_sizes(frame: Frame, node: Node, arguments: list[Value]) -> list[Value]:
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
    traits = _traits(callee.name, callee.head, callee.text)
    if any(isinstance(value, Thing) and value.target for value in arguments):
        return traits.reads_a_size
    if traits.sets_a_reference and numbers:
        return True
    if callee.on_device and frame.function.on_device:
        return traits.reads_the_grid or bool(frame.walk.fields)
    if traits.checks_a_limit or not traits.gives_a_size:
        return traits.checks_a_limit
    return not arguments or any(isinstance(v, Shape) or (isinstance(v, Thing) and v.name) for v in arguments)


class _Traits(NamedTuple):
    """What a function's text shows, with no parse. Only a short one is taken for a helper."""

    reads_a_size: bool
    sets_a_reference: bool
    gives_a_size: bool
    checks_a_limit: bool
    reads_the_grid: bool


@lru_cache(maxsize=4096)
def _traits(name: str, head: str, text: str) -> _Traits:
    reads_a_size, is_short = len(text) < 5000 and bool(_READS_A_SIZE.search(text)), len(text) <= 2500
    returned = head.partition(name)[0]
    return _Traits(
        reads_a_size,
        sets_a_reference=reads_a_size and bool(_INTEGER_REFERENCE.search(head)),
        gives_a_size=reads_a_size
        and is_short
        and any(word in returned for word in ("int", "size_t", "auto")),
        checks_a_limit=is_short and bool(_LIMIT_WORDS.search(text)),
        reads_the_grid="blockIdx" in text or "BLOCK_ID" in text,
    )


def _follow(frame: Frame, inner: Frame, node: Node, values: list[Value]) -> Value:
    callee, walk = inner.function, frame.walk
    if not callee.has_body:
        for value in values:
            frame.use(value, Usage.PASSED, node)
        return unseen.declared_result(frame, node, callee, values)
    keys = (key_of(callee), key_of(callee, parameters_only=True))
    if callee in walk.stack:
        return UNKNOWN
    situation = (
        callee,
        inner.launch.outline,
        inner.muted,
        frozenset((fact.atoms, max(fact.bound, _SMALL)) for fact in inner.facts),
        *inner.types.values(),
        *map(_summary, values),
        *inner.references.values(),
    )
    is_common = not walk.fields and not inner.references and all(map(_is_anyones, values))
    if is_common and situation in walk.answers.returned:
        walk.returned.setdefault(situation, walk.answers.returned[situation])
    if situation not in walk.returned:
        if len(walk.stack) >= _DEEPEST or walk.budget < len(callee.text):
            walk.unit.unfollowed.update(keys)
            return unseen.declared_result(frame, node, callee, values)
        walk.budget -= len(callee.text)
        walk.unit.followed.update(keys)
        _run(inner)
        walk.returned[situation] = UNKNOWN if inner.result is None else inner.result
        if is_common and _left_no_trace(inner):
            walk.answers.returned[situation] = UNKNOWN
        if not inner.dispatched and "return" not in callee.text[: callee.text.rfind("return")]:
            frame.facts += tuple(
                fact for fact in inner.facts if is_limit_check(fact) and fact not in frame.facts
            )
    result = walk.returned[situation]
    if isinstance(result, Thing) and result is not FLOAT:
        return unseen.declared_result(frame, node, callee, values)
    return result


def _is_anyones(value: Value) -> bool:
    """Whether an argument has no history that the callee's findings would show, or add to."""
    if isinstance(value, Number):
        return not value.hazards and not any(atom.tensor for atom in value.atoms)
    return not isinstance(value, Thing) or not (value.target or value.closure)


def _left_no_trace(inner: Frame) -> bool:
    """Then another caller in this file would learn nothing by walking it again.

    A header's functions are left out, since what each finds is dropped if another file calls it.
    """
    has_effect = (
        isinstance(inner.result, Number | Shape | Items | Truth) or inner.walk.fields or inner.checked
    )
    return not has_effect and not inner.scope.file.is_header


def _summary(value: Value) -> object:
    if isinstance(value, Number):
        return (
            value.atoms,
            value.factor if value.atoms else value.factor > _SMALL,
            value.varies,
            value.hazards,
        )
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
