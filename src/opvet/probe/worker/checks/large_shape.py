"""Shape inference goes wrong once a size or an element count passes 2^31 or 2^32.

Each free dimension of a call takes three small sizes in a static program, which gives a law for the output
shapes. The law must hold with the element count just over 2^31, and with the dimension just over 2^31 and
2^32. Nothing is allocated. A clean refusal is no defect, and then the size just under the limit is tried.

Remedy: keep dimensions in int64_t throughout the InferMeta function.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from opvet.probe.model.call import Dimension
from opvet.probe.model.case import Case, Check, NotRun, Trial
from opvet.probe.model.expectations import HasShape
from opvet.probe.model.observation import Subject
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import FORWARD, Program, Shape, Static
from opvet.probe.model.settings import Settings
from opvet.probe.worker.laws import extrapolate_shapes, resized_shapes

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_PERIOD = 120  # shapes repeat their pattern with every stride and split up to 6, and with 8


@dataclass(frozen=True)
class LargeShape(Check):
    name = "large-shape"
    rank = 90
    builds_graphs = True

    dimension: Dimension

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        if operator.is_wrapper and (operator.in_place or not settings.thorough):
            return  # a static program holds the ops of the API that it wraps
        seen: set[str] = set()
        for variant in operator.variants:
            call = variant.call
            shapes = repr(
                [variant.kernels, [spec.shape for spec in call.tensors], [o.shape for o in variant.outputs]]
            )
            repeats = (
                variant.kind in ("dtype", "scalar-tensor") or shapes in seen or (variant.is_compound and seen)
            )
            if variant.computes and not repeats:
                seen.add(shapes)
                for dimension in call.dimensions:
                    if any(call.tensors[i].name != "weight" or axis < 2 for i, axis in dimension):
                        yield Case(cls(dimension), Program(call))  # no filter is 2^31 wide

    def examine(self, program: Program, lab: Lab) -> None:
        call = program.call
        lab.reference(program)

        def declared(size: int) -> Program:
            return replace(
                program, static=Static(runs=False), shapes=resized_shapes(call, self.dimension, size)
            )

        step = math.lcm(_PERIOD, call.size_of(self.dimension))
        small, seen = [step, 2 * step, 5 * step], []
        for size in small:
            built = lab.attempt(declared(size))
            if built.error:
                raise NotRun("it cannot be built as a static program")
            seen.append(built.shapes)

        def is_refused(size: int) -> bool:
            large, wanted = declared(size), extrapolate_shapes(small, seen, size)
            if wanted is None:
                raise NotRun("its shapes are not known statically, or follow no straight line")
            if max(map(math.prod, [*large.shapes, *wanted])) >= 2**60:
                return True
            expect = [
                HasShape("infers a wrong shape", Subject("result", k), shape, may_be_unknown=True)
                for k, shape in enumerate(wanted)
            ]
            trial = Trial(large, expect, FORWARD, "past 2^31", cause=_shared_cause(large.shapes, wanted))
            return lab.hold(trial).error is not None

        others = max(call.tensors[i].size // call.tensors[i].shape[axis] for i, axis in self.dimension) or 1
        for limit in dict.fromkeys((2**31 // others, 2**31, 2**32)):
            # What is right just over a limit is right under it. But a refusal can start too late.
            under = limit // step * step
            if is_refused(under + step) and under:
                is_refused(under)

    @classmethod
    def owns(cls, program: Program) -> bool:
        return program.static is not None and bool(program.shapes)


def _shared_cause(shapes: Sequence[Shape], wanted: list[Shape]) -> str:
    """One helper infers the shape of nearly every op that broadcasts."""
    columns = list(itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1))[::-1]
    compatible = all(len(set(column) - {1}) <= 1 for column in columns)
    unequal = any(shape != shapes[0] for shape in shapes) and all(shapes)
    return "broadcast" if compatible and unequal and wanted == [tuple(map(max, columns))] else ""
