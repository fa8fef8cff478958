"""An operator crashes or computes wrongly on a tensor of about 2^31 elements.

The tensor is zeros that end in a few planted values. Its pages are never written, so it costs almost no
memory. It grows by one large plane, by a large batch, and for two inputs by broadcasting a column against a
row. The results' corners must follow the law that three small sizes give. Pooling is compared with the
reference operators at its last windows. Each call runs in the narrowest dtype that the op takes, just over
and just under 2^31, and backward where memory allows. A case that a smaller run shows to need more than
`--max-memory`, or four times `--timeout`, is not run. A sweep with no `--api` keeps to the quick cases,
and counts the rest as not run.

Remedy: index in 64 bits, or dispatch on the index type. `opvet audit` finds the line.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from opvet.probe.model.arrays import Array, arrays_for, planted
from opvet.probe.model.call import MOST_LITERAL_VALUES, Call, Dimension, short_name
from opvet.probe.model.case import Case, Check, NotRun, Trial, require_repeatable
from opvet.probe.model.expectations import Equals, Expectation, HasShape
from opvet.probe.model.observation import Subject
from opvet.probe.model.operator import Operator, Variant
from opvet.probe.model.program import BACKWARD, FORWARD, Backward, Program, Shape
from opvet.probe.model.settings import NEEDS_MEMORY, NEEDS_NAMING, NEEDS_TIME, Settings
from opvet.probe.worker.laws import extrapolate, extrapolate_shapes, resized_shapes
from opvet.probe.worker.pools import PoolingApi, attributes_of, pool_of
from opvet.reference.pooling import pool_forward_at, pool_indices_at
from opvet.target import memory

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_NARROWEST_FIRST = ("uint8", "int8", "bool", "int16", "float32", "int32", "int64", "float64")
_PERIOD = 24
_SMALL_SIZES = (48, 72, 120)
_LIMIT = 2**31
# Elements, and the slack for fixed costs. The first only spares the second a cubic op.
_REHEARSALS = ((2**17, 20), (2**21, 1))
_OVERHEAD = 400 << 20  # Paddle itself
_REFUSES_ZEROS = "it refuses a tensor of mostly zeros"

Growth = Literal["batch", "plane", "broadcast"]


@dataclass(frozen=True)
class LargeTensor(Check):
    name = "large-tensor"
    rank = 100

    growth: Growth
    axes: Dimension | None = None  # those that grow; a pool, which the reference judges, has none
    over: bool = True  # a pool has a case on each side of 2^31
    repeats: bool = False  # its kernels get the same case under their own APIs

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        if (pool := pool_of(operator.api, operator.parameters)) and not pool.adaptive:
            for call, growth in _pool_calls(pool):
                yield from (Case(cls(growth, over=over), Program(call)) for over in (True, False))
            return
        by_kernels: dict[tuple[str, ...], list[Variant]] = {}
        for variant in filter(_can_grow, operator.variants):
            by_kernels.setdefault(_without_conversions(variant.kernels), []).append(variant)
        for kernels, variants in by_kernels.items():
            chosen = [(min(variants, key=_cost), False)]
            if trainable := [variant for variant in variants if variant.gradients and not operator.in_place]:
                chosen.append((min(trainable, key=_cost), True))
            has_own_kernel = kernels in ((), (short_name(operator.api),))
            for variant, trains in chosen:
                program = (
                    replace(variant.program, backward=Backward(varied=False))
                    if trains
                    else variant.program.direct
                )
                for growth, axes in _growths(variant.call):
                    borrows = variant.is_compound or (growth == "broadcast" and not has_own_kernel)
                    yield Case(cls(growth, axes, repeats=operator.is_wrapper or borrows), program)

    def examine(self, program: Program, lab: Lab) -> None:
        require_repeatable(program)
        if self.axes is None:
            self._against_reference(program, lab)
            return
        settings, broadcast = lab.settings, self.growth == "broadcast"
        if program.wrt and settings.max_memory < 4 * _LIMIT + _OVERHEAD:
            raise NotRun(NEEDS_MEMORY)
        if self.repeats and not settings.thorough:
            raise NotRun(NEEDS_NAMING)
        if broadcast:
            x, y = program.call.tensors
            program = replace(program, call=program.call.with_tensors([x.resized((3, 1)), y.resized((1, 3))]))
        law = _Law(program, self.axes, broadcast, lab)
        over, under = law.size_for(_LIMIT + 4096), law.size_for(_LIMIT) - _PERIOD
        # A sweep of the whole build has time for small results alone. It still tries a broadcast, briefly:
        # one whose count wraps skips its loop, and so comes back at once however slow the op is.
        roomy = settings.thorough or broadcast
        law.expectations(over)  # with no law, the rehearsals would be wasted
        _require_room(law.result_bytes(over), settings.max_memory, roomy)
        allowed = math.inf if broadcast else settings.timeout * (4 if roomy else 0.1)
        for count, slack in _REHEARSALS:
            needed, seconds = law.cost_at(over, rehearsed_at=law.size_for(count))
            if seconds > allowed * slack:
                raise NotRun(NEEDS_TIME if roomy else NEEDS_NAMING)
        _require_room(needed, settings.max_memory, roomy)
        for size in (over, under) if settings.thorough or seconds < settings.timeout / 50 else (over,):
            trial = Trial(law.grown(size), law.expectations(size), FORWARD + BACKWARD, _when(size == over))
            expected, hurried = "the corners that small sizes predict", broadcast and not settings.thorough
            lab.hold(replace(trial, expected=expected, hurried=hurried))

    def _against_reference(self, program: Program, lab: Lab) -> None:
        """A stride of nearly the whole side gives two windows an axis, so the result is small."""
        pool = pool_of(program.call.api)
        assert pool is not None
        lab.reference(program)
        if self.growth == "plane":
            batch, side = 1, math.floor(_LIMIT ** (1 / pool.rank)) + (12 if self.over else -12)
        else:
            batch, side = 128 + (1 if self.over else -1), round(2 ** (24 / pool.rank))
        call = replace(program.call, kwargs={**program.call.kwargs, "stride": side - 2})
        shape = (batch, 1, *[side] * pool.rank)
        memory.fill_fresh_memory(memory.UNTOUCHED)
        x, last, attributes = planted(arrays_for(call)[0], shape), (-1,) * len(shape), attributes_of(call)
        values = pool_forward_at(x, pool.kind, [last], **attributes)
        expect = [Equals("gives a wrong result", Subject("result"), values, at=(last,))]
        if call.kwargs.get("return_mask"):
            indices = pool_indices_at(x, [last], **attributes)
            expect.append(Equals("gives a wrong index", Subject("result", 1), indices, at=(last,)))
        grown = replace(program, call=call, shapes=(shape,))
        lab.hold(Trial(grown, expect, FORWARD, _when(self.over), "the reference's last window"))

    @classmethod
    def owns(cls, program: Program) -> bool:
        return program.static is None and bool(program.shapes)


class _Law:
    """How a program's results, or its gradients, follow one growing size."""

    def __init__(self, program: Program, axes: Dimension, broadcast: bool, lab: Lab) -> None:
        self._program, self._axes, self._broadcast, self._lab = program, axes, broadcast, lab
        self._runs = []
        for size in _SMALL_SIZES:
            self._runs.append(lab.attempt(self.grown(size), "on a tensor of mostly zeros"))
            if self._runs[-1].error:
                raise NotRun(_REFUSES_ZEROS)
        self._subjects = [
            s for s in self._runs[0].values if s.kind == ("gradient" if program.wrt else "result")
        ]
        values = [run.values.get(subject) for run in self._runs for subject in self._subjects]
        if not values or any(
            value is None or value.array is None or not value.array.size for value in values
        ):
            raise NotRun("its corners follow no law that would show a fault")

    def grown(self, size: int) -> Program:
        return replace(self._program, shapes=resized_shapes(self._program.call, self._axes, size))

    def count_at(self, size: int) -> int:
        return (
            size * size
            if self._broadcast
            else max(map(math.prod, resized_shapes(self._program.call, self._axes, size)))
        )

    def size_for(self, count: int) -> int:
        """The least multiple of the period that gives `count` elements."""
        low, high = 1, _LIMIT
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if self.count_at(middle * _PERIOD) >= count else (middle + 1, high)
        return low * _PERIOD

    def _shapes(self, size: int) -> list[Shape]:
        seen = [[run.values[subject].shape for subject in self._subjects] for run in self._runs]
        if (shapes := extrapolate_shapes(_SMALL_SIZES, seen, size)) is None:
            raise NotRun("its shapes follow no straight line")
        return shapes

    def expectations(self, size: int) -> list[Expectation]:
        pairs = list(zip(self._subjects, self._shapes(size)))
        corners = [self._corners(subject, shape, size) for subject, shape in pairs]
        if not any(corner.values.any() for corner in corners):
            raise NotRun("its corners follow no law that would show a fault")
        return [*(HasShape("gives the wrong shape", subject, shape) for subject, shape in pairs), *corners]

    def _corners(self, subject: Subject, shape: Shape, size: int) -> Equals:
        """The first and the last few elements along each long axis, where they follow a law."""
        arrays: list[Array] = [run.values[subject].array for run in self._runs]
        picks = [range(n) if n == small else (0, -3, -2, -1) for n, small in zip(shape, arrays[0].shape)]
        if math.prod(map(len, picks)) > MOST_LITERAL_VALUES:
            raise NotRun("its corners follow no law that would show a fault")
        predicted = {at: _predict([array[at] for array in arrays], size) for at in itertools.product(*picks)}
        known = {at: value for at, value in predicted.items() if value is not None}
        return Equals("gives a wrong result", subject, np.array(list(known.values())), at=tuple(known))

    def result_bytes(self, size: int) -> int:
        """Those that are views of an input take none."""
        values = self._runs[0].values
        inputs = [value.array for subject, value in values.items() if subject.kind == "input"]
        arrays: list[Array] = [values[subject].array for subject in self._subjects]
        return sum(
            math.prod(shape) * array.itemsize
            for shape, array in zip(self._shapes(size), arrays)
            if not any(np.may_share_memory(array, other) for other in inputs)
        )

    def cost_at(self, size: int, rehearsed_at: int) -> tuple[float, float]:
        """The bytes and the seconds that a smaller run predicts."""
        if (cost := self._lab.footprint(self.grown(rehearsed_at))) is None:
            raise NotRun(_REFUSES_ZEROS)
        factor = self.count_at(size) / self.count_at(rehearsed_at)
        return cost.resident_bytes * factor, cost.seconds * factor


