"""What Paddle's own functions, and the standard ones, do to tensors and sizes."""

import re

from opvet.audit import idioms
from opvet.audit.empty.state import State
from opvet.audit.empty.values import (
    ANY_AXIS,
    INTEGER,
    NOTHING,
    RANK,
    VIEW,
    WHOLE,
    Buffer,
    Dims,
    Extent,
    Extents,
    Size,
    Tensor,
    Value,
    any_of,
    blurred,
    size_of,
)

_SAME_TENSOR = idioms.SAME_OBJECT | idioms.ONE_ITEM
_SPARSE_PARTS = frozenset({"values", "indices", "non_zero_elements", "non_zero_indices"})
SHAPE_COPIES = frozenset({"vectorize", "make_ddim", "IntArray", "DDim"})
_SHAPE_PARTS = frozenset({"slice_ddim", "flatten_to_2d", "flatten_to_1d", "flatten_to_3d"})
_AXIS_PRODUCTS = frozenset({"SizeToAxis", "SizeFromAxis", "SizeOutAxis"})
# For helpers whose bodies are not at hand, or are generic: the number of blocks that cover a size.
_BLOCK_COUNT = re.compile(r"(?i)GetGpuLaunchConfig1D|(get_?|num_?)+blocks|div_?up|ceil_?div")
ALLOCATES_OUTPUTS = re.compile(r"Kernel$|^(?:Tensor)?Copy$|^Full$")
ZERO_FILL = re.compile(r"(?i)fill|zero|constant|memset|^full")
MATRIX_PRODUCT = re.compile(r"MatMul|(?:Batched)?GEM[MV]")  # methods of Paddle's BLAS wrapper
_STRIDED_COPY = re.compile(r"Strided\w*Copy|CopyStrided|StridedTensorContiguous")
TENSOR_COPIES = frozenset({"Copy", "TensorCopy", "TensorCopySync"})
_MEMORY_COPY = re.compile(r"memcpy|memmove|Copy|(?:cuda|hip|Gpu)Memcpy\w*")


def elements(tensor: Tensor, state: State) -> Buffer:
    return Buffer(tensor.name, frozenset({Extent(state.shape(tensor.name).owner)}))


def is_strided_copy(name: str) -> bool:
    return "Strided" in name and bool(_STRIDED_COPY.search(name))


def copied(name: str, arguments: list[Value], state: State) -> Extents:
    """What leaves a copy's source with no data. NOTHING if the call is no copy into a part of a tensor."""
    tensors = [value for value in arguments if isinstance(value, Tensor)]
    into_view = name in TENSOR_COPIES and len(tensors) == 2 and tensors[1].name.startswith(VIEW)
    if tensors and (into_view or is_strided_copy(name)):
        return elements(tensors[0], state).empty_with
    buffers = [value for value in arguments if isinstance(value, Buffer) and value.tensor]
    return buffers[1].empty_with if len(buffers) == 2 and _MEMORY_COPY.fullmatch(name) else NOTHING


def copied_into_part(name: str, arguments: list[Value]) -> str:
    """The tensor into which a memory copy writes at an offset, if any."""
    buffers = [value for value in arguments if isinstance(value, Buffer) and value.tensor]
    has_moved = bool(buffers) and not buffers[0].empty_with
    return buffers[0].tensor if has_moved and _MEMORY_COPY.fullmatch(name) else ""


def axis_size(shape: Dims, axis: Value) -> Size:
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
    if method in idioms.DATA_POINTERS:
        return elements(tensor, state)
    if method == "Slice":
        return Tensor(f"{VIEW}{tensor.name}")
    return tensor if method in _SAME_TENSOR or method in _SPARSE_PARTS else None


def shape_method(shape: Dims, method: str, arguments: list[Value]) -> Value:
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
    if name in idioms.MINIMA or name == "dim3":
        return any_of(arguments) if any(isinstance(value, Size) for value in arguments) else None
    if name in idioms.MAXIMA:
        return blurred(*arguments) if any(isinstance(value, Size) for value in arguments) else None
    if name in idioms.SAME_VALUE or name in ("max_element", "min_element"):
        return first
    if isinstance(first, Dims):
        if name == "product":
            return size_of(first.owner, WHOLE if first.exact else ANY_AXIS)
        if name in SHAPE_COPIES or name in _SHAPE_PARTS:
            return Dims(first.owner, first.exact and name in SHAPE_COPIES)
    if name in _AXIS_PRODUCTS and isinstance(shape := arguments[-1] if arguments else None, Dims):
        return size_of(shape.owner, ANY_AXIS)
    return None


def block_count(name: str, arguments: list[Value]) -> Value:
    sizes = [value for value in arguments if isinstance(value, Size)]
    return any_of([sizes[0]]) if sizes and _BLOCK_COUNT.fullmatch(name) else None


def vendor_extents(arguments: list[Value]) -> Extents:
    """XDNN takes lengths and shapes, and refuses any that is zero."""
    shapes: list[Value] = [
        size_of(value.owner) for value in arguments if isinstance(value, Dims) and value.exact
    ]
    return any_of([*arguments, *shapes]).zero_with
