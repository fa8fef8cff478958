"""The working calls of each callable, cached by build."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opvet.files import cache_dir, write_atomically
from opvet.probe.apis import table
from opvet.probe.engine.catalog import Build, own_fingerprint
from opvet.probe.engine.outcome import fatal_of
from opvet.probe.engine.supervisor import Death, Worker
from opvet.probe.model.call import Call, family, short_name
from opvet.probe.model.case import Case
from opvet.probe.model.codec import digest, dumps, loads
from opvet.probe.model.death import BY_LIMIT, Fatal
from opvet.probe.model.operator import Operator
from opvet.probe.model.program import Program
from opvet.probe.model.requests import Discover, RunCase, RunExamples
from opvet.probe.worker.checks.replay import Replay

_MOST_DEATHS = 60


def operator_for(worker: Worker, build: Build, names: Sequence[str], *, vary: bool = True) -> Operator:
    """The working calls of the callable with these names. Without `vary`, its examples alone."""
    if reason := table.why_not_probed(names[0]):
        return Operator(names[0], problem=reason)
    folder = _cache_folder(worker, build)
    # A patch may add a dtype or end a death, so only the examples are shared with the plain build.
    is_plain = not worker.settings.library
    path = (folder if vary else folder / "unvaried") / f"{names[0]}.json"
    if is_plain and isinstance(cached := _read(path), Operator):
        return cached
    known = build.aliases
    lenders = [other for name in names for other in table.borrows_from(name) if other in known]
    sources = list(dict.fromkeys(tuple(known[name]) for name in [names[0], *lenders]))
    search = Search(worker)
    recorded = [call for source in sources for call in search.examples(source, folder)]
    supplied = table.supplied_calls(name for source in sources for name in source)
    twin = next((name for name in lenders if family(name) == short_name(name)), "")
    operator = search.discover(table.blank_operator(names[0], twin), recorded, supplied, twin=twin, vary=vary)
    if is_plain and search.is_reusable:
        _write(path, operator)
    return operator


def kernels_of(worker: Worker, build: Build, names: Sequence[str]) -> list[list[str]]:
    """The sets of kernels that its calls launch, forward and backward. Needs `Settings.logs_kernels`."""
    folder = _cache_folder(worker, build)
    path = folder / "kernels" / f"{names[0]}.json"
    if isinstance(cached := _read(path), list):
        return cached
    operator = operator_for(worker, build, names)
    programs = [met.program for met in operator.fatal if met.ending.kind not in BY_LIMIT]
    for call in (variant.call for variant in operator.variants):
        programs.append(Program(call, call.trainable_inputs))
    worker.refresh()  # or what discovery has run would not run again
    worker.take_launches()
    found = set()
    for program in programs:
        with contextlib.suppress(Death):  # the kernel was logged before it ran
            worker.ask(RunCase(Case(Replay(), program), (), []))
        found.add(tuple(sorted(worker.take_launches().chosen)))
    launched = [list(kernels) for kernels in sorted(found) if kernels]
    if (folder / f"{names[0]}.json").exists():  # or a limit has had a say in its calls
        _write(path, launched)
    return launched


def list_programs(build: Build, worker: Worker, names: Sequence[str], emit: Callable[[Any], None]) -> None:
    """Emits the forward programs of its working calls, by its usual name."""
    emit({names[0]: tuple(Program(variant.call) for variant in operator_for(worker, build, names).variants)})


def record_examples(build: Build, worker: Worker, names: Sequence[str], emit: object) -> None:
    """Into the cache. Examples spoil their process, so a sweep gets them all done before its cases."""
    if not table.why_not_probed(names[0]):
        Search(worker).examples(names, _cache_folder(worker, build))


def _cache_folder(worker: Worker, build: Build) -> Path:
    key = digest([build.fingerprint, own_fingerprint(), worker.settings.device, build.described.guarded])
    return cache_dir() / "calls" / key


def _read(path: Path) -> object:
    with contextlib.suppress(OSError, ValueError):  # a damaged entry is made again
        return loads(path.read_bytes())
    return None


def _write(path: Path, value: object) -> None:
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        write_atomically(path, dumps(value).encode())


class Search:
    """Finds one callable's working calls, whatever kills the worker on the way."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._fatal: list[Fatal] = []
        self.is_reusable = True  # false once a limit, or something outside, has had a say in the result

    def examples(self, names: Sequence[str], folder: Path) -> list[Call]:
        """If an example kills the process, its call is the last of these."""
        if not table.has_usable_examples(names[0]):
            return []
        path = folder / "examples" / f"{names[0]}.json"  # methods, operators and twins borrow them
        if isinstance(cached := _read(path), list):
            return cached
        spellings = sorted({spell(name) for name in names for spell in (short_name, family)})
        for _ in range(2):  # the first try may be in a process that an earlier job has damaged
            calls = []
            try:
                for call in self._worker.stream(RunExamples(names[0], spellings)):
                    calls.append(call)
            except Death as death:
                self._learn_from(death)
            else:
                self._worker.refresh()  # examples leave modes and defaults behind
                if not self._worker.settings.library:
                    _write(path, calls)
                return calls
        self._replay(calls[-1:])
        return calls

    def _replay(self, calls: list[Call]) -> None:
        """Discovery changes an example before it runs it, and passes over the later ones."""
        for call in calls:
            exact = [replace(spec, form="exact") for spec in call.tensors]
            try:
                self._worker.ask(RunCase(Case(Replay(), Program(call.with_tensors(exact))), (), []))
            except Death as death:
                self._fatal += filter(None, [fatal_of(death)])
            self._worker.refresh()

    def discover(
        self,
        blank: Operator,
        recorded: list[Call],
        supplied: list[Call],
        *,
        twin: str = "",
        vary: bool = True,
    ) -> Operator:
        """Ask until no attempt kills the worker, each time without the attempts that did."""
        hints = table.hints(blank.api, twin, vary=vary)
        operator = replace(blank, fatal=tuple(f for f in self._fatal if f.program.call.api == blank.api))
        for _ in range(_MOST_DEATHS):
            try:
                return self._worker.ask(Discover(operator, hints, recorded, supplied))
            except Death as death:
                self._learn_from(death)
                if fatal := fatal_of(death):
                    operator = replace(operator, fatal=(*operator.fatal, fatal))
                elif death.kind != "killed":
                    self.is_reusable = False
                    return replace(operator, problem=f"its calls could not be varied: {death.last_words}")
        return replace(operator, problem="the process dies on too many of its calls")

    def _learn_from(self, death: Death) -> None:
        if death.kind in (*BY_LIMIT, "killed", "device"):
            self.is_reusable = False
