"""What a script's recording adds to a call line. It stands in a comment, which other readers pass over.

paddle.exp(Tensor([2],"float32"), )  # opvet 1 {"tensors": [{"range": [0, 1], "gradient": true}], ...}
"""

import json
import math
import re
from dataclasses import asdict, replace
from typing import Any

from opvet.errors import OpvetError
from opvet.probe.calls.writer import format_call
from opvet.probe.model.arrays import range_around
from opvet.probe.model.call import MOST_LITERAL_VALUES, Call, TensorSpec
from opvet.probe.model.program import Amp
from opvet.probe.model.recording import CallUsage, ScriptLine

FORMAT_VERSION = 1
_MARK = re.compile(r"#\s*opvet (\d{1,9}) (\{.*)")
_AMP_LEVELS, _AMP_DTYPES = ("O1", "O2", "OD"), ("float16", "bfloat16")


def format_recorded(call: Call, usage: CallUsage) -> str:
    facts = {
        "tensors": list(map(_facts_of, call.tensors)),
        "unused": list(usage.unused),
        "amp": usage.amp and [usage.amp.level, usage.amp.dtype],
        "to_static": usage.to_static,
        "origins": [{name: value for name, value in asdict(at).items() if value} for at in usage.origins],
    }
    given = {name: value for name, value in facts.items() if value}
    return f"{format_call(call)}  # opvet {FORMAT_VERSION} {json.dumps(given, separators=(',', ':'))}"


def _facts_of(spec: TensorSpec) -> dict[str, Any]:
    facts = {"range": [spec.low, spec.high], "values": spec.values, "gradient": spec.wants_gradient}
    return {name: value for name, value in facts.items() if value}


def as_recorded(call: Call, comment: str) -> tuple[Call, CallUsage | None]:
    """`call` has valid values. Where the comment is a recording's, those that were seen replace them."""
    if not (mark := _MARK.fullmatch(comment)):
        return call, None
    if int(mark[1]) > FORMAT_VERSION:
        raise OpvetError(f"it has recording format {mark[1]}, from a newer opvet; upgrade opvet to read it")
    try:
        facts = json.loads(mark[2])
        tensors = [_as_seen(spec, seen) for spec, seen in zip(call.tensors, facts["tensors"], strict=True)]
        return replace(call.with_tensors(tensors), is_recorded=True), _usage(facts)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise OpvetError(f"its recorded facts do not fit the call: {error!r:.100}") from error


def _usage(facts: dict[str, Any]) -> CallUsage:
    amp = Amp(*facts["amp"]) if "amp" in facts else None
    if amp and not (amp.level in _AMP_LEVELS and amp.dtype in _AMP_DTYPES):
        raise ValueError(f"{facts['amp']} is no mode of AMP")
    origins = tuple(
        ScriptLine(
            str(at["path"]),
            int(at["line"]),
            str(at.get("source", "")),
            str(at.get("layer", "")),
            bool(at.get("makes_layer")),
        )
        for at in facts.get("origins", ())
    )
    return CallUsage(origins, tuple(map(int, facts.get("unused", ()))), amp, bool(facts.get("to_static")))


def _as_seen(valid: TensorSpec, seen: dict[str, Any]) -> TensorSpec:
    number = float if valid.floating else int
    low, high = map(number, seen["range"])
    values = tuple(map(number, seen.get("values", ())))
    if not (math.isfinite(high - low) and low <= high and len(values) <= MOST_LITERAL_VALUES):
        raise ValueError("a tensor's range or values")
    spec = replace(valid, wants_gradient=valid.floating and bool(seen.get("gradient")))
    if values and len(values) == spec.size:
        return replace(spec, values=values, low=low, high=high, form="exact")
    if spec.floating and len(values) == 1 and math.isfinite(values[0]):
        return replace(spec, values=None, low=values[0], high=values[0], form="filled")
    if spec.form or spec.values:
        return spec  # a range cannot say that a matrix is invertible, or that indices are distinct
    if not spec.floating:
        return replace(spec, values=values or None, low=low, high=high)
    if low == high:
        has_rule = (spec.low, spec.high) != (-1, 1)
        low, high = (spec.low, spec.high) if has_rule else range_around(low)
    return replace(spec, low=low, high=high, form="drawn")
