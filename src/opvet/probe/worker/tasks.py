"""Carry out the controller's requests."""

from __future__ import annotations

import contextlib
import os
import runpy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from opvet.probe.model import requests
from opvet.probe.model.call import is_custom
from opvet.probe.model.case import Case, Check
from opvet.probe.model.codec import Storable, digest
from opvet.probe.model.failure import Outcome
from opvet.probe.model.inspection import Inspect
from opvet.probe.model.observation import Observation
from opvet.probe.model.operator import Operator
from opvet.probe.model.settings import Settings
from opvet.probe.worker.checks import checks_by_name
from opvet.probe.worker.checks.replay import Replay
from opvet.probe.worker.custom_discovery import CustomDiscovery, why_example_fails
from opvet.probe.worker.discover import Discovery
from opvet.probe.worker.examples import run_examples
from opvet.probe.worker.inspector import inspect_program
from opvet.probe.worker.lab import Lab
from opvet.probe.worker.notes import Notes
from opvet.probe.worker.observer import Observer
from opvet.probe.worker.peer.line import PeerLine
from opvet.probe.worker.recorded_discovery import RecordedDiscovery
from opvet.target import apis, compat, memory, process
from opvet.target.mentions import likely_launchers
from opvet.target.messages import error_summary
from opvet.target.swapped import SwappedEntry, swap_in

_MOST_KEPT = 200
_OTHER_LAYOUTS = {"STRIDED": "the strided layout, which eager mode prefers"}


def load(settings: Settings) -> None:
    """Do once what every process would otherwise repeat. Selects no device, so forking stays safe."""
    process.quieten()
    for path in settings.files:
        with process.as_started_in(settings.folder):
            apis.load_file(path)
    if settings.device == "cpu":
        compat.kernel_names()
        compat.onednn_kernels()
        process.warm_up(static_graphs=any(checks_by_name()[name].builds_graphs for name in settings.checks))
    # Last, since the warm-up must neither die in a swapped kernel nor count as having run it.
    if settings.library:
        swap_in(settings.library)


