"""The callables of a build, and the working calls of each, cached by build."""

import contextlib
import difflib
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from opvet.errors import OpvetError
from opvet.files import cache_dir, write_atomically
from opvet.probe import knowledge
from opvet.probe.supervisor import Death, Worker
from opvet.probe.worker.case import Call, Operator, digest, dumps, loads
from opvet.target.interpreter import Interpreter

_MOST_DEATHS = 40


@dataclass(frozen=True)
class Build:
    version: str
    commit: str
    fingerprint: str  # changes when Paddle is rebuilt or edited
    callables: list[list[str]]  # each one's names, the usual one first
    replayable: list[str]  # operators that only a call file brings in
    poisons: bool  # whether the C library can poison fresh memory

    @cached_property
    def aliases(self) -> dict[str, list[str]]:
        """For each name of a callable, all its names."""
        return {name: names for names in self.callables for name in names}


def describe_build(worker: Worker) -> Build:
    try:
        facts = worker.ask(
            "describe_build", extra=knowledge.extra_apis(), replayable=knowledge.replayable_modules()
        )
    except Death as death:
        raise OpvetError(f"cannot list the APIs of {worker.settings.python}:\n{death.log[-800:]}") from None
    facts["callables"] = [names for names in facts["callables"] if not knowledge.takes_no_tensor(names[0])]
    return Build(fingerprint=_stamp(Interpreter(worker.settings.python).paddle_dir), **facts)


def _stamp(folder: Path) -> str:
    files = [path for path in sorted(folder.rglob("*")) if path.suffix == ".py" or ".so" in path.suffixes]
    return digest(
        [(str(path), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in files if path.exists()]
    )


@cache
def own_fingerprint() -> str:
    """Changes when opvet would find other calls or cases."""
    here = Path(__file__).parent
    files = [knowledge.DATA_FILE, here / "knowledge.py", *sorted((here / "worker").glob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:20]


def select(build: Build, patterns: Sequence[str]) -> list[list[str]]:
    """The callables with a name that matches a pattern; all of them where there is no pattern."""
    everything = [name for names in build.callables for name in names]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in everything):
            raise OpvetError(
                f"no API of Paddle {build.version} matches {pattern!r}; {_advice(pattern, everything)}"
            )
    return [names for names in build.callables if not patterns or matches(names, patterns)]


def matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _advice(pattern: str, names: list[str]) -> str:
    if knowledge.takes_no_tensor(pattern):
        return "that function takes no tensor, so choose one that does"
    same_end = [
        name for name in names if fnmatchcase(knowledge.short_name(name), knowledge.short_name(pattern))
    ]
    close = same_end[:3] or difflib.get_close_matches(pattern, names, 3)
    if close:
        return f"did you mean {' or '.join(close)}?"
    return "give a full name or a glob, such as 'paddle.nn.functional.*pool*'"


def is_operator(build: Build, api: str) -> bool:
    """Whether a call file may name it."""
    known = api in build.aliases or api in build.replayable
    barred = any(map(knowledge.why_not_probed, build.aliases.get(api, [api])))
    return known and not barred and not knowledge.takes_no_tensor(api)


def operator_for(worker: Worker, build: Build, names: Sequence[str]) -> Operator:
    """The working calls of the callable with these names."""
    if reason := knowledge.why_not_probed(names[0]):
        return Operator(names[0], problem=reason)
    key = digest([build.fingerprint, own_fingerprint(), worker.settings.device])
    path = cache_dir() / "calls" / key / f"{names[0]}.json"
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):  # a damaged entry is made again
        if isinstance(cached := loads(path.read_bytes()), Operator):
            return cached
    known = build.aliases
    lenders = [other for name in names for other in knowledge.borrows_from(name) if other in known]
    sources = list(dict.fromkeys(tuple(known[name]) for name in [names[0], *lenders]))
    recorded = [call for source in sources for call in _record(worker, source)]
    supplied = knowledge.supplied_calls(name for source in sources for name in source)
    twin = next((name for name in lenders if knowledge.family(name) == knowledge.short_name(name)), "")
    worker.refresh()
    operator = discover(worker, names[0], recorded, supplied, twin=twin)
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        write_atomically(path, dumps(operator).encode())
    return operator


def _record(worker: Worker, names: Sequence[str]) -> list[Call]:
    if knowledge.has_invalid_examples(names[0]):
        return []
    for _ in range(2):
        worker.refresh()
        try:
            spellings = sorted({f(name) for name in names for f in (knowledge.short_name, knowledge.family)})
            return list(worker.ask("record", api=names[0], names=spellings))
        except Death as death:
            if death.kind != "killed":
                break
    return []


def discover(
    worker: Worker, api: str, recorded: list[Call], supplied: list[Call], *, twin: str = "", vary: bool = True
) -> Operator:
    """Ask until no attempt kills the worker, each time without the attempts that did."""
    blank = knowledge.blank_operator(api, twin)
    hints: dict[str, Any] = {**knowledge.hints(api), "signature_of": twin or api, "vary": vary}
    fatal: list[str] = []
    for _ in range(_MOST_DEATHS):
        try:
            found: Operator = worker.ask(
                "discover", operator=blank, hints=hints, fatal=fatal, recorded=recorded, supplied=supplied
            )
        except Death as death:
            if death.kind == "exit" or death.note is None:
                last_words = death.log.strip().rpartition("\n")[2]
                return replace(blank, problem=f"its calls could not be varied: {last_words or death.detail}")
            if death.kind != "killed":
                fatal.append(death.note)
        else:
            return found
    return replace(blank, problem="the process dies on too many of its calls")
