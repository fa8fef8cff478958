"""Shape inference goes wrong once a size or an element count passes 2^31 or 2^32.

Each free dimension of a call takes three small sizes in a static program, which gives a law for the output
shapes. The law must hold with the element count just over 2^31, and with the dimension just under and over
2^31 and 2^32. Nothing is allocated. A clean refusal of the size is no defect.

Remedy: keep dimensions in int64_t throughout the InferMeta function.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import paddle

from opvet.probe.worker.arrays import arrays_for
from opvet.probe.worker.binding import bind
from opvet.probe.worker.case import Call, Case, Dimension, Operator
from opvet.probe.worker.footprint import address_space_capped
from opvet.probe.worker.kit import Array, Defect, Function, outputs_of
from opvet.probe.worker.laws import extrapolate_shapes, resized_shapes
from opvet.probe.worker.static import dtype_of
from opvet.probe.worker.trial import NotApplicable, NotRun, Trial
from opvet.probe.worker.variations import for_static_graph
from opvet.target.compat import pir_program

_PERIOD = 120  # shapes repeat their pattern with every stride and split up to 6, and with 8


def plan(operator: Operator, settings: dict[str, Any]) -> Iterator[tuple[Call, dict[str, Any]]]:
    if operator.is_wrapper and (operator.in_place or not settings["thorough"]):
        return  # a static program holds the ops of the API that it wraps
    seen: set[str] = set()
    for variant in operator.variants:
        shapes = repr([variant.kernels, [spec.shape for spec in (*variant.call.tensors, *variant.outputs)]])
        if (
            variant.computes
            and variant.kind != "dtype"
            and shapes not in seen
            and not (variant.is_compound and seen)
        ):
            seen.add(shapes)
            for dimension in variant.call.dimensions:
                if any(variant.call.tensors[i].name != "weight" or axis < 2 for i, axis in dimension):
                    yield variant.call, {"dimension": dimension}  # no filter is 2^31 wide


def trials(case: Case) -> Iterator[Trial]:
    # Some APIs fill a constant of the input's shape. Capped, they fail at once and not after gigabytes.
    with address_space_capped():
        yield from _trials(case)


def _trials(case: Case) -> Iterator[Trial]:
    call, dimension = for_static_graph(case.call), case.params["dimension"]
    if dimension not in call.dimensions:
        raise NotApplicable
    step = math.lcm(_PERIOD, call.size_of(dimension))
    function, inputs = bind(call), arrays_for(call)
    small = [step, 2 * step, 5 * step]
    try:
        seen = [inferred_shapes(function, inputs, resized_shapes(call, dimension, size)) for size in small]
    except Exception as error:
        raise NotRun("it cannot be built as a static program") from error
    for size in _large_sizes(call, dimension, step):
        expected = extrapolate_shapes(small, seen, size)
        if expected is None:
            raise NotRun("its shapes are not known statically, or follow no straight line")
        shapes = resized_shapes(call, dimension, size)
        if max(map(math.prod, [*shapes, *expected])) < 2**60:
            how = f"inferred for shapes {shapes}"
            arguments, cause = {"shapes": shapes, "expected": expected}, _shared_cause(shapes, expected)
            yield Trial(infers_shapes, call, arguments, "past 2^31", how, cause=cause, huge=True)


def _shared_cause(shapes: list[list[int]], expected: list[list[int]]) -> str:
    """One helper infers the shape of nearly every op that broadcasts."""
    columns = list(itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1))[::-1]
    compatible = all(len(set(column) - {1}) <= 1 for column in columns)
    unequal = any(shape != shapes[0] for shape in shapes) and all(shapes)
    return "broadcast" if compatible and unequal and expected == [[max(c) for c in columns]] else ""


def _large_sizes(call: Call, dimension: Dimension, step: int) -> list[int]:
    others = max(call.tensors[i].size // call.tensors[i].shape[axis] for i, axis in dimension) or 1
    sizes = {(limit // step + over) * step for limit in (2**31, 2**32) for over in (0, 1)}
    return sorted(sizes | {(2**31 // others // step + 1) * step})


def inferred_shapes(call: Function, inputs: list[Array], shapes: list[list[int]]) -> list[list[int]]:
    with pir_program():
        values = [paddle.static.data(f"x{i}", shapes[i], dtype_of(array)) for i, array in enumerate(inputs)]
        return [list(output.shape) for output in outputs_of(call(*values))]


def infers_shapes(
    call: Function, inputs: list[Array], shapes: list[list[int]], expected: list[list[int]]
) -> Exception | None:
    try:
        got = inferred_shapes(call, inputs, shapes)
    except Exception as refusal:
        return refusal
    unknown_allowed = [[b if a == -1 else a for a, b in zip(*pair)] for pair in zip(got, expected)]
    if unknown_allowed != expected:
        raise Defect("infers a wrong shape", f"shapes {got}", f"shapes {expected}")
    return None
