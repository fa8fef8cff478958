"""Evaluate calls: checks, allocations, tensor methods, and functions whose bodies can be read."""

from opvet.audit import idioms
from opvet.audit.empty import values, vocabulary
from opvet.audit.empty.callees import Binding, is_ambiguous, worth_following
from opvet.audit.empty.expressions import Evaluator
from opvet.audit.empty.state import CallRecord, CallStep, Fault
from opvet.audit.empty.values import (
    CONSIDERED,
    LOCAL,
    OPAQUE,
    WHOLE,
    Buffer,
    Dims,
    Instance,
    Size,
    Tensor,
    Value,
    as_test,
    blurred,
)
from opvet.source.function import Function
from opvet.source.syntax import Node


def _measured(value: Value) -> list[str]:
    """The tensor whose shape or element count this is."""
    if isinstance(value, Dims):
        return [value.owner]
    return [each.owner for each in value.zero_with if each.axis == WHOLE] if isinstance(value, Size) else []


class CallEvaluator(Evaluator):
    def _call(self, node: Node) -> Value:
        name, callee = node.text, node.children[0]
        if required := idioms.requirement(node):
            self._enforce(required)
            return None
        owner = self.evaluate(callee.children[0]) if callee.kind == "member" else None
        arguments = [self.evaluate(argument) for argument in node.call_arguments]
        if name in idioms.ALLOCATORS:
            return self._allocate(owner if isinstance(owner, Tensor) else next(iter(arguments), None), node)
        if isinstance(owner, Tensor):
            return self._tensor_method(owner, node, arguments)
        if isinstance(owner, Dims | Buffer):
            return self._sequence_method(owner, node, arguments)
        if name == "size" and callee.kind == "member" and callee.children[0].text.endswith(("shape", "dims")):
            return values.RANK
        if callee.kind == "name" and (known := vocabulary.known_function(name, arguments)) is not None:
            return known
        result = self._follow(node, arguments)
        self._pass_to_unknown(node, arguments)
        return result

    def _enforce(self, required: idioms.Requirement) -> None:
        left, relation, right = required
        operands = [self.evaluate(operand) for operand in (left, right) if operand]
        if relation == "==":
            self.summary.same_size.add(frozenset(name for each in operands for name in _measured(each)))
        if right and left.text in ("true", "false") and isinstance(operands[1], values.Test):
            self._enforce(idioms.Requirement(right, relation, left))
        elif right and not isinstance(operands[0], values.Test):
            self.state.facts |= self.compare(relation, *operands).if_true
        else:
            test = as_test(operands[0])
            expects_false = right and (right.text == "true") != (relation == "==")
            self.state.facts |= test.if_false if expects_false else test.if_true

    def _allocate(self, tensor: Value, node: Node) -> Value:
        if not isinstance(tensor, Tensor):
            return None
        self.state.allocated |= {tensor.name}
        self.summary.allocations[tensor.name] = node
        if node.text == "ResizeAndAllocate" or (node.text == "mutable_data" and len(node.call_arguments) > 1):
            self.state.shapes[tensor.name] = Dims(f"{LOCAL}{tensor.name}")
        return vocabulary.elements(tensor, self.state)

    def _tensor_method(self, tensor: Tensor, node: Node, arguments: list[Value]) -> Value:
        first = arguments[0] if arguments else None
        if node.text == "numel":
            self.indexed.add(tensor.name)
        if node.text in ("Resize", "resize", "set_meta"):
            shape = first if isinstance(first, Dims) else Dims(f"{LOCAL}{tensor.name}")
            self.state.shapes[tensor.name] = shape if shape.owner else Dims(f"{LOCAL}{tensor.name}")
            if not shape.owner:
                self.state.fixed_size |= {tensor.name}
            return tensor
        if node.text in ("push_back", "emplace_back") and isinstance(first, Tensor):
            self.write(first, node)
            if tensor.name.startswith(LOCAL):
                self.store(node.children[0].children[0], first)
        elif node.text.startswith(("Share", "Set", "Reset", "mutable_")):
            self.write(tensor, node)
            if node.text == "ShareDataWith" and isinstance(first, Tensor):
                self.state.shapes[tensor.name] = self.state.shape(first.name)
        return vocabulary.tensor_method(tensor, node.text, arguments, self.state)

    def _sequence_method(self, owner: Dims | Buffer, node: Node, arguments: list[Value]) -> Value:
        if node.text in ("push_back", "emplace_back", "insert", "erase", "pop_back", "resize", "assign"):
            shape = Dims(owner.owner, exact=False) if isinstance(owner, Dims) else None
            self.store(node.children[0].children[0], shape)
            for argument in arguments:
                self.write(argument, node)
        if isinstance(owner, Dims):
            return vocabulary.shape_method(owner, node.text, arguments)
        if node.text in ("front", "back"):
            self.hazard(Fault.ELEMENT, owner.empty_with, node)
        if node.text == "empty":
            return values.compare("==", Size(owner.empty_with, True), Size(constant=0))
        if node.text == "size":
            return Size(owner.empty_with, True)
        return owner if node.text in ("data", "begin") else None

    def _follow(self, node: Node, arguments: list[Value]) -> Value:
        if node.children[0].text.startswith(("xpu::", "baidu::xpu::")) and arguments[:1] == [None]:
            self.hazard(Fault.VENDOR, vocabulary.vendor_extents(arguments), node)
            return None
        self.hazard(Fault.COPY, vocabulary.copied(node.text, arguments, self.state), node)
        if part := vocabulary.copied_into_part(node.text, arguments):
            self.summary.written_in_part.add(part)
        if node.children[0].kind == "member" and vocabulary.MATRIX_PRODUCT.fullmatch(node.text):
            self._note_product(arguments)
        if not worth_following(arguments) or vocabulary.is_strided_copy(node.text):
            return None
        return self._enter(self._callees(node), node, arguments)

    def _note_product(self, operands: list[Value]) -> None:
        tensors = frozenset(value[0] for value in operands if isinstance(value, Tensor | Buffer))
        self.summary.matrix_products.add(tensors)

    def _enter(self, callees: list[Function], node: Node, arguments: list[Value]) -> Value:
        bodies = [callee for callee in callees if callee.has_body and not callee.is_kernel]
        follows = bool(bodies) and not is_ambiguous(bodies)
        guarded = CONSIDERED in self.state.facts
        if callees:
            self.summary.reaches(callees[0].qualified_name, CallRecord(guarded, follows))
        if not follows:
            return None if bodies else vocabulary.block_count(node.text, arguments)
        summary = self.summarize(bodies[0])
        for name, call in summary.calls.items():
            self.summary.reaches(name, CallRecord(guarded or call.guarded, call.followed))
        binding = Binding(bodies[0], summary, arguments, self.state)
        for hazard in binding.hazards(CallStep(self.function, node)):
            self.note(hazard)
        for product in summary.matrix_products:
            self._note_product(binding.arguments(product))
        for tensor in binding.allocated():
            self._allocate(tensor, node)
        self.state.facts |= binding.facts(summary.enforced) - {OPAQUE}
        return binding.result() or vocabulary.block_count(node.text, arguments)

    def _callees(self, node: Node) -> list[Function]:
        callee, scope = node.children[0], self.function.scope
        functor = self.state.variables.get(callee.text) if callee.kind == "name" else None
        record = (
            functor.record if isinstance(functor, Instance) else callee.text if callee.kind == "call" else ""
        )
        if record:
            return scope.overloads(scope.members(record, "operator()"), len(node.call_arguments))
        return self.function.callees(node) if callee.kind == "name" else []

    def _pass_to_unknown(self, node: Node, arguments: list[Value]) -> None:
        """A callee may write whatever it is handed."""
        for written, value in zip(node.call_arguments, arguments, strict=True):
            self.write(value, node)
            if (
                isinstance(value, Tensor)
                and written.text != "*"
                and vocabulary.ALLOCATES_OUTPUTS.search(node.text)
            ):
                self.summary.allocations[value.name] = node
            if isinstance(value, Tensor | Buffer) and vocabulary.ZERO_FILL.search(node.text):
                self.summary.written_in_part.add(value[0])
            if written.kind == "unary" and written.text == "&" and node.text != "LimitGridDim":
                name = written.children[0].text
                if isinstance(self.state.variables.get(name), Size):
                    self.state.variables[name] = blurred(*arguments)
