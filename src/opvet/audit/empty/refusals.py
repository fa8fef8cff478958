"""Read a shape inference function for the empty inputs that it refuses.

This is the kernels' analysis, made strict. In a kernel, any test of a size is taken for a guard. Here a size
counts as refused only if no path lets it through.
"""

from collections.abc import Callable
from functools import reduce

from opvet.audit.empty import values
from opvet.audit.empty.flow import FunctionReader
from opvet.audit.empty.state import State, Summary
from opvet.audit.empty.values import Dims, Extent, Extents, Size, Tensor, Test, Value, as_test
from opvet.source.function import Function
from opvet.source.syntax import Node

Definitions = Callable[[str], Function | None]

_MOST_AXES = 9  # of a DDim
_IMPOSSIBLE = Extent("<this path is never taken when a kernel is about to run>")
_NEVER = Test(if_true=frozenset({_IMPOSSIBLE}))
# The value given to the counter of a loop over axes. It tells `dims[i]`, which checks every axis, from
# `dims[axis]`, which checks one.
_EACH_AXIS = 1_000_003


def is_meta_tensor(parameter: Node) -> bool:
    declared = parameter.type
    return bool(declared and "MetaTensor" in " ".join((declared.name, *declared.arguments)))


def summarize_inference(function: Function, definitions: Definitions) -> Summary:
    """`enforced` holds what is refused. `definitions` finds the inference functions of other files."""
    memo = vars(function)
    if "refusals" not in memo:
        memo["refusals"] = Summary()  # what a recursive call sees
        memo["refusals"] = _InferenceReader(function, definitions).read()
    summary: Summary = memo["refusals"]
    return summary


def _axes(tensor: str, numbers: range = range(_MOST_AXES)) -> Extents:
    return frozenset(Extent(tensor, str(number)) for number in numbers[:_MOST_AXES])


def _either(one: Extents, other: Extents) -> Extents:
    """What holds on both of two paths."""
    if _IMPOSSIBLE in one or _IMPOSSIBLE in other:
        return other if _IMPOSSIBLE in one else one
    one, other = _completed(one), _completed(other)
    return (one & other) | _implied(one, other) | _implied(other, one)


def _implied(facts: Extents, by: Extents) -> Extents:
    return frozenset(fact for fact in facts if Extent(fact.owner) in by)


def _completed(facts: Extents) -> Extents:
    """A tensor with no axis of size 0 has elements."""
    return facts | {Extent(fact.owner) for fact in facts if fact.axis == "0" and _axes(fact.owner) <= facts}


