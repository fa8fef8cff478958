"""Read the failures in a run of format 1, so that they can be shown, merged and asked of another build."""

import json
import re
from dataclasses import replace
from typing import Any

from opvet.probe.model.call import Call
from opvet.probe.model.case import Case, Check, Trial
from opvet.probe.model.codec import decode
from opvet.probe.model.failure import Failure
from opvet.probe.model.program import Backward, Program
from opvet.probe.worker.checks.amp import MixedPrecision
from opvet.probe.worker.checks.composite import Composite
from opvet.probe.worker.checks.empty import Empty
from opvet.probe.worker.checks.grad_dtype import GradDtype
from opvet.probe.worker.checks.gradient import Gradient
from opvet.probe.worker.checks.inplace import InPlace
from opvet.probe.worker.checks.large_shape import LargeShape
from opvet.probe.worker.checks.large_tensor import LargeTensor
from opvet.probe.worker.checks.reference import Reference
from opvet.probe.worker.checks.replay import Replay
from opvet.probe.worker.checks.strided import Strided
from opvet.probe.worker.checks.unused_output import UnusedOutput


def is_format_1(text: str) -> bool:
    return text.startswith('{"case":')


def failure_of_format_1(text: str) -> Failure:
    old = json.loads(text, object_hook=_decode)
    trial, kernels = old["trial"], tuple(old["kernels"])
    severity = trial["raising_severity" if old["kind"] == "raises" else "severity"]
    if trial.get("warns_of") and re.search(trial["warns_of"], old["happened"]):
        severity = "warning"
    return Failure(
        _case(old["case"]["check"], old["case"]["call"], old["case"]["params"]),
        Trial(Program(trial["call"]), when=trial["when"], severity=severity, cause=trial["cause"]),
        old["kind"],
        "backward" if old["fault"].endswith("in backward") else "forward",
        old["fault"],
        old["happened"],
        old["expected"],
        launched=(old["sole_kernel"],) if old["sole_kernel"] else kernels,
        frame=old["frame"],
        guilty=kernels,
        steps=trial["how"],
    )


def _decode(fields: dict[str, Any]) -> Any:
    if fields.get("$") == "Case":
        return fields
    if fields.get("$") == "TensorSpec":
        values = fields["values"]
        fields.update(shape=tuple(fields["shape"]), values=None if values is None else tuple(values))
    return decode(fields)


def _case(check: str, call: Call, asked: dict[str, Any]) -> Case:
    program = Program(call, tuple(asked.get("wrt", ())))
    floating = call.trainable_inputs
    if check == "large-tensor" and asked["side"] == "backward":
        program = replace(program, wrt=floating, backward=Backward(varied=False))
    if check == "reference" and "rule" not in asked:
        program = replace(program, wrt=() if call.tensors[0].dtype in ("float16", "bfloat16") else floating)
    return Case(_question(check, program, asked), program)


def _question(check: str, program: Program, asked: dict[str, Any]) -> Check:
    match check:
        case "empty":
            return Empty(asked["axes"], asked["numpy"], asked["shape_law"], asked.get("if_empty", False))
        case "strided":
            return Strided(asked["part"], asked.get("layout", "offset"), tuple(asked.get("viewed", ())))
        case "unused-output":
            return UnusedOutput(asked["used"])
        case "grad-dtype":
            return GradDtype()
        case "gradient":
            return Gradient(asked["zeros"])
        case "composite":
            return Composite(asked["ask"], program)
        case "inplace":
            return InPlace(asked["ask"], asked.get("twin", ""), asked.get("layout", "offset"))
        case "amp":
            return MixedPrecision(asked["level"], asked["dtype"], asked.get("low"))
        case "large-shape":
            return LargeShape(asked["dimension"])
        case "large-tensor":
            axes = (tuple(asked["axes"]) or ((0, 0), (1, 1))) if "axes" in asked else None
            return LargeTensor(asked["growth"], axes, over=asked["side"] != "under")
        case "reference":
            return Reference(asked.get("rule", ""), asked.get("slice"))
        case "replay":
            return Replay()
    raise ValueError(f"there is no check {check}")
