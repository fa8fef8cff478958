"""The request that shows what a failing program is made of."""

from __future__ import annotations

from dataclasses import dataclass

from opvet.probe.model.case import Trial
from opvet.probe.model.codec import Storable
from opvet.probe.model.failure import Place
from opvet.probe.model.program import Shape
from opvet.probe.model.requests import WorkerRequest
from opvet.target.memory import Side

# Inspect writes these to the log, which outlasts the process.
STAGE_MARK = "opvet enters "  # with each stage's name
INSPECTION_MARK = "opvet has seen "  # with the Inspection so far


@dataclass(frozen=True)
class Inspect(WorkerRequest[None]):
    """Run a trial's program, and write the kernels that it launches and an `Inspection` to the log."""

    trial: Trial
    traced: bool = False  # a crash or an error comes with its C++ stack
    guarded_side: Side = "end"
    undecomposed: tuple[str, ...] = ()  # the ops whose composite rules are switched off


@dataclass(frozen=True)
class Inspection(Storable):
    """What is known of a program so far."""

    definition: Place | None = None  # of the API, where that is written in Python
    reads_layout: bool = False  # that function works with strides or offsets by itself
    delegate: Place | None = None  # the function that it only forwards to
    diverter: Place | None = None  # a decorator that took the call, and never passed it on to that function
    method: str = ""  # the last C++ method of a tensor that the API called
    raised_at: Place | None = None  # where Python, and not C++, raised
    stack: tuple[str, ...] = ()  # of an error from C++
    shapes: tuple[Shape, ...] = ()  # of the results
    passed: bool = False  # it ran to its end, and the trial held