class _InferenceReader(FunctionReader):
    def __init__(self, function: Function, definitions: Definitions) -> None:
        super().__init__(function, lambda callee: summarize_inference(callee, definitions))
        self._definitions = definitions
        self._counted: dict[Node, range] = {}  # the axes that each loop goes through

    def parameter_value(self, parameter: Node) -> Value:
        return Tensor(parameter.text) if is_meta_tensor(parameter) else super().parameter_value(parameter)

    def at_every_exit(self, facts: list[Extents]) -> Extents:
        return _completed(reduce(_either, facts)) - {_IMPOSSIBLE}

    def join(self, one: State, other: State) -> State:
        if _IMPOSSIBLE in one.facts or _IMPOSSIBLE in other.facts:
            return other if _IMPOSSIBLE in one.facts else one
        facts = _either(one.facts, other.facts)
        differing = [
            name for name, value in one.variables.items() if other.variables.get(name, value) != value
        ]
        joined = one.joined(other)
        joined.facts = facts
        # A check of `c ? x[1] : x[3]` refuses neither axis for sure.
        for name in differing:
            if isinstance(value := joined.variables[name], Size | Test):
                joined.variables[name] = values.blurred(value)
        return joined

    def _ternary(self, node: Node) -> Value:
        value = super()._ternary(node)
        return values.blurred(value) if isinstance(value, Size | Test) else value

    def _member(self, node: Node) -> Value:
        return _NEVER.negated() if node.text == "is_runtime" else super()._member(node)

    def _binary(self, node: Node) -> Value:
        if node.text in ("&&", "||"):
            left, right = (as_test(self.evaluate(side)) for side in node.children)
            if node.text == "&&":
                return Test(left.if_true | right.if_true, _either(left.if_false, right.if_false))
            return Test(_either(left.if_true, right.if_true), left.if_false | right.if_false)
        return super()._binary(node)

    def compare(self, relation: str, left: Value, right: Value) -> Test:
        if isinstance(left, Size) and left.constant is not None and not left.rank:
            relation, left, right = values.MIRRORED[relation], right, left
        if not (isinstance(left, Size) and isinstance(right, Size)) or right.constant is None or right.rank:
            # `x[1] == groups` holds for an empty tensor too, if the setting is 0.
            return super().compare(relation, left, right) if relation in ("<", ">") else Test()
        if relation in ("!=", ">", ">="):
            return self._at_most({"!=": "==", ">": "<=", ">=": "<"}[relation], left, right.constant).negated()
        return self._at_most(relation, left, right.constant)

    def _at_most(self, relation: str, size: Size, limit: int) -> Test:
        """`size == limit`, `size <= limit` or `size < limit`."""
        highest = limit - 1 if relation == "<" else limit
        if size.rank_of:  # axes past the highest rank do not exist, so they cannot be empty
            absent = _axes(size.rank_of, range(highest, _MOST_AXES))
            return Test(absent if highest else frozenset({Extent(size.rank_of)}))
        if size.from_shape and size.zero_with and highest < 0:  # -1 marks a size that is not known yet
            return _NEVER
        return super().compare(relation, size, Size(constant=limit))

    def _sequence_method(self, owner: Dims | values.Buffer, node: Node, arguments: list[Value]) -> Value:
        if isinstance(owner, Dims) and owner.exact and node.text == "size":
            return values.RANK._replace(rank_of=owner.owner)
        return super()._sequence_method(owner, node, arguments)

    def enter_loop(self, loop: Node) -> None:
        counter, axes = self._axis_counter(loop)
        super().enter_loop(loop)
        if not axes:
            return
        self._counted[loop] = axes
        each = self.state.variables[counter] if loop.kind == "foreach" else None
        self.state.variables[counter] = (
            values.size_of(min(each.zero_with).owner, str(_EACH_AXIS))
            if isinstance(each, Size)
            else Size(constant=_EACH_AXIS)
        )

    def _axis_counter(self, loop: Node) -> tuple[str, range]:
        """The variable of a loop such as `for (int i = 0; i < rank; ++i)`, and the axes that it covers."""
        if loop.kind == "foreach":
            items = self.evaluate(loop.children[1])
            return loop.children[0].text, range(_MOST_AXES if isinstance(items, Dims) and items.exact else 0)
        _, condition, step, _ = loop.children
        if (condition.kind, condition.text, step.text) == ("binary", "<", "++"):
            start, end = map(self.evaluate, condition.children)
            if isinstance(start, Size) and isinstance(end, Size) and start.constant is not None:
                count = _MOST_AXES if end.rank and end.constant == 0 else end.constant
                return condition.children[0].text, range(start.constant, count or 0)
        return "", range(0)

    def leave_loop(self, loop: Node, before: State) -> None:
        self.state.facts -= {_IMPOSSIBLE} - before.facts
        super().leave_loop(loop, before)
        if axes := self._counted.get(loop):
            checked = {fact for fact in self.state.facts if fact.axis == str(_EACH_AXIS)}
            self.state.facts = (self.state.facts - checked).union(*(_axes(f.owner, axes) for f in checked))

    def _callees(self, node: Node) -> list[Function]:
        found = super()._callees(node)
        if found and not found[0].has_body and (defined := self._definitions(node.text)):
            return [defined]
        return found
