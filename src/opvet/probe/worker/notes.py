"""Say what is about to run, so that the controller knows what a death interrupted."""

from __future__ import annotations

import itertools
import os
from functools import lru_cache

from opvet.probe.model.case import Case, Trial
from opvet.probe.model.death import Milestone
from opvet.probe.model.program import Output, Stage
from opvet.probe.model.requests import Note

_FIRST_STEP = Milestone().text


class Notes:
    """A file of two lines, a note and its latest step. It is read only when this process is slow or dead."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._serials = itertools.count()
        self._step_offset = 0

    def announce(self, trial: Trial | None = None, case: Case | None = None, *, own: bool = False) -> None:
        note = Note(next(self._serials), trial, case, own).text
        os.pwrite(self._descriptor, f"{note}\n{_FIRST_STEP}\n".encode(), 0)
        self._step_offset = len(note) + 1

    def advance(self, stage: Stage, launched: tuple[str, ...], outputs: tuple[Output, ...]) -> None:
        os.pwrite(self._descriptor, _step_line(stage, launched, outputs), self._step_offset)


@lru_cache(maxsize=1024)
def _step_line(stage: Stage, launched: tuple[str, ...], outputs: tuple[Output, ...]) -> bytes:
    return f"{Milestone(stage, launched, outputs).text}\n".encode()
