"""The words of values.yaml. Each takes an argument and its operands, and gives the argument with values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

from opvet.probe.model.call import TensorSpec, map_leaves

Constraint = Callable[..., Any]
CONSTRAINTS: dict[str, Constraint] = {}
MOST_LISTED_VALUES = 2**16
_LARGEST = {"bool": 1, "int8": 2**7 - 1, "uint8": 2**8 - 1, "int16": 2**15 - 1, "int32": 2**31 - 1}


def _of_argument(function: Constraint) -> Constraint:
    CONSTRAINTS[function.__name__] = function
    return function


def _of_each_tensor(function: Callable[..., TensorSpec]) -> Constraint:
    @wraps(function)
    def constraint(argument: Any, *operands: Any) -> Any:
        return map_leaves(argument, lambda v: function(v, *operands) if isinstance(v, TensorSpec) else v)

    return _of_argument(constraint)


def _listed(spec: TensorSpec, values: Sequence[float]) -> TensorSpec:
    """`values`, repeated to fill the tensor."""
    if not spec.size or not values:
        return spec
    chosen = tuple(map(float if spec.floating else int, values[: min(spec.size, MOST_LISTED_VALUES)]))
    if not spec.floating and max(map(abs, chosen)) > _LARGEST.get(spec.dtype, 2**63 - 1):
        return spec
    return replace(spec, values=chosen, low=min(chosen), high=max(chosen), form="constant")


@_of_each_tensor
def between(spec: TensorSpec, low: float, high: float) -> TensorSpec:
    if not spec.floating:
        high = min(math.floor(high), _LARGEST.get(spec.dtype, 2**63 - 1))
        low = min(math.ceil(low), high)
    return replace(spec, low=low, high=high)


@_of_each_tensor
def equal(spec: TensorSpec, value: float) -> TensorSpec:
    return _listed(spec, [value])


@_of_each_tensor
def cycle(spec: TensorSpec, *values: float) -> TensorSpec:
    return _listed(spec, values)


@_of_each_tensor
def below(spec: TensorSpec, size: int) -> Any:
    """Indices into `size` things."""
    return between(spec, 0, max(int(size) - 1, 0))


@_of_each_tensor
def distinct(spec: TensorSpec, size: int) -> Any:
    """As `below`, and with no repeats where there is room, since the order of two writes is not defined."""
    return replace(below(spec, size), form="distinct")


@_of_each_tensor
def counting(spec: TensorSpec) -> TensorSpec:
    return _listed(spec, range(min(spec.size, MOST_LISTED_VALUES)))


@_of_each_tensor
def distinct_along(spec: TensorSpec, size: int, axis: int) -> Any:
    inner = math.prod(spec.shape[axis:][1:])
    length = (spec.shape or (1,))[axis]
    if length == 1 or length * inner > MOST_LISTED_VALUES:
        return below(spec, size)
    return _listed(spec, [(size - 1 - step) % size for step in range(length) for _ in range(inner)])


@_of_each_tensor
def unpool_indices(spec: TensorSpec) -> Any:
    """Distinct offsets into a plane of the output, which is no smaller than one of the input."""
    return _listed(spec, range(min(math.prod(spec.shape[2:]), MOST_LISTED_VALUES)))


@_of_each_tensor
def coordinates(spec: TensorSpec, target: Any) -> Any:
    """Rows of indices into the leading axes of a tensor or a shape."""
    shape = target.shape if isinstance(target, TensorSpec) else target
    return below(spec, min(size if isinstance(size, int) else 1 for size in shape[: spec.shape[-1]]))


@_of_argument
def subscript(index: Any, target: TensorSpec, value: Any) -> Any:
    """What stands in `target[index]`. A mask picks as many rows as `value` has."""
    parts = list(index) if isinstance(index, (tuple, list)) else [index]
    widths = [_axes_indexed(part) for part in parts]
    axis = 0
    for number, part in enumerate(parts):
        if isinstance(part, TensorSpec) and part.dtype != "bool":
            parts[number] = distinct(part, target.shape[axis])
        elif isinstance(part, TensorSpec):
            parts[number] = _mask(part, parts, value, len(target.shape) - sum(widths))
        axis += len(target.shape) - sum(widths) if part is Ellipsis else widths[number]
    return type(index)(parts) if isinstance(index, (tuple, list)) else parts[0]


def _axes_indexed(part: Any) -> int:
    if isinstance(part, TensorSpec) and part.dtype == "bool":
        return len(part.shape)
    return 0 if part is None or part is Ellipsis or isinstance(part, bool) else 1


def _mask(mask: TensorSpec, parts: list[Any], value: Any, axes_left: int) -> TensorSpec:
    tensors = [part for part in parts if isinstance(part, TensorSpec)]
    counts = [part.shape[-1] for part in tensors if part.dtype != "bool" and part.shape]
    if isinstance(value, TensorSpec) and len(value.shape) > axes_left and len(tensors) == len(parts):
        counts.append(value.shape[-1 - axes_left])
    wanted = max(counts, default=1)
    if (wanted == 1 and len(tensors) == 1) or mask.size > MOST_LISTED_VALUES:
        return mask
    return _listed(mask, [position < wanted for position in range(mask.size)])


@_of_each_tensor
def class_labels(spec: TensorSpec, classes: int, soft: Any) -> Any:
    """Class numbers, or for soft labels a distribution over the classes."""
    if spec.floating and (soft or spec.shape[-1:] == (classes,)):
        return replace(spec, low=0.1, high=1, form="probabilities")
    return below(spec, classes) if not spec.floating else _listed(spec, range(min(classes, 8)))


@_of_each_tensor
def tokens(spec: TensorSpec, classes: int, blank: int) -> Any:
    """Class numbers on the wider side of the blank."""
    return between(spec, blank + 1, classes - 1) if 2 * blank < classes - 1 else between(spec, 0, blank - 1)


@_of_each_tensor
def segments(spec: TensorSpec) -> Any:
    return replace(below(spec, (spec.size + 1) // 2), form="sorted")


@_of_each_tensor
def shares(spec: TensorSpec, total: int) -> TensorSpec:
    """Counts that add up to `total`."""
    each, extra = divmod(total, spec.size)
    return _listed(
        spec, [each + (position < extra) for position in range(min(spec.size, MOST_LISTED_VALUES))]
    )


@_of_each_tensor
def offsets(spec: TensorSpec, total: int) -> TensorSpec:
    """Rows that rise from 0 to `total`, as in a compressed sparse matrix."""
    length = min(spec.shape[-1], MOST_LISTED_VALUES)
    return _listed(spec, [position * total // (spec.shape[-1] - 1) for position in range(length)])


def _spread(argument: Any, values: Callable[[int], Sequence[int]]) -> Any:
    """Fill one vector, or the scalar tensors in a list, from `values(length)`."""
    if isinstance(argument, TensorSpec):
        return _listed(argument, values(argument.size)) if argument.size <= 64 else argument
    pairs = zip(argument, values(len(argument)), strict=True)
    return type(argument)(equal(item, value) for item, value in pairs)


@_of_argument
def axes(argument: Any) -> Any:
    """The lowest axes that a list does not already name."""
    items = argument if isinstance(argument, (list, tuple)) else []
    named = {item for item in items if isinstance(item, int)}
    free = (axis for axis in range(len(items) + 64) if axis not in named)
    return _spread(argument, lambda n: [0 if items and items[i] in named else next(free) for i in range(n)])


@_of_argument
def new_shape(argument: Any, target: TensorSpec) -> Any:
    """Sizes that hold as many elements as `target`."""
    items = argument if isinstance(argument, (list, tuple)) else []
    known = [size or target.shape[axis] for axis, size in enumerate(items) if isinstance(size, int)]
    first = next((axis for axis, item in enumerate(items) if isinstance(item, TensorSpec)), 0)
    rest = 1 if -1 in known else target.size // math.prod(known)
    return _spread(argument, lambda n: [rest if axis == first else 1 for axis in range(n)])


@_of_argument
def wider_shape(argument: Any, target: TensorSpec) -> Any:
    """A shape that `target` broadcasts to."""
    return _spread(argument, lambda n: [2 if size == 1 else size for size in ((1,) * n + target.shape)[-n:]])


@_of_argument
def sections(argument: Any, total: int) -> Any:
    """Lengths that add up to `total`."""
    if isinstance(argument, TensorSpec):
        return shares(argument, total)
    known = [item for item in argument if isinstance(item, int)]
    first = next(number for number, item in enumerate(argument) if isinstance(item, TensorSpec))
    rest = 1 if -1 in known else total - sum(known) - (len(argument) - len(known) - 1)
    return _spread(argument, lambda n: [rest if number == first else 1 for number in range(n)])


@_of_each_tensor
def split_axis(spec: TensorSpec, target: TensorSpec, parts: Any) -> Any:
    """The first axis that a number of equal parts, or a list of lengths, fits."""

    def fits(size: int) -> bool:
        if isinstance(parts, int):
            return size % parts == 0
        lengths = [part for part in parts if isinstance(part, int) and part >= 0]
        return size == sum(lengths) if len(lengths) == len(parts) else size > sum(lengths)

    return equal(spec, [fits(size) for size in target.shape].index(True))


@_of_each_tensor
def under(spec: TensorSpec, limit: Any) -> Any:
    """A lower bound for an upper one that may be a number."""
    top = min(limit, 0) if isinstance(limit, (int, float)) else 0
    return between(spec, top - 0.8, top - 0.2) if spec.floating else equal(spec, top)


@_of_each_tensor
def over(spec: TensorSpec, limit: Any) -> Any:
    """An upper bound for a lower one that may be a number."""
    bottom = max(limit, 0) if isinstance(limit, (int, float)) else 0
    return between(spec, bottom + 0.2, bottom + 0.8) if spec.floating else equal(spec, bottom + 3)


@_of_argument
def grid_shape(argument: Any, batch: int) -> Any:
    return _spread(argument, lambda n: [batch, *[3] * (n - 1)])


@_of_each_tensor
def boxes(spec: TensorSpec) -> TensorSpec:
    """Overlapping (x1, y1, x2, y2) boxes near the origin."""
    rows = [(0.3 + n % 3, 0.2 + n % 2, 3.4 + n % 3 + n / 8, 3.1 + n % 2 + n / 16) for n in range(7)]
    return _listed(spec, [side for row in rows for side in row])


@_of_each_tensor
def one_less(spec: TensorSpec, steps: int) -> Any:
    return equal(spec, steps - 1)


@_of_each_tensor
def form(spec: TensorSpec, name: str) -> TensorSpec:
    """A precondition that the worker establishes, such as "sorted"."""
    return replace(spec, form=name)


@_of_argument
def below_last(argument: Any, cutoffs: Sequence[int]) -> Any:
    return below(argument, cutoffs[-1])


@_of_argument
def below_length(argument: Any, items: Sequence[Any]) -> Any:
    return below(argument, len(items))
