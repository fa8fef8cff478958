"""An operator gives another result for a view than for a contiguous tensor of the same values.

Each input, shape and index tensors too, is passed as a transposed, a stepped and an offset view. So are the
incoming gradients. Views are combined with other dtypes and with frozen inputs. The call also runs with
`FLAGS_use_stride_kernel` off, where a clean refusal is allowed.

Remedy: make the tensor contiguous before reading its buffer, or honour its strides and offset.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from opvet.probe.model import conditions
from opvet.probe.model.case import Case, Check, Level, Trial, require_repeatable
from opvet.probe.model.expectations import same_gradients, same_results
from opvet.probe.model.observation import Observation
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import ANY_STAGE, FORWARD, LAYOUTS, Layout, Program
from opvet.probe.model.settings import Settings
from opvet.probe.worker.views import require_views, shared_cause

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab

_TAKES_NO_SUCH_VIEW = "contiguous|stride|be viewed"


@dataclass(frozen=True)
class Strided(Check):
    name = "strided"
    rank = 20

    part: Literal["inputs", "gradients", "flag"]
    layout: Layout = "offset"
    viewed: tuple[int, ...] = ()

    @classmethod
    def plan(cls, operator: Operator, settings: Settings) -> Iterator[Case]:
        for turn, variant in enumerate(operator.variants):
            call, program = variant.call, variant.program
            if variant.kind == "dtype" and call.tensors[0].dtype not in ("complex64", "int64", "bool"):
                continue
            together = variant.kind in ("option", "dtype")
            # An example takes every layout, input by input. Its many variants take turns.
            layouts = conditions.layouts_of(call)
            for layout in [layouts[turn % len(layouts)]] if together and layouts else LAYOUTS:
                inputs = tuple(conditions.viewable(call, layout))
                for viewed in [inputs] if together and inputs else [(i,) for i in inputs]:
                    yield Case(cls("inputs", layout, viewed), program)
                shapes = [variant.outputs[k].shape for k in variant.differentiable]
                if program.wrt and any(conditions.differs_as_view(layout, shape) for shape in shapes):
                    yield Case(cls("gradients", layout), program)
            if variant.kind != "dtype":
                yield Case(cls("flag"), program)
        for variant in operator.paired_variants(settings):
            for turn, frozen in enumerate(conditions.with_some_frozen(variant.program)):
                for viewed_program in conditions.with_views(frozen, turn):
                    inputs, layouts_used = zip(*viewed_program.views)
                    yield Case(cls("inputs", layouts_used[0], inputs), frozen)

    def examine(self, program: Program, lab: Lab) -> None:
        require_repeatable(program)
        plain = lab.reference(program.forward)
        if self.part == "inputs":
            self._with_viewed_inputs(program, plain, lab)
        elif self.part == "gradients":
            require_views(lab, plain.outputs[0].dtype, self.layout)
            expect = same_gradients("gives a wrong gradient", lab.reference(program))
            viewed = replace(program, backward=replace(program.backward, layout=self.layout))
            lab.hold(Trial(viewed, expect, when="when the incoming gradient is a view"))
        else:
            unstrided = replace(program, flags=(("FLAGS_use_stride_kernel", False),))
            results = same_results("gives a wrong result", plain.results)
            trial = Trial(unstrided.forward, results, ANY_STAGE, "with stride kernels off")
            if not lab.hold(trial).error and program.wrt:
                gradients = same_gradients("gives a wrong gradient", lab.reference(program))
                lab.hold(replace(trial, program=unstrided, expect=gradients))

    def _with_viewed_inputs(self, program: Program, plain: Observation, lab: Lab) -> None:
        call, viewed = program.call, conditions.viewed(program, self.layout, list(self.viewed))
        trial = Trial(viewed.direct, when="on a view", expected="the result for contiguous inputs")
        forward = replace(
            trial, limit=_TAKES_NO_SUCH_VIEW, cause=shared_cause(call, list(self.viewed), plain.outputs[0])
        )
        # Not every view can take another shape in place.
        is_reshaping = call.on_copy and plain.shapes[0] != call.tensors[0].shape
        severity: Level = "warning" if is_reshaping and lab.observe(forward).error else "error"
        lab.hold(
            replace(forward, expect=same_results("gives a wrong result", plain.results), severity=severity)
        )
        if program.wrt:
            gradients = same_gradients("gives a wrong gradient", lab.reference(program))
            lab.hold(replace(trial, program=viewed, expect=gradients, may_refuse=FORWARD))

    @classmethod
    def owns(cls, program: Program) -> bool:
        return bool(program.views or program.flags or program.backward.layout)
