"""Summarise a host function in one pass over its statements. A loop's body is read once."""

from collections.abc import Callable

from opvet.audit.empty import declared, values, vocabulary
from opvet.audit.empty.calls import CallEvaluator
from opvet.audit.empty.names import FIRST_INPUTS, is_kernel
from opvet.audit.empty.state import EarlyReturn, Fault, Guard, State, Summary
from opvet.audit.empty.values import (
    CONSIDERED,
    LOCAL,
    NOTHING,
    OPAQUE,
    SCALAR,
    Buffer,
    Dims,
    Extents,
    Size,
    Tensor,
    Value,
    as_test,
)
from opvet.audit.flow import ControlFlow, Exit
from opvet.source.function import Function
from opvet.source.syntax import Node

# The old operators fetch their tensors from an ExecutionContext.
_INPUT_FETCHES = ("Input", "MultiInput", "Get")
_OUTPUT_FETCHES = ("Output", "MultiOutput", "GetMutable")
_NOT_EMPTY = frozenset({CONSIDERED, OPAQUE})


def summarize(function: Function) -> Summary:
    # Kept on the function, as a cached property would be, so that the two are freed together.
    memo = vars(function)
    if "emptiness" not in memo:
        memo["emptiness"] = Summary()  # what a recursive call sees
        if function.has_body and not function.is_kernel:
            memo["emptiness"] = FunctionReader(function, summarize).read()
    summary: Summary = memo["emptiness"]
    return summary


def _unwrapped(node: Node) -> Node:
    return node.children[0] if node.kind == "unary" and node.text == "*" else node


def _fetches_tensor(initial: Node) -> bool:
    call = _unwrapped(initial)
    if call.kind != "call" or call.text not in _INPUT_FETCHES + _OUTPUT_FETCHES:
        return False
    return any(argument.endswith("Tensor") for argument in call.children[0].arguments or call.arguments)