def _predict(seen: list[Any], size: int) -> Any:
    """An integer may grow with the size, as an index does. A float must stay put: a long sum drifts."""
    if seen[0].dtype.kind in "iu" and seen[0].itemsize >= 4:
        return extrapolate(_SMALL_SIZES, [int(value) for value in seen], size)
    first, *others = (value.item() for value in seen)
    return (
        first
        if np.isfinite(first) and all(abs(other - first) <= 1e-6 * abs(first) for other in others)
        else None
    )


def _can_grow(variant: Variant) -> bool:
    inputs, call = variant.call.data_inputs, variant.call
    is_readable = all(output.dtype != "bfloat16" and output.is_tensor for output in variant.outputs)
    is_narrow = bool(inputs) and call.tensors[inputs[0]].dtype in _NARROWEST_FIRST
    return variant.computes and variant.kind != "scalar-tensor" and is_readable and is_narrow


def _without_conversions(kernels: tuple[str, ...]) -> tuple[str, ...]:
    """The same for the dtypes of one call."""
    return tuple(name for name in kernels if name not in ("cast", "full", "assign"))


def _cost(variant: Variant) -> tuple[int, int]:
    spec = variant.call.tensors[variant.call.data_inputs[0]]
    return _NARROWEST_FIRST.index(spec.dtype), -min(len(variant.call.dimensions), 2)


