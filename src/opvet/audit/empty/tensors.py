"""Which of a function's tensors can be empty, and which can while another is not.

Shape inference has the first word. Where it does not tell, the signature and the body do.
"""

from enum import Enum, IntEnum, auto
from functools import cached_property

from opvet.audit.api import Function, Unit
from opvet.audit.empty import names
from opvet.audit.empty.inference import Inference, inferences
from opvet.audit.empty.state import Fault, Summary
from opvet.audit.empty.values import ANY_AXIS, Extent


class Confidence(IntEnum):
    """How strongly the sources suggest something. A weak sign lowers the finding's severity."""

    NONE = 0
    WEAK = 1
    STRONG = 2


class TensorRole(Enum):
    OPERAND = auto()
    RESULT = auto()
    INDEX = auto()
    UPDATE = auto()
    PARAMETER = auto()


OPERAND, RESULT, INDEX, UPDATE, PARAMETER = TensorRole

# For each kind of work, the roles (a, b) such that a can be empty while b is not.
_RolePairs = frozenset[tuple[TensorRole, TensorRole]]
_ALWAYS = frozenset({(OPERAND, PARAMETER), (RESULT, PARAMETER)})
_REDUCTION = frozenset({(OPERAND, RESULT)})
_SELECTION = frozenset({(RESULT, OPERAND), (INDEX, OPERAND), (INDEX, PARAMETER)})
_INDEXED_UPDATE = frozenset({(INDEX, OPERAND), (INDEX, RESULT), (UPDATE, OPERAND), (UPDATE, RESULT)})
_BROADCAST_UPDATE = _INDEXED_UPDATE | {(OPERAND, UPDATE), (RESULT, UPDATE)}


