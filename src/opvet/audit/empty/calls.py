"""What a call does to tensors and sizes: Paddle's own vocabulary, and the functions that can be followed."""

import re
from collections.abc import Iterator

from opvet.audit.empty.state import Hazard, State, Step, Summary
from opvet.audit.empty.values import (
    ANY_AXIS,
    CONSIDERED,
    INTEGER,
    NOTHING,
    OPAQUE,
    RANK,
    SCALAR,
    WHOLE,
    Buffer,
    Extent,
    Extents,
    Shape,
    Size,
    Tensor,
    Test,
    Value,
    any_of,
    blurred,
    size_of,
    uncovered,
)
from opvet.source.function import Function

ALLOCATORS = frozenset({"Alloc", "HostAlloc", "mutable_data"})
SAME_TENSOR = frozenset({"get", "get_ptr", "at", "front", "back", "value"})
_SPARSE_PARTS = frozenset({"values", "indices", "non_zero_elements", "non_zero_indices"})
_SHAPE_COPIES = frozenset({"vectorize", "make_ddim", "IntArray", "DDim"})
_SHAPE_PARTS = frozenset({"slice_ddim", "flatten_to_2d", "flatten_to_1d", "flatten_to_3d"})
_AXIS_PRODUCTS = frozenset({"SizeToAxis", "SizeFromAxis", "SizeOutAxis"})
# For helpers whose headers are not at hand: the number of blocks that cover a size.
_BLOCK_COUNT = re.compile(r"(?i)GetGpuLaunchConfig1D|(get_?|num_?)+blocks|div_?up|ceil_?div")
ALLOCATES_OUTPUTS = re.compile(r"Kernel$|^(?:Tensor)?Copy$|^Full$")
ZERO_FILL = re.compile(r"(?i)fill|zero|constant|memset|^full")
STRIDED_COPY = re.compile(r"Strided\w*Copy|CopyStrided|StridedTensorContiguous")


def elements(tensor: Tensor, state: State) -> Buffer:
    return Buffer(tensor.name, frozenset({Extent(state.shape(tensor.name).owner)}))


def axis_size(shape: Shape, axis: Value) -> Size:
    known = shape.exact and isinstance(axis, Size) and axis.constant is not None
    return size_of(shape.owner, str(axis.constant) if known and isinstance(axis, Size) else ANY_AXIS)


def tensor_method(tensor: Tensor, method: str, arguments: list[Value], state: State) -> Value:
    """The methods that only read."""
    shape = state.shape(tensor.name)
    if method in ("numel", "nnz"):
        return size_of(shape.owner)
    if method in ("dims", "shape", "sizes"):
        return shape
    if method == "size":
        return axis_size(shape, arguments[0]) if arguments else INTEGER
    if method in ("data", "data_ptr"):
        return elements(tensor, state)
    return tensor if method in SAME_TENSOR or method in _SPARSE_PARTS else None


def shape_method(shape: Shape, method: str, arguments: list[Value]) -> Value:
    if method == "size":
        return RANK
    if method == "at" and arguments:
        return axis_size(shape, arguments[0])
    if method in ("front", "back"):
        return axis_size(shape, Size(constant=0 if method == "front" else -1))
    return None


def known_function(name: str, arguments: list[Value]) -> Value:
    """The result of a standard or Paddle function, or None if it is not one of those."""
    first = arguments[0] if arguments else None
    if name in ("min", "dim3"):
        return any_of(arguments) if any(isinstance(value, Size) for value in arguments) else None
    if name == "max":
        return blurred(*arguments) if any(isinstance(value, Size) for value in arguments) else None
    if name in ("max_element", "min_element", "move", "GET_DATA_SAFELY"):
        return first
    if isinstance(first, Shape):
        if name == "product":
            return size_of(first.owner, WHOLE if first.exact else ANY_AXIS)
        if name in _SHAPE_COPIES or name in _SHAPE_PARTS:
            return Shape(first.owner, first.exact and name in _SHAPE_COPIES)
    if name in _AXIS_PRODUCTS and isinstance(shape := arguments[-1] if arguments else None, Shape):
        return size_of(shape.owner, ANY_AXIS)
    return None


def unseen_function(name: str, arguments: list[Value]) -> Value:
    sizes = [value for value in arguments if isinstance(value, Size)]
    return any_of([sizes[0]]) if sizes and _BLOCK_COUNT.fullmatch(name) else None


def vendor_extents(arguments: list[Value]) -> Extents:
    """XDNN takes lengths and shapes, and refuses any that is zero."""
    shapes: list[Value] = [
        size_of(value.owner) for value in arguments if isinstance(value, Shape) and value.exact
    ]
    return any_of([*arguments, *shapes]).zero_with


class Binding:
    """A callee's summary in its caller's terms."""

    def __init__(self, callee: Function, summary: Summary, arguments: list[Value], state: State) -> None:
        self._summary = summary
        self._state = state
        self._values = {p.text: value for p, value in zip(callee.parameters, arguments, strict=False)}

    def extents(self, extents: Extents) -> Extents:
        return NOTHING.union(*map(self._extent, extents))

    def _extent(self, extent: Extent) -> Extents:
        value = self._values.get(extent.owner)
        if isinstance(value, Tensor):
            value = self._state.shape(value.name)
        if isinstance(value, Shape) and extent.axis != SCALAR:
            return frozenset({Extent(value.owner, extent.axis if value.exact else ANY_AXIS)})
        if isinstance(value, Size) and extent.axis == SCALAR:
            return value.zero_with
        return value.empty_with if isinstance(value, Buffer) else NOTHING

    def facts(self, facts: Extents) -> Extents:
        """A callee's test of an integer is a test of a shape if the caller passes one."""
        passed = [self._values.get(fact.owner) for fact in facts if fact.axis == SCALAR]
        shaped = any(isinstance(value, Size) and value.from_shape for value in passed)
        marks = {CONSIDERED, OPAQUE}
        return self.extents(facts) | (marks if shaped else marks & facts)

    def allocated(self) -> list[Value]:
        return [self._values.get(name) for name in self._summary.allocations]

    def result(self) -> Value:
        result = self._summary.result
        if isinstance(result, Test):
            return Test(self.facts(result.if_true), self.facts(result.if_false))
        if not isinstance(result, Size):
            return None
        from_shape = result.from_shape or blurred(*self._values.values()).from_shape
        return Size(self.extents(result.zero_with), from_shape)

    def hazards(self, call: Step) -> Iterator[Hazard]:
        for hazard in self._summary.hazards:
            if extents := self.extents(hazard.extents):
                facts = self._state.facts | self.facts(hazard.facts)
                if (extents := uncovered(extents, facts)) and OPAQUE not in facts:
                    yield Hazard(hazard.fault, extents, facts, (call, *hazard.path))


def worth_following(arguments: list[Value]) -> bool:
    return any(
        isinstance(value, Tensor | Shape) or (isinstance(value, Size) and value.zero_with)
        for value in arguments
    )


def is_ambiguous(overloads: list[Function]) -> bool:
    """Of overloads that take other types, the one that is meant may be the safe one."""
    rivals = [function for function in overloads if function.path == overloads[0].path]
    return len(rivals) > 1 and len({tuple(p.type and p.type.name for p in f.parameters) for f in rivals}) > 1
