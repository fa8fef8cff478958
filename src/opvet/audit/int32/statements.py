"""Run through statements once, joining branches, and treating a loop's counter as its bound."""

from functools import reduce

from opvet.audit.int32 import calls, loops, names
from opvet.audit.int32.conditions import truth
from opvet.audit.int32.expressions import smaller
from opvet.audit.int32.frame import Frame, Variable
from opvet.audit.int32.hazards import Slot
from opvet.audit.int32.sizes import element, note_made_tensor
from opvet.audit.int32.storing import store
from opvet.audit.int32.values import (
    FLOAT,
    INT32_MAX,
    NOTHING_KNOWN,
    TYPICAL,
    UNKNOWN,
    Fact,
    Items,
    Number,
    Outlook,
    Shape,
    Thing,
    Truth,
    Value,
    is_limit_check,
    larger,
    vague,
)
from opvet.source.integers import UNKNOWN_WIDTH
from opvet.source.syntax import Node, TypeRef


def block(frame: Frame, node: Node) -> Value:
    mark = len(frame.shadowed)
    evaluate = frame.evaluate
    for statement in node.children:
        # Code after a `return` is still live when it is another `#if` branch's.
        frame.left = ""
        evaluate(statement)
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
    frame.declare(node.text, value, slot)
    return value


def _object(frame: Frame, node: Node, written: TypeRef, value: Value | None) -> Value:
    if written.name == "dim3":
        return value if isinstance(value, Items) else Items(() if value is None else (value,))
    if isinstance(value, Truth):
        # Only facts about sizes outlive the moment; the variables that it compared may change.
        return Truth(Outlook(value.holds.facts), Outlook(value.fails.facts))
    if isinstance(value, Items) and len(value.values) == 1 and isinstance(value.values[0], Shape):
        value = value.values[0]
    if isinstance(value, Shape) or (written.name == "auto" and (isinstance(value, Items) or value is FLOAT)):
        return value
    made = names.described(frame, written, frame.type_of(written), node.text)
    if isinstance(made, Thing | Shape) and made.element:
        made.declared = frame.function, node
    if isinstance(made, Thing) and isinstance(value, Thing) and made is not FLOAT:
        if written.name == "auto":
            return Thing(
                value.name or node.text,
                value.record,
                value.element,
                made.pointer or value.pointer,
                value.local,
                value.holds,
                value.closure or _function_named(frame, node),
            )
        made.local = made.local or (value.local and bool(value.pointer))
        made.name = value.name if value.name and made.record in frame.words.tensor_types else made.name
    elif isinstance(made, Thing) and isinstance(value, Items):
        calls.construct(frame, made, node.children[0], list(value.values))
    return made


def _function_named(frame: Frame, declared: Node) -> Node | None:
    first = declared.children[0] if declared.children else declared
    first = first.children[0] if (first.kind, first.text) == ("unary", "&") else first
    return first if first.kind == "name" and first.text not in frame.variables else None


def branch(frame: Frame, node: Node) -> Value:
    scope = len(frame.shadowed)
    condition = truth(frame, node.children[0])
    mark, before, facts, dispatched = len(frame.assigned), frame.variables, frame.facts, frame.dispatched
    ends: list[tuple[dict[str, Variable], tuple[Fact, ...], bool]] = []
    left = ""
    sides = (
        (condition.holds, node.children[1], node.children[2]),
        (condition.fails, node.children[2], node.children[1]),
    )
    for outlook, body, other in sides:
        frame.variables, frame.facts, frame.left = dict(before), facts, ""
        frame.dispatched = dispatched or (outlook is not NOTHING_KNOWN and _is_dispatch(outlook, other))
        frame.assume(outlook)
        frame.evaluate(body)
        left = frame.left or left
        if not frame.left:
            if outlook.facts:
                _cap_assigned(frame, mark)
            ends.append((frame.variables, frame.facts, frame.dispatched))
    frame.left = "" if ends else left
    frame.variables, frame.facts, frame.dispatched = ends[0] if ends else (before, facts, dispatched)
    if len(ends) == 2:
        name = _clamped_name(frame, node)
        value, limit = (end[name].value if name in end else None for end in (before, frame.variables))
        frame.merge(ends[1][0], mark)
        if isinstance(value, Number) and isinstance(limit, Number) and limit.atoms:
            frame.set(name, smaller(value, limit).typed(value.type))
        frame.facts = (
            tuple(fact for fact in frame.facts if fact in ends[1][1]) if frame.facts is not facts else facts
        )
        frame.dispatched = dispatched
    frame.close_scope(scope)
    return UNKNOWN


