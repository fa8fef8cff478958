"""Carry out the controller's requests."""

from __future__ import annotations

import contextlib
import os
import runpy
from collections.abc import Callable
from functools import partial
from typing import Any

from opvet.probe.model import requests
from opvet.probe.model.codec import Storable, digest
from opvet.probe.model.failure import Outcome
from opvet.probe.model.inspection import Inspect
from opvet.probe.model.observation import Observation
from opvet.probe.model.operator import Operator
from opvet.probe.model.settings import Settings
from opvet.probe.worker.checks import checks_by_name
from opvet.probe.worker.discover import Discovery
from opvet.probe.worker.examples import run_examples
from opvet.probe.worker.inspector import inspect_program
from opvet.probe.worker.lab import Lab
from opvet.probe.worker.notes import Notes
from opvet.probe.worker.observer import Observer
from opvet.target import apis, compat, memory, process
from opvet.target.messages import error_summary

_MOST_KEPT = 200


def load(settings: Settings) -> None:
    """Do once what every process would otherwise repeat. Selects no device, so forking stays safe."""
    process.quieten()
    for path in settings.files:
        apis.load_file(path)
    if settings.device == "cpu":
        process.warm_up(static_graphs=any(checks_by_name()[name].builds_graphs for name in settings.checks))


class Tasks:
    """Those of one process. `stream` sends an item ahead of the answer."""

    def __init__(self, settings: Settings, notes: Notes, stream: Callable[[Storable], None]) -> None:
        self._settings, self._notes, self._stream = settings, notes, stream
        self._kept: dict[str, Observation] = {}  # the requests about one API share programs
        self._api = ""
        self.guarded = process.enter(settings.device)

    def answer(self, request: requests.WorkerRequest[Any]) -> Any:
        handlers: dict[type, Callable[[Any], Any]] = {
            requests.Describe: self._describe,
            requests.RunExamples: self._run_examples,
            requests.Discover: self._discover,
            requests.RunChecks: self._run_checks,
            requests.RunCase: self._run_case,
            Inspect: partial(inspect_program, self._settings, self._notes),
            requests.RunScript: self._run_script,
        }
        self._notes.announce()
        memory.use_guard_pages("end")
        return handlers[type(request)](request)

    def _lab(self, api: str, **options: Any) -> Lab:
        if api != self._api:
            self._api, self._kept = api, {}
        return Lab(self._settings, self._notes, guarded=bool(self.guarded), kept=self._kept, **options)

    def _describe(self, request: requests.Describe) -> requests.Description:
        return requests.Description(
            *process.version(),
            callables=apis.inventory(request.extra),
            replayable=apis.functions_in(request.replayable_modules),
            kernels=sorted(compat.registered_kernels()),
            poisons=memory.can_poison(),
            guarded=bool(self.guarded),
            is_paddle_2=compat.is_paddle_2(),
        )

    def _run_examples(self, request: requests.RunExamples) -> None:
        process.die_quietly()
        memory.fill_fresh_memory(memory.UNTOUCHED)  # some examples allocate gigabytes that they never touch
        memory.use_guard_pages(None)  # an overrun here would only cost the later examples
        run_examples(request.api, request.names, self._stream)

    def _discover(self, request: requests.Discover) -> Operator:
        process.die_quietly()
        lab = self._lab(request.operator.api, fatal=[fatal.program for fatal in request.operator.fatal])
        return Discovery(request.operator, request.hints, Observer(lab)).run(
            request.recorded, request.supplied
        )

    def _run_checks(self, request: requests.RunChecks) -> None:
        process.die_quietly()
        lab, done = (
            self._lab(request.operator.api, waivers=request.waivers, fatal=request.fatal),
            set(request.done),
        )
        for name in request.checks:
            self._notes.announce()
            try:
                cases = list(checks_by_name()[name].plan(request.operator, self._settings))
            except Exception as error:
                cases, reason = [], f"its cases could not be planned: {error_summary(error)}"
                self._stream(
                    requests.Finished(digest([request.operator, name]), name, Outcome("not_run", reason))
                )
            for case in cases:
                if case.key not in done:
                    done.add(case.key)
                    self._stream(requests.Finished(case.key, name, lab.examine(case)))

    def _run_case(self, request: requests.RunCase) -> Outcome:
        if not request.traced:
            process.die_quietly()
        memory.use_guard_pages(request.guarded_side)
        if len(self._kept) > _MOST_KEPT:
            self._kept.clear()
        lab = self._lab(request.case.program.call.api, waivers=request.waivers, fatal=request.fatal)
        if request.needs_results and not Observer(lab).has_results(request.case.program.call):
            return Outcome("not_applicable")
        return lab.examine(request.case)

    def _run_script(self, request: requests.RunScript) -> str:
        self._notes.announce(request.trial)
        memory.use_guard_pages(request.guarded_side)
        # Zeros are what hides a fault best, so a script that fails on them needs no luck.
        filler = memory.POISON if request.guarded_side else memory.ZEROS
        memory.fill_fresh_memory(memory.UNTOUCHED if request.trial.program.huge else filler)
        os.environ["GLIBC_TUNABLES"] = memory.NO_THREAD_CACHE  # this process fills memory with no restart
        try:
            with contextlib.suppress(SystemExit):
                runpy.run_path(request.path, run_name="__main__")
        except Exception as error:
            return error_summary(error)
        return ""
