"""A program that ends its process."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from opvet.probe.model.codec import Record
from opvet.probe.model.program import Output, Program, Stage

DeathKind = Literal["signal", "exit", "hang", "memory", "device"]
BY_LIMIT = ("hang", "memory")  # these depend on --timeout and --max-memory


@dataclass(frozen=True)
class Step(Record):
    """How far a program has come."""

    stage: Stage = "inputs"
    launched: tuple[str, ...] = ()  # the call's forward kernels
    outputs: tuple[Output, ...] = ()


@dataclass(frozen=True)
class Ending(Record):
    """How a program took its process with it."""

    kind: DeathKind
    detail: str
    step: Step


@dataclass(frozen=True)
class Fatal(Record):
    """A program that kills the process, met on the way to something else."""

    program: Program
    when: str
    ending: Ending
