"""Whether a fault is one that apis.yaml waives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opvet.probe.model.arrays import arrays_for
from opvet.probe.model.case import Case
from opvet.probe.model.expectations import Expectation
from opvet.probe.model.observation import Observation
from opvet.probe.model.operator import Waiver
from opvet.probe.model.program import Program


def why_waived(
    waivers: Sequence[Waiver], case: Case | None, broken: Expectation, program: Program, seen: Observation
) -> str:
    subject = broken.subject
    input_name = "" if subject.kind == "result" else program.call.tensors[subject.index].name
    for waiver in waivers:
        if case and case.check.rule in waiver.checks and broken.fault.startswith(waiver.faults):
            facts = _facts(program, seen)
            applies = all(facts.get(name) in values for name, values in waiver.when.items())
            if applies and (not waiver.inputs or input_name in waiver.inputs):
                return waiver.reason
    return ""


def _facts(program: Program, seen: Observation) -> dict[str, Any]:
    call = program.call
    indices = [spec.values or () for spec in call.tensors if not spec.floating]
    return {
        **call.kwargs,
        "repeated_indices": any(len(set(values)) < len(values) for values in indices),
        "zeros": not all(array.all() for array in arrays_for(call)),
        "non_finite": not all(np.isfinite(array).all() for array in arrays_for(call)),
        "dynamic": bool(program.static and program.static.unknown),
        "viewed": bool(program.views) or any(spec.strides for spec in call.tensors),
        "grows": bool(seen.outputs and call.tensors) and seen.outputs[0].size > call.tensors[0].size,
    }
