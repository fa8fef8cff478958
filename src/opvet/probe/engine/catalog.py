"""The callables of a build, and which of them a user selected."""

import difflib
import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path

import opvet
from opvet.errors import OpvetError
from opvet.probe.apis import table
from opvet.probe.engine.supervisor import Death, Worker
from opvet.probe.model.call import short_name
from opvet.probe.model.codec import digest
from opvet.probe.model.requests import Describe, Description
from opvet.target.interpreter import Interpreter


@dataclass(frozen=True)
class Build:
    described: Description
    fingerprint: str  # changes when Paddle is rebuilt or edited

    @cached_property
    def callables(self) -> list[list[str]]:
        return [names for names in self.described.callables if not table.takes_no_tensor(names[0])]

    @cached_property
    def aliases(self) -> dict[str, list[str]]:
        """For each name of a callable, all its names."""
        return {name: names for names in self.callables for name in names}


def describe_build(worker: Worker) -> Build:
    try:
        described = worker.ask(Describe(table.extra_apis(), table.replayable_modules()))
    except Death as death:
        raise OpvetError(f"cannot list the APIs of {worker.settings.python}:\n{death.log[-800:]}") from None
    files = _code_files(Interpreter(worker.settings.python).paddle_dir)
    return Build(
        described, digest([(str(path), (s := path.stat()).st_size, s.st_mtime_ns) for path in files])
    )


def _code_files(folder: Path) -> list[Path]:
    files = (path for path in sorted(folder.rglob("*")) if path.suffix == ".py" or ".so" in path.suffixes)
    return [path for path in files if path.exists()]


def contents_of(python: str) -> str:
    """Names the Paddle and the opvet on this machine. Unlike a fingerprint, it is the same for a copy."""
    checksum = 0
    for path in _code_files(Interpreter(python).paddle_dir):
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                checksum = zlib.crc32(block, checksum)
    return f"Paddle {checksum:08x} and opvet {own_fingerprint()[:8]}"


@cache
def own_fingerprint() -> str:
    """Changes when opvet would find other calls or cases."""
    package = Path(opvet.__file__).parent
    folders = ("probe/apis", "probe/model", "probe/worker", "target")
    files = [path for folder in folders for path in sorted((package / folder).rglob("*"))]
    sources = [path.read_bytes() for path in files if path.suffix in (".py", ".yaml", ".c")]
    return hashlib.sha256(b"".join(sources)).hexdigest()[:20]


def select(build: Build, patterns: Sequence[str]) -> list[list[str]]:
    """The callables with a name that matches a pattern; all of them where there is no pattern."""
    everything = [name for names in build.callables for name in names]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in everything):
            advice = _advice(pattern, everything)
            raise OpvetError(f"no API of Paddle {build.described.version} matches {pattern!r}; {advice}")
    return [names for names in build.callables if not patterns or matches(names, patterns)]


def matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _advice(pattern: str, names: list[str]) -> str:
    if table.takes_no_tensor(pattern):
        return "that function takes no tensor, so choose one that does"
    same_end = [name for name in names if fnmatchcase(short_name(name), short_name(pattern))]
    close = same_end[:3] or difflib.get_close_matches(pattern, names, 3)
    if close:
        return f"did you mean {' or '.join(close)}?"
    return "give a full name or a glob, such as 'paddle.nn.functional.*pool*'"


def is_operator(build: Build, api: str) -> bool:
    """Whether a call file may name it."""
    known = api in build.aliases or api in build.described.replayable
    barred = any(map(table.why_not_probed, build.aliases.get(api, [api])))
    return known and not barred and not table.takes_no_tensor(api)
