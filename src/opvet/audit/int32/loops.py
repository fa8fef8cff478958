"""A loop's counter: its range in the body, and whether 32 bits can take it to the end."""

from collections.abc import Iterator

from opvet.audit.int32.bounds import Scale, Step
from opvet.audit.int32.conditions import as_count, compared, held_to, truth
from opvet.audit.int32.conversions import describe
from opvet.audit.int32.frame import Frame
from opvet.audit.int32.hazards import LOOP, Hazard, Slot, Usage
from opvet.audit.int32.values import Number, Value, vague
from opvet.source.syntax import Node


def enter(frame: Frame, loop: Node) -> list[str]:
    """Evaluate the condition, give each counter its range, and return the counters' names."""
    _, condition, step, body = loop.children
    steps = dict(_steps(step)) or dict(_steps(body) if loop.text != "for" or step.kind == "empty" else ())
    if loop.text != "for":
        steps = dict(_increments(condition, body)) | steps
    counters: list[str] = []
    # In `i < n && i < 10` the constant is the bound, and the other test only ends the loop sooner.
    tests = sorted(_conjuncts(condition), key=lambda test: not _is_below_constant(test))
    for test in tests:
        sides = test.children if test.text in ("<", "<=", "!=") else test.children[::-1]
        counter = (
            _leading_name(sides[0])
            if test.kind == "binary" and test.text in ("<", "<=", "!=", ">", ">=")
            else ""
        )
        variable = frame.variables.get(counter)
        if counter in counters and test.text in ("<", "<=") and _is_below_constant(tests[0]):
            frame.evaluate(sides[1])
        elif counter in steps and variable and variable.slot and isinstance(variable.value, Number):
            counters += _count_to(frame, test, sides[1], variable.slot, steps)
        else:
            frame.assume(truth(frame, test).holds)
    for name in steps.keys() - set(counters):
        if (variable := frame.variables.get(name)) and isinstance(value := variable.value, Number):
            moved = Number(value.type, value.factor, value.atoms, None, True, value.trail, value.hazards)
            frame.set(name, moved)
    return counters


def _conjuncts(node: Node) -> list[Node]:
    if node.kind == "binary" and node.text == "&&":
        return _conjuncts(node.children[0]) + _conjuncts(node.children[1])
    return [node]


def _is_below_constant(test: Node) -> bool:
    return test.kind == "binary" and test.text in ("<", "<=") and test.children[1].kind == "number"


def _increments(*parts: Node) -> Iterator[tuple[str, Node]]:
    """As in `while (i < n) out[i++] = 0;`."""
    for part in parts:
        for node in part.walk():
            if node.kind == "unary" and node.text == "++" and node.children[0].kind == "name":
                yield node.children[0].text, node


def _leading_name(node: Node) -> str:
    """`i`, also in `i + 3 < n` and `++i < n`."""
    while (node.kind, node.text) in (("binary", "+"), ("unary", "++")) or node.kind == "cast":
        node = node.children[0]
    return node.text if node.kind == "name" else ""


def _steps(node: Node) -> Iterator[tuple[str, Node]]:
    """The variables that a loop's step, or the top level of its body, moves."""
    if node.kind == "block" or (node.kind == "binary" and node.text == ","):
        for child in node.children:
            yield from _steps(child)
    elif node.kind in ("assign", "unary") and node.children[0].kind == "name":
        yield node.children[0].text, node