class FunctionReader(CallEvaluator):
    """The domain that `ControlFlow` walks a function with."""

    def __init__(self, function: Function, summarize: Callable[[Function], Summary]) -> None:
        super().__init__(function, summarize)
        self._exits: list[tuple[Value, Extents]] = []
        self._lambdas = 0
        self._flow = ControlFlow(self)
        self._inside: dict[Node, Extents] = {}  # what holds in each loop's body

    def read(self) -> Summary:
        summary = self.summary
        for parameter in self.function.parameters:
            value = self.state.variables[parameter.text] = self.parameter_value(parameter)
            if isinstance(value, Tensor) and parameter.type:
                (summary.outputs if declared.is_output(parameter.type) else summary.inputs).append(value.name)
        self.evaluate(self.function.body)
        if not self._flow.exit:
            self._exits.append((None, self.state.facts))
        if self._exits:
            (summary.result, first_facts), *others = self._exits
            if isinstance(summary.result, Size):
                summary.result = values.merge(summary.result, first_facts, values.INTEGER, NOTHING)
            for value, facts in others:
                summary.result = values.merge(summary.result, NOTHING, value, facts)
            summary.enforced = self.at_every_exit([facts for _, facts in self._exits])
        self._drop_one_element_tensors()
        del self._flow  # it refers back to this reader, and the cycle collector is paused
        return summary

    def parameter_value(self, parameter: Node) -> Value:
        return declared.parameter_value(parameter)

    def at_every_exit(self, facts: list[Extents]) -> Extents:
        return frozenset.intersection(*facts)

    def _drop_one_element_tensors(self) -> None:
        """Reading `learning_rate[0]` is right. It is a fault in a kernel's operand, or a walked buffer."""
        kept, sized = [], self.indexed | (FIRST_INPUTS if is_kernel(self.function) else set())
        for hazard in self.summary.hazards:
            if hazard.fault is Fault.ELEMENT and len(hazard.path) == 1:
                hazard = hazard._replace(extents=frozenset(e for e in hazard.extents if e.owner in sized))
            if hazard.extents:
                kept.append(hazard)
        self.summary.hazards = kept

    def current(self) -> State:
        return self.state

    def copy(self) -> State:
        return self.state.assuming(NOTHING)

    def resume(self, state: State) -> None:
        self.state = state

    def join(self, one: State, other: State) -> State:
        return one.joined(other)

    def _block(self, node: Node) -> None:
        self._flow.block(node)

    def _decl(self, node: Node) -> Value:
        initial = node.children[0] if node.children else None
        if initial and _fetches_tensor(initial):
            value: Value = Tensor(node.text)
            is_output = _unwrapped(initial).text in _OUTPUT_FETCHES
            (self.summary.outputs if is_output else self.summary.inputs).append(node.text)
        elif node.type and (initial is None or initial.kind == "list"):
            arguments = [self.evaluate(item) for item in initial.children] if initial else []
            for argument in arguments if node.type.last_name != "MetaTensor" else ():
                self.write(argument, node)
            value = declared.constructed(
                node.text, node.type, arguments, braces=bool(initial and initial.text == "{")
            )
        else:
            value = declared.converted(self.evaluate(initial) if initial else None, node.type)
            if value is None and initial and node.type and declared.is_tensor(node.type):
                value = Tensor(f"{LOCAL}{node.text}")
        self.state.variables[node.text] = value
        return value

    def _if(self, node: Node) -> None:
        outer = self.state.guard
        self._flow.branch(node)
        self.state.guard = outer

    def split(self, branch: Node) -> tuple[State, State]:
        test, before = as_test(self.evaluate(branch.children[0])), self.state
        # The side that deals with the empty case is taken to do so properly.
        handled = _NOT_EMPTY if CONSIDERED in test.if_false and test.empty_if_true else NOTHING
        taken = before.assuming(test.if_true | handled)
        if tested := frozenset(extent for extent in test.empty_if_true if extent.axis != SCALAR):
            taken.guard = Guard(branch, tested, before.facts, before.allocated)
        before.facts |= test.if_false
        return taken, before

    def _for(self, node: Node) -> None:
        self._flow.loop(node)

    _foreach = _for

    def enter_loop(self, loop: Node) -> None:
        """A loop over a tensor's elements never starts on an empty one."""
        inside = self._over_items(loop) if loop.kind == "foreach" else self._while_condition(loop)
        if loop.text != "do":
            self._inside[loop] = inside
            self.state.facts |= inside

    def _while_condition(self, loop: Node) -> Extents:
        _, condition, step, _ = loop.children
        for changed in step.walk():
            counter = self.state.variables.get(changed.text)
            if isinstance(counter, Size) and counter.constant is not None:
                self.store(changed, values.INTEGER)
        sides = condition.children if condition.kind == "binary" else (condition,)
        limits = [self.evaluate(side) for side in sides]
        if all(isinstance(limit, Size) and not limit.from_shape for limit in limits):
            return values.any_of(limits).zero_with
        return _NOT_EMPTY

    def _over_items(self, loop: Node) -> Extents:
        item, items, _ = loop.children
        source = self.evaluate(items)
        if isinstance(source, Buffer):
            self.write(source, loop)
        element = vocabulary.axis_size(source, None) if isinstance(source, Dims) else source
        self.state.variables[item.text] = element if isinstance(element, Size | Tensor) else None
        return NOTHING if isinstance(source, Dims | Tensor) else _NOT_EMPTY

    def needs_another_pass(self, loop: Node, before: State) -> bool:
        return False

    def leave_loop(self, loop: Node, before: State) -> None:
        after, inside = self.state, self._inside[loop]
        # A check of each axis or each tensor in turn holds afterwards, if the loop surely runs.
        checked = NOTHING if OPAQUE in inside else after.facts - inside
        after.facts -= inside - before.facts
        self.state = after.joined(before)
        self.state.facts |= checked
        self.state.guard = before.guard

    def _switch(self, node: Node) -> None:
        self._flow.switch(node)

    def _try(self, node: Node) -> None:
        self._flow.attempt(node)

    def _lambda(self, node: Node) -> None:
        """A dispatch macro runs its lambda on the spot. One with parameters runs who knows when."""
        before, has_parameters = self.state, len(node.children) > 1
        self.state = before.assuming(_NOT_EMPTY if has_parameters else NOTHING)
        self.state.variables.update({parameter.text: None for parameter in node.children[:-1]})
        self._lambdas += 1
        stopped = self._flow.lambda_body(node)
        self._lambdas -= 1
        before.allocated |= self.state.allocated
        before.written |= self.state.written
        if not has_parameters and not stopped:
            before.facts = self.state.facts
        self.state = before

    def _return(self, node: Node) -> None:
        value = self.evaluate(node.children[0]) if node.children else None
        state = self.state
        self._flow.exit = Exit.RETURN
        if self._lambdas:
            return
        if isinstance(value, Tensor | Buffer):
            self.write(value, node)
        self._exits.append((value, state.guard.facts if state.guard else state.facts))
        if state.guard:
            early = EarlyReturn(state.guard, state.allocated, state.written, state.fixed_size)
            self.summary.early_returns.append(early)

    def _jump(self, node: Node) -> None:
        self._flow.jump(node)