def _clamped_name(frame: Frame, node: Node) -> str:
    """The `n` of `if (n > limit) n = limit;`, which is a minimum whatever the limit is."""
    test, body, otherwise = node.children
    body = body.children[0] if body.kind == "block" and len(body.children) == 1 else body
    if otherwise.kind != "empty" or (body.kind, body.text) != ("assign", "=") or test.kind != "binary":
        return ""
    order = {">": 1, ">=": 1, "<": -1, "<=": -1}.get(test.text)
    if order is None or body.children[0].kind != "name":
        return ""
    compared, assigned = ([*map(frame.function.source, each.children)] for each in (test, body))
    return body.children[0].text if compared[::order] == assigned else ""


def _cap_assigned(frame: Frame, mark: int) -> None:
    """In `if (n > limit) n = limit;`, the side that leaves `n` alone has shown that it is no larger."""
    for name in dict.fromkeys(frame.assigned[mark:]):
        value = frame.variables[name].value if name in frame.variables else None
        if (
            isinstance(value, Number)
            and not value.hazards
            and frame.upper(value) <= INT32_MAX < value.ceiling
        ):
            frame.set(name, Number(value.type, frame.upper(value), varies=value.varies))


def _is_dispatch(outlook: Outlook, other: Node) -> bool:
    """A size check whose other side does the work in another way, rather than giving up."""
    if not any(map(is_limit_check, outlook.facts)):
        return False
    return not any(calls.gives_up(node) for node in (other, *other.children[-1:]))


def loop(frame: Frame, node: Node) -> Value:
    scope = len(frame.shadowed)
    start, _, step, body = node.children
    frame.evaluate(start)
    mark, before, facts = len(frame.assigned), dict(frame.variables), frame.facts
    frame.loops += 1
    if node.text == "do":
        frame.evaluate(body)
    counters = loops.enter(frame, node)
    if node.text != "do":
        frame.evaluate(body)
    frame.evaluate(step)
    frame.loops -= 1
    for name in counters:
        before[name] = frame.variables.get(name, before[name])
    frame.merge(before, mark)
    # A check in a loop over a list of tensors holds for each of them afterwards.
    frame.facts = tuple(f for f in frame.facts if f in facts or all("[]" in atom.tensor for atom in f.atoms))
    frame.left = ""
    frame.close_scope(scope)
    return UNKNOWN


def foreach(frame: Frame, node: Node) -> Value:
    scope = len(frame.shadowed)
    declared, source, body = node.children
    range_ = frame.evaluate(source)
    mark, before = len(frame.assigned), dict(frame.variables)
    frame.loops += 1
    item: Value = UNKNOWN
    if isinstance(range_, Shape) and not range_.nested:
        item = element(frame, range_, source, declared)
    elif isinstance(range_, Thing):
        key = f"{range_.name}[]"
        item = vague(range_.element, key) if range_.element else Thing(key, range_.holds)
    elif isinstance(range_, Items) and range_.values:
        item = reduce(larger, range_.values)
    bind(frame, declared, item)
    frame.evaluate(body)
    frame.loops -= 1
    frame.merge(before, mark)
    frame.left = ""
    frame.close_scope(scope)
    return UNKNOWN


def switch(frame: Frame, node: Node) -> Value:
    frame.evaluate(node.children[0])
    scope, mark, facts = len(frame.shadowed), len(frame.assigned), frame.facts
    for case in node.children[1].children:
        before = dict(frame.variables)
        frame.evaluate(case)
        frame.merge(before, mark)
        frame.facts, frame.left = facts, ""
    frame.close_scope(scope)
    return UNKNOWN


def returning(frame: Frame, node: Node) -> Value:
    if node.children:
        value = frame.evaluate(node.children[0])
        if frame.result_slot:
            value = store(frame, value, frame.result_slot, node)
        if isinstance(value, Number) and frame.facts and frame.upper(value) < min(value.ceiling, 2**24):
            value = Number(value.type, frame.upper(value))
        frame.result = value if frame.result is None else larger(frame.result, value)
    frame.left = "return"
    return UNKNOWN


def jump(frame: Frame, node: Node) -> Value:
    frame.left = node.text
    return UNKNOWN


def closure(frame: Frame, node: Node) -> Value:
    """A lambda's body is checked where it is written, since that is where its captures are known."""
    scope, saved = len(frame.shadowed), (frame.result, frame.result_slot, frame.facts, frame.dispatched)
    returns = frame.type_of(node.type) if node.type and not node.type.pointers else None
    frame.result_slot = returns and Slot("return", "lambda", returns, frame.function, node, None)
    for parameter in node.children[:-1]:
        type = frame.type_of(parameter.type)
        is_number = type and parameter.type and not parameter.type.pointers
        value = names.described(frame, parameter.type, type, parameter.text)
        if type and is_number:
            value = (
                Number(type, TYPICAL)
                if frame.words.role(parameter.text) == "small"
                else vague(type, parameter.text)
            )
        frame.declare(parameter.text, value)
    frame.evaluate(node.children[-1])
    frame.result, frame.result_slot, frame.facts, frame.dispatched = saved
    frame.left = ""
    frame.close_scope(scope)
    return Thing(record="lambda", closure=node)
