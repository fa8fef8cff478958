"""Run a failing program once more, to see what it is made of."""

from __future__ import annotations

import os

from opvet.probe.model.case import Trial
from opvet.probe.model.inspection import STAGE_MARK, Inspect
from opvet.probe.model.observation import Observation
from opvet.probe.model.program import Stage
from opvet.probe.model.settings import Settings
from opvet.probe.worker.interpreter import Execution
from opvet.probe.worker.notes import Notes
from opvet.target import memory, process


def inspect_program(settings: Settings, notes: Notes, request: Inspect) -> None:
    def mark(stage: Stage, _: Observation) -> None:
        os.write(2, f"\n{STAGE_MARK}{stage}\n".encode())

    notes.announce(Trial(request.program))
    memory.fill_fresh_memory(memory.UNTOUCHED if request.program.huge else memory.POISON)
    process.die_quietly()
    process.log_kernels()
    Execution(request.program, mark, on_device=settings.device != "cpu").observe()
