"""A line of a call file crashes or hangs when run as written.

It runs only with `--calls`. A Python error is a refusal: the line may be for another device or version.
"""

from __future__ import annotations

from collections.abc import Iterator

from opvet.probe.worker.case import Case
from opvet.probe.worker.kit import Array, Function, tensors_of
from opvet.probe.worker.trial import Trial

_LARGE = 1_000_000  # elements; such a call may honestly take long


def trials(case: Case) -> Iterator[Trial]:
    huge = sum(spec.size for spec in case.call.tensors) > _LARGE
    yield Trial(survives, case.call, expected="a result or a Python error", huge=huge)


def survives(call: Function, inputs: list[Array]) -> Exception | None:
    try:
        call(*tensors_of(inputs))
    except Exception as refusal:
        return refusal
    return None