class KernelTensors:
    """The tensors of one function. Its shape inference is read only when a question needs it."""

    def __init__(self, unit: Unit, function: Function, summary: Summary) -> None:
        self._unit = unit
        self.function = function
        self.summary = summary
        self.is_backward = names.is_backward(function)

    @cached_property
    def _inferences(self) -> list[Inference]:
        """For a function that serves no known op, one that establishes nothing."""
        catalog = self._unit.catalog_for(self.function)
        return (inferences(self.function, catalog) if catalog else []) or [Inference()]

    def can_be_zero(self, extent: Extent) -> Confidence:
        if all(known.refuses(extent) for known in self._inferences):
            return Confidence.NONE
        if extent.axis == ANY_AXIS and all(each.refuses_some_axis(extent.owner) for each in self._inferences):
            return Confidence.WEAK
        is_optimizer = "param" in self.summary.inputs  # every tensor has the parameter's shape
        return Confidence.WEAK if is_optimizer or names.is_parameter(extent.owner) else Confidence.STRONG

    def must_be_filled(self, output: str) -> Confidence:
        if all(output in known.optional_to_fill for known in self._inferences):
            return Confidence.NONE
        seems_in_place = output.removesuffix("_out") in self.summary.inputs
        return Confidence.WEAK if seems_in_place or names.is_intermediate(output) else Confidence.STRONG

    def has_fixed_size(self, output: str) -> bool:
        return all(known.has_fixed_size(output) for known in self._inferences)

    def is_result_gradient(self, tensor: str) -> bool:
        return self.is_backward and self._subject(tensor) == "out"

    @property
    def incoming_gradients(self) -> list[str]:
        return [name for name in self.summary.inputs if self.is_backward and names.is_gradient(name)]

    def are_empty_together(self, one: str, other: str) -> bool:
        """True only where that is shown. `can_be_empty_alone` also says no where nothing is known."""
        is_checked = one == other or frozenset({one, other}) in self.summary.same_size
        return is_checked or all(known.have_one_size(one, other) for known in self._inferences)

    def stand_in(self, tensor: str) -> str:
        """The tensor to test when this one can be empty.

        For a selection's index that is the result or its gradient, which may have elements with no index.
        """
        results = self.incoming_gradients if self.is_backward else self.summary.outputs
        selects = self._role(tensor) is INDEX and self._alone_by_signature == _SELECTION
        if len(results) == 1 and (selects or self.is_result_gradient(tensor)):
            return tensor if self.can_be_empty_alone(tensor, results[0]) else results[0]
        return tensor

    def is_slice_of(self, part: str, whole: str) -> bool:
        """Whether the kernel takes, or undoes, a slice, so that `part` is empty whenever `whole` is."""
        slices = self._alone_by_signature == _SELECTION and not self._inputs(INDEX)
        is_operand = self._subject(whole) in names.FIRST_INPUTS
        return slices and is_operand and self._role(part) is RESULT

    def is_applied_to_result(self, tensor: str) -> bool:
        """Whether it holds the places or the values with which a forward kernel updates its result."""
        updates = self._alone_by_signature >= _INDEXED_UPDATE and not self.is_backward
        return updates and self._role(tensor) in (INDEX, UPDATE)

    def can_be_empty_alone(self, empty: str, other: str) -> Confidence:
        """Whether tensor `empty` can have no elements while `other` has some."""
        own = (*self.summary.inputs, *self.summary.outputs)
        if empty not in own or other not in own or frozenset({empty, other}) in self.summary.same_size:
            return Confidence.NONE
        return max(self._alone_under(known, empty, other) for known in self._inferences)

    def _alone_under(self, known: Inference, empty: str, other: str) -> Confidence:
        if (verdict := known.can_be_empty_alone(empty, other)) is not None:
            return Confidence.STRONG if verdict else Confidence.NONE
        # There are as many updates as indices, even where shape inference does not compare them.
        has_indices = any(known.refuses(Extent(name)) for name in self._inputs(INDEX))
        if has_indices and self._role(empty) is UPDATE:
            return Confidence.NONE
        confidence = self._alone_by_source(empty, other)
        # The roles describe a first gradient's tensors, so they are weak evidence for a higher one.
        return min(confidence, Confidence.WEAK) if names.is_higher_order(self.function) else confidence

    def _alone_by_source(self, empty: str, other: str) -> Confidence:
        if self._subject(empty) == self._subject(other):
            return Confidence.NONE
        # An inner size is summed away in a matrix product, and the outer sizes are independent.
        if any({empty, other} <= tensors for tensors in self.summary.matrix_products):
            return Confidence.STRONG
        if not self.is_backward and {empty, other} == {"x", "y"} <= {*self.summary.inputs}:
            return Confidence.STRONG  # nothing ties the two operands' shapes together
        roles = (self._role(empty), self._role(other))
        if roles in _ALWAYS or roles in self._alone_by_signature:
            return Confidence.STRONG
        if not (roles in _SELECTION and self._writes_part_of_gradient):
            return Confidence.NONE
        # A copy into a part of the gradient undoes a slice. Other partial writes may undo a pooling.
        copies = any(hazard.fault is Fault.COPY for hazard in self.summary.hazards)
        return Confidence.STRONG if copies else Confidence.WEAK

    @cached_property
    def _alone_by_signature(self) -> _RolePairs:
        parameters = {parameter.text for parameter in self.function.parameters}
        has_update_gradient = any(self._role(name) is UPDATE for name in self.summary.outputs)
        if parameters & {"keep_dim", "keepdim"}:
            # A reduction with indices, such as kthvalue, picks elements, so its input cannot be empty.
            return frozenset() if self._inputs(INDEX) else _REDUCTION
        if self._inputs(INDEX):
            return _INDEXED_UPDATE if self._inputs(UPDATE) or has_update_gradient else _SELECTION
        if {"starts", "ends"} <= parameters and not has_update_gradient:
            return _BROADCAST_UPDATE if self._inputs(UPDATE) else _SELECTION
        return _BROADCAST_UPDATE if has_update_gradient else frozenset()

    @property
    def _writes_part_of_gradient(self) -> bool:
        in_part = self.summary.written_in_part.intersection(self.summary.outputs)
        return self.is_backward and any(self._role(name) is OPERAND for name in in_part)

    def _inputs(self, role: TensorRole) -> list[str]:
        return [name for name in self.summary.inputs if self._role(name) is role]

    def _subject(self, tensor: str) -> str:
        """A gradient has the shape of what it is the gradient of."""
        name = names.without_gradient(tensor)
        if name in names.FIRST_INPUTS and name not in self.summary.inputs:
            operands = [each for each in self.summary.inputs if each in names.FIRST_INPUTS]
            return operands[0] if operands else "x"
        return "out" if name in names.RESULTS or not name else name

    def _role(self, tensor: str) -> TensorRole | None:
        subject, is_output = self._subject(tensor), tensor in self.summary.outputs
        if subject == "out":
            return RESULT if is_output != self.is_backward else None
        if is_output and not self.is_backward:
            return RESULT if len(self.summary.outputs) == 1 else None
        if names.has_word(subject, names.INDICES):
            return INDEX
        if names.has_word(subject, names.UPDATES):
            return UPDATE
        return PARAMETER if names.is_parameter(tensor) else OPERAND