def _growths(call: Call) -> Iterator[tuple[Growth, Dimension]]:
    first = call.data_inputs[0]
    own = [d for d in call.dimensions if [i for i, _ in d].count(first) == 1]
    own.sort(key=lambda dimension: dict(dimension)[first])
    if own:
        yield "batch", own[0]
    if len(own) > 1:
        yield "plane", (*own[-2], *own[-1])
    if len(call.tensors) == 2 and call.tensors[0].shape == call.tensors[1].shape and not call.on_copy:
        yield "broadcast", ((0, 0), (1, 1))


def _pool_calls(pool: PoolingApi) -> Iterator[tuple[Call, Growth]]:
    for mask in (False, True) if pool.kind == "max" else (False,):
        options = {"norm_type": 2.0, "kernel_size": 2, **({"return_mask": True} if mask else {})}
        call = pool.call([1, 1] + [2] * pool.rank, "float32", options)
        positive = call.with_tensors([replace(call.tensors[0], low=0.1)])  # or the zeros around would win
        yield positive, "plane"
        yield positive, "batch"


def _when(over: bool) -> str:
    return f"{'past' if over else 'just under'} 2^31 elements"


def _require_room(needed: float, max_memory: int, roomy: bool) -> None:
    if needed + _OVERHEAD > max_memory:
        raise NotRun(NEEDS_MEMORY)
    if needed > _LIMIT / 3 and not roomy:
        raise NotRun(NEEDS_NAMING)
