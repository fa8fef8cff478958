"""A program that ends its process."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from opvet.probe.model.codec import Storable
from opvet.probe.model.program import Output, Program, Stage

DeathKind = Literal["signal", "exit", "hang", "memory", "device"]
BY_LIMIT = ("hang", "memory")  # these depend on --timeout and --max-memory


@dataclass(frozen=True)
class Milestone(Storable):
    """How far a program has come."""

    stage: Stage = "inputs"
    launched: tuple[str, ...] = ()  # the call's forward kernels
    outputs: tuple[Output, ...] = ()


@dataclass(frozen=True)
class Ending(Storable):
    """How a program took its process with it."""

    kind: DeathKind
    detail: str
    step: Milestone
    thrown: str = ""  # the uncaught error, where a custom op has aborted it with one


@dataclass(frozen=True)
class Fatal(Storable):
    """A program that kills the process, met on the way to something else."""

    program: Program
    when: str
    ending: Ending