def _count_to(frame: Frame, test: Node, limit: Node, slot: Slot, steps: dict[str, Node]) -> list[str]:
    first, bound = frame.variables[slot.name].value, frame.evaluate(limit)
    assert isinstance(first, Number)
    step = steps[slot.name]
    stride = frame.evaluate(step.children[1]) if step.kind == "assign" else None
    frame.use(bound, Usage.COUNT, limit)
    if first.exact == 0 and not _stops_early(test, limit):
        frame.partial_counters.discard(slot.name)
    else:
        frame.partial_counters.add(slot.name)
    index = Number(first.type, first.factor, first.atoms, None, True, first.trail, first.hazards)
    if isinstance(stride, Number) and stride.is_thread_index:
        index.hazards += stride.hazards
    in_grid = first.is_thread_index or (isinstance(stride, Number) and stride.is_thread_index)
    # Paddle's and ATen's loop macros count in 64 bits, and copy the count into a variable of the user's type.
    copies = [
        n
        for n, node in steps.items()
        if node.text == "=" and node.children[1].text == slot.name and n in frame.variables
    ]
    slots = [each for name in (slot.name, *copies) if (each := frame.variables[name].slot)]
    found: tuple[Hazard, ...] = ()
    if isinstance(bound, Number):
        for each in slots:
            found += _check_counter(frame, test, each, bound, in_grid)
        if not found and isinstance(stride, Number):
            found = _check_stride(frame, step, slot, stride, bound)
    for each in slots:
        own = frame.variables[each.name].value
        for hazard in (own.hazards if isinstance(own, Number) else ()) + index.hazards:
            if hazard.is_thread_index and (found or each is not slot):
                hazard.excused = True
                for cause in found:
                    cause.take_over(hazard)
    if not found:
        compared(frame, "<", (test, index), (limit, bound))
    for each in slots:
        inside = _in_body(index.typed(each.type), bound, tuple(h for h in found if not h.near_limit))
        if each.type.bits == 32 and inside.atoms:
            inside.trail = (
                *inside.trail[:4],
                Step(each.where, each.node, f"the counter `{each.name}` has 32 bits"),
            )
        frame.set(each.name, inside)
    return [each.name for each in slots]


def _stops_early(test: Node, limit: Node) -> bool:
    """As `i < rank - 1` and `i < axis` do."""
    return test.text != "<=" and ((limit.kind, limit.text) == ("binary", "-") or "axis" in limit.text)


def _in_body(index: Number, bound: Value, found: tuple[Hazard, ...]) -> Number:
    if not isinstance(bound, Number) and not index.atoms:
        index = vague(index.type)
    inside = held_to(index, bound)
    inside.hazards = tuple(dict.fromkeys(found + inside.hazards))
    return inside


def _check_counter(frame: Frame, test: Node, slot: Slot, bound: Number, in_grid: bool) -> tuple[Hazard, ...]:
    if slot.type.bits != 32 or not frame.exceeds(bound, slot.type):
        return ()
    count = as_count(bound, in_grid=in_grid)
    if bound.type.bits != 64 or any(hazard.covers(count or bound) for hazard in bound.hazards):
        hazards = bound.hazards
    elif count:
        message = f"32-bit `{slot.name}` counts up to {describe(count)}"
        hazard = Hazard(LOOP, frame.function, test, count, slot.type, slot.name, message, proven=True)
        hazard.follows_from(bound.hazards)
        hazards = (frame.raise_hazard(hazard),)
    else:
        return ()
    for hazard in hazards:
        hazard.reach(slot)
        hazard.note(slot.where, slot.node, f"the counter `{slot.name}` has 32 bits")
    return hazards


def _check_stride(frame: Frame, step: Node, slot: Slot, stride: Number, bound: Number) -> tuple[Hazard, ...]:
    """The last `i += blockDim.x * gridDim.x` passes the bound, and so may pass INT_MAX."""
    if slot.type.bits != 32 or not stride.is_thread_index or stride.factor < 2 or len(bound.atoms) != 1:
        return ()
    atom = bound.atoms[0]
    if (
        atom.kind not in (Scale.COUNT, Scale.OPEN, Scale.GRID)
        or atom.over
        or frame.upper(bound) < slot.type.largest - 1
    ):
        return ()
    if atom.kind is not Scale.COUNT and stride.atoms[0].key != "blockIdx.x":
        return ()
    if not slot.type.signed and bound.type[:2] != (32, False):
        return ()
    limit = f"2^{32 - slot.type.signed}"
    message = f"the grid-stride step of 32-bit `{slot.name}` wraps when the bound is just under {limit}"
    hazard = Hazard(LOOP, frame.function, step, bound, slot.type, slot.name, message, proven=True)
    hazard.near_limit = True
    hazard = frame.raise_hazard(hazard)
    hazard.reach(slot)
    hazard.note(slot.where, slot.node, f"the counter `{slot.name}` has 32 bits")
    return (hazard,)
