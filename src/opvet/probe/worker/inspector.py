"""Run a failing program once more, to see what it is made of."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from typing import Any, Literal

from opvet.probe.model.expectations import falls_short
from opvet.probe.model.failure import Place
from opvet.probe.model.inspection import INSPECTION_MARK, STAGE_MARK, Inspect, Inspection
from opvet.probe.model.observation import Observation
from opvet.probe.model.program import Stage
from opvet.probe.model.settings import Settings
from opvet.probe.worker.interpreter import Execution
from opvet.probe.worker.notes import Notes
from opvet.target import apis, eager, frames, memory, process
from opvet.target.messages import stack_in


class _Log:
    """The inspection so far. Each addition is written at once, since the process may die."""

    def __init__(self) -> None:
        self._inspection = Inspection()

    def add(self, **facts: Any) -> None:
        self._inspection = replace(self._inspection, **facts)
        _write(INSPECTION_MARK + self._inspection.text)


def inspect_program(settings: Settings, notes: Notes, request: Inspect) -> None:
    trial, log = request.trial, _Log()
    program, api = trial.program, trial.program.call.api
    notes.announce(replace(trial, expect=()))
    function, home = apis.resolve(api), apis.python_paths(api)
    code = frames.code_of(function)
    if code and code.co_filename.startswith(home):
        definition = _place(frames.definition_of(code), "definition")
        log.add(definition=definition, reads_layout=frames.reads_layout(code))
    elif api.startswith("paddle.Tensor."):
        log.add(method=api.rpartition(".")[2])
    watch = frames.CallWatch(code, home, eager.TENSOR_TYPE, lambda name: log.add(method=name))

    def enter(stage: Stage, _: Observation) -> None:
        sys.setprofile(watch if stage == "forward" else None)
        _write(STAGE_MARK + stage)

    def note_error(error: Exception) -> None:
        raised_at = _place(frames.raising_line(error, home), "traceback")
        log.add(raised_at=raised_at, stack=stack_in(str(error)))

    _prepare(request)
    on_device = settings.device != "cpu"
    seen = Execution(program, enter, on_device=on_device, on_error=note_error).observe()
    sys.setprofile(None)
    log.add(
        delegate=_place(watch.delegate, "definition"),
        diverter=_place(watch.diverter, "definition"),
        shapes=tuple(seen.shapes),
        passed=not falls_short(seen, trial.expect),
    )


def _prepare(request: Inspect) -> None:
    """None of this is undone, since the process serves no other request."""
    memory.fill_fresh_memory(memory.UNTOUCHED if request.trial.program.huge else memory.POISON)
    memory.use_guard_pages(request.guarded_side)
    process.log_kernels()
    if request.traced:
        eager.trace_errors()
    else:
        process.die_quietly()
    if request.undecomposed:
        eager.keep_whole(request.undecomposed)


def _place(line: frames.PythonLine | None, seen_by: Literal["traceback", "definition"]) -> Place | None:
    return Place(line.path, line.line, line.function, seen_by, line.source) if line else None


def _write(line: str) -> None:
    os.write(2, f"\n{line}\n".encode())
