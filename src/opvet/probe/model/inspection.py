"""The request that shows what a failing program is made of."""

from __future__ import annotations

from dataclasses import dataclass

from opvet.probe.model.program import Program
from opvet.probe.model.requests import WorkerRequest

STAGE_MARK = "opvet enters "  # Inspect writes it to the log, with each stage's name


@dataclass(frozen=True)
class Inspect(WorkerRequest[None]):
    """Run a program with the kernels that it launches written to the log."""

    program: Program
