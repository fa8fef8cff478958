"""A custom op's call at the sizes where a kernel changes course: around vector and block widths."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from opvet.probe.model.call import INTEGER_DTYPES, Call, Dimension, TensorSpec

if TYPE_CHECKING:
    from opvet.probe.worker.observer import Observer

_WIDTHS = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 4096)
_STEPS = (1, 2, 4, 8, 16, 32, 64, 128)  # an op may take only multiples of one of these
_LARGEST = 100_000  # elements in a call
_MOST_PARTS = 4  # such as q, k and v, side by side along one axis

Resizer = Callable[[int], Call]


def width_calls(given: Call, small: Call, observer: Observer) -> Iterator[Call]:
    """One size changes at a time. The others stay as in `small`, which is `given` cut down."""
    small = small.with_tensors(list(map(_drawn, small.tensors)))
    for size, resize in _resizers(given, small, observer):
        step = next((step for step in _STEPS if not observer.refuses(resize(size + step))), None)
        if step is None:
            continue
        sizes = {width + offset for width in _WIDTHS if width >= step for offset in (-step, 0, step)}
        calls = (_with_indices_below(resize(new), new, size) for new in sorted(sizes) if new)
        yield from (call for call in calls if call.size <= _LARGEST)


def _with_indices_below(call: Call, new: int, old: int) -> Call:
    """Integers that all fitted the old size may index that axis. Larger ones, such as positions, cannot."""
    tensors = list(call.tensors)
    for i, spec in enumerate(tensors):
        if spec.dtype in INTEGER_DTYPES and new <= spec.largest < old:
            values = spec.values and tuple(min(value, new - 1) for value in spec.values)
            tensors[i] = replace(spec, values=values, low=min(spec.low, new - 1), high=new - 1)
    return call.with_tensors(tensors)


def _described_axes(call: Call) -> set[tuple[int, int]]:
    """Those that listed offsets or lengths add up to, and the lists' own. They cannot change alone."""
    axes: set[tuple[int, int]] = set()
    for i, spec in enumerate(call.tensors):
        if spec.dtype in INTEGER_DTYPES and spec.values and len(spec.shape) == 1 < spec.size:
            is_offsets = spec.values[0] == 0 and list(spec.values) == sorted(spec.values)
            total = spec.values[-1] if is_offsets else sum(spec.values)
            if described := [axis for axis in _axes_of_size(call, int(total)) if axis[0] != i]:
                axes.update([*described, (i, 0)])
    return axes


def _drawn(spec: TensorSpec) -> TensorSpec:
    """Listed values would repeat along the axis, and hide a wrong index."""
    if not spec.floating or spec.form not in ("", "exact") or spec.low == spec.high:
        return spec
    return replace(spec, values=None, form="drawn")


def _resizers(given: Call, small: Call, observer: Observer) -> Iterator[tuple[int, Resizer]]:
    """Each with a size at which it runs."""
    if [len(spec.shape) for spec in given.tensors] != [len(spec.shape) for spec in small.tensors]:
        return
    measured = {axis for dimension in small.dimensions for axis in dimension}
    described = _described_axes(given)
    for size in sorted({size for spec in given.tensors for size in spec.shape if size}):
        equal = _axes_of_size(given, size)
        if not described.isdisjoint(equal):
            continue
        # An op that does not check its shapes lets one axis grow alone, and dies of another.
        apart = [each for each in small.dimensions if set(each) < set(equal) <= measured]
        yield from ((small.size_of(each), partial(_resized, small, each)) for each in apart)
        current = small.size_of(equal)
        if not observer.refuses(small.resized(equal, 2 * current)):
            yield current, partial(_resized, small, equal)
        elif size > 1 and not observer.refuses(_with_linked_sizes(small, current, 2 * current)):
            yield current, partial(_with_linked_sizes, small, current)


def _axes_of_size(call: Call, size: int) -> Dimension:
    return tuple(
        (i, axis) for i, spec in enumerate(call.tensors) for axis, own in enumerate(spec.shape) if own == size
    )


def _resized(call: Call, axes: Dimension, size: int) -> Call:
    """Shrinking may go on along these axes, and along any that are apart from them."""
    others = [dimension for dimension in call.dimensions if set(dimension).isdisjoint(axes)]
    return replace(call.resized(axes, size), dimensions=(axes, *others))


def _with_linked_sizes(call: Call, old: int, new: int) -> Call:
    """Its small multiples follow the size, and so do the attributes that repeat it."""
    linked = call
    for parts in range(1, _MOST_PARTS + 1):
        linked = linked.resized(_axes_of_size(call, parts * old), parts * new)
    kwargs = {name: new if type(v) is int and v == old else v for name, v in linked.kwargs.items()}
    return replace(linked, kwargs=kwargs, dimensions=())