class Tasks:
    """Those of one process. `stream` sends an item ahead of the answer."""

    def __init__(
        self, settings: Settings, notes: Notes, stream: Callable[[Storable], None], peer: PeerLine | None
    ) -> None:
        self._peer = peer
        self._settings, self._notes, self._stream = settings, notes, stream
        self._kept: dict[str, Observation] = {}  # the requests about one API share programs
        self._api = ""
        # Logging every run would double a sweep's time. With `logs_kernels`, every case is logged.
        self._logged: set[object] | None = None if settings.logs_kernels else set()
        self.guarded = process.enter(settings.device)

    def answer(self, request: requests.WorkerRequest[Any]) -> Any:
        handlers: dict[type, Callable[[Any], Any]] = {
            requests.Describe: self._describe,
            requests.FindMentions: lambda request: likely_launchers(request.apis, request.kernels),
            requests.RunExamples: self._run_examples,
            requests.TryExample: self._try_example,
            requests.Discover: self._discover,
            requests.RunChecks: self._run_checks,
            requests.RunCase: self._run_case,
            Inspect: partial(inspect_program, self._settings, self._notes),
            requests.RunScript: self._run_script,
        }
        self._notes.announce()
        self._guard("end")
        return handlers[type(request)](request)

    def _guard(self, side: memory.Side) -> None:
        """ASan sees more than a guard page does, but only in memory that it has handed out."""
        memory.use_guard_pages(None if self._settings.sanitizer_runtimes else side)

    def _lab(self, api: str, **options: Any) -> Lab:
        if api != self._api:
            self._api, self._kept = api, {}
        return Lab(
            self._settings,
            self._notes,
            guarded=bool(self.guarded),
            kept=self._kept,
            peer=self._peer,
            **options,
        )

    def _describe(self, request: requests.Describe) -> requests.Description:
        registered = compat.registered_kernels()
        swapped = swap_in(self._settings.library) if self._settings.library else []
        return requests.Description(
            *process.version(),
            callables=apis.inventory(request.extra),
            replayable=apis.functions_in(request.replayable_modules),
            kernels=sorted(registered),
            device_kernels=compat.kernels_for(self._settings.device, registered),
            poisons=memory.can_poison(),
            guarded=bool(self.guarded),
            is_paddle_2=compat.is_paddle_2(),
            swapped=tuple(
                _swapped_kernel(name, [entry for entry in swapped if entry.kernel == name], registered[name])
                for name in sorted({entry.kernel for entry in swapped})
            ),
        )

    def _run_examples(self, request: requests.RunExamples) -> None:
        process.die_quietly()
        memory.fill_fresh_memory(memory.UNTOUCHED)  # some examples allocate gigabytes that they never touch
        memory.use_guard_pages(None)  # an overrun here would only cost the later examples
        run_examples(request.api, request.names, self._stream)

    def _try_example(self, request: requests.TryExample) -> str:
        process.die_quietly()
        return why_example_fails(request.call, request.reference, self._lab(request.call.api))

    def _discover(self, request: requests.Discover) -> Operator:
        process.die_quietly()
        fatal = [fatal.program for fatal in request.operator.fatal]
        lab = self._lab(request.operator.api, fatal=fatal)
        kind: type[Discovery] = CustomDiscovery if is_custom(request.operator.api) else Discovery
        kind = RecordedDiscovery if request.operator.usage else kind
        return kind(request.operator, request.hints, Observer(lab)).run(request.recorded, request.supplied)

    def _run_checks(self, request: requests.RunChecks) -> None:
        process.die_quietly()
        if self._settings.logs_kernels:
            process.log_kernels()
        lab = self._lab(
            request.operator.api, waivers=request.waivers, fatal=request.fatal, logged=self._logged
        )
        done = set(request.done)
        for name in request.checks:
            self._notes.announce()
            try:
                cases = list(self._plan(checks_by_name()[name], request.operator))
            except Exception as error:
                cases, reason = [], f"its cases could not be planned: {error_summary(error)}"
                self._stream(
                    requests.Finished(digest([request.operator, name]), name, Outcome("not_run", reason))
                )
            for case in cases:
                if case.key not in done:
                    done.add(case.key)
                    self._stream(requests.Finished(case.key, name, lab.examine(case)))

    def _plan(self, check: type[Check], operator: Operator) -> Iterator[Case]:
        if operator.usage:
            return check.plan_as_made(operator, operator.usage)
        return check.plan(operator, self._settings)

    def _run_case(self, request: requests.RunCase) -> Outcome:
        if not request.traced:
            process.die_quietly()
        if self._settings.logs_kernels:
            process.log_kernels()
        self._guard(request.guarded_side)
        if len(self._kept) > _MOST_KEPT:
            self._kept.clear()
        logged = self._logged if isinstance(request.case.check, Replay) else None  # any other is a repeat
        lab = self._lab(
            request.case.program.call.api, waivers=request.waivers, fatal=request.fatal, logged=logged
        )
        if request.needs_results and not Observer(lab).has_results(request.case.program.call):
            return Outcome("not_applicable")
        return lab.examine(request.case)

    def _run_script(self, request: requests.RunScript) -> str:
        self._notes.announce(request.trial)
        memory.use_guard_pages(request.guarded_side)
        # Zeros are what hides a fault best, so a script that fails on them needs no luck.
        filler = memory.POISON if request.guarded_side else memory.ZEROS
        memory.fill_fresh_memory(filler if request.trial.program.can_be_poisoned else memory.UNTOUCHED)
        os.environ["GLIBC_TUNABLES"] = memory.NO_THREAD_CACHE  # this process fills memory with no restart
        try:
            with contextlib.suppress(SystemExit):
                runpy.run_path(request.path, run_name="__main__")
        except Exception as error:
            return error_summary(error)
        return ""


def _swapped_kernel(name: str, entries: list[SwappedEntry], keys: list[str]) -> requests.SwappedKernel:
    ours = [entry.key[1:-1].split(", ") for entry in entries]
    backends, layouts, _ = map(set, zip(*ours))
    others = (parts for key in keys if (parts := key[1:-1].split(", ")) not in ours)
    kept = {
        dtype if layout in layouts else _OTHER_LAYOUTS.get(layout, "other layouts")
        for backend, layout, dtype in others
        if backend in backends
    }
    return requests.SwappedKernel(name, all(entry.fits for entry in entries), tuple(sorted(kept)))
