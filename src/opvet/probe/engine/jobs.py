"""From what the user selected to the jobs of a run."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from opvet.errors import OpvetError
from opvet.probe.apis import table
from opvet.probe.calls import BadLine, read_calls
from opvet.probe.engine import catalog
from opvet.probe.engine.catalog import Build
from opvet.probe.engine.events import Job
from opvet.probe.model.call import Call, short_name
from opvet.probe.model.program import Program

_BAD_LINES_KEPT = 100


@dataclass
class Selection:
    apis: Sequence[str] = ()
    calls: Sequence[Path] = ()
    custom: Sequence[Call] = ()
    shard: tuple[int, int] | None = None  # (I, N), counted from 1
    only: frozenset[str] | None = None  # the usual names of the APIs that launch the chosen kernels
    plain_programs: dict[str, tuple[Program, ...]] = field(default_factory=dict)  # by API, in a patch's trial
    references: dict[str, str] = field(default_factory=dict)  # by custom op
    line_count: int = 0  # the lines that gave a job, in any shard
    bad_count: int = 0
    bad_lines: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.shard and not 1 <= self.shard[0] <= self.shard[1]:
            raise OpvetError(f"there is no shard {self.shard[0]} of {self.shard[1]}; shards count from 1")
        for path in self.calls:
            if not path.is_file():
                raise OpvetError(f"--calls {path} is not a file")

    @property
    def is_whole_build(self) -> bool:
        return not (self.apis or self.calls or self.custom) and self.only is None

    def count(self, build: Build) -> int | None:
        """None for call files, which are streamed. Raises where a pattern matches nothing."""
        return None if self.calls else sum(1 for _ in self.jobs(build))

    def jobs(self, build: Build) -> Iterator[Job]:
        for job in self._all_jobs(build):
            if not self.shard or zlib.crc32(job.key.encode()) % self.shard[1] == self.shard[0] - 1:
                yield job

    def _all_jobs(self, build: Build) -> Iterator[Job]:
        for api in dict.fromkeys(call.api for call in self.custom):
            calls = tuple(call for call in self.custom if call.api == api)
            yield Job(api, (api,), calls, reference=self.references.get(api, ""))
        if self.calls:
            yield from self._line_jobs(build)
        elif self.apis or self.only or not self.custom:
            for names in filter(self._admits, catalog.select(build, self.apis)):
                yield Job(names[0], tuple(names), plain_programs=self.plain_programs.get(names[0], ()))

    def _admits(self, names: Sequence[str]) -> bool:
        return self.only is None or not self.only.isdisjoint(names)

    def _line_jobs(self, build: Build) -> Iterator[Job]:
        for index, path in enumerate(self.calls):
            for line in read_calls(path):
                if isinstance(line, BadLine):
                    self.bad_count += 1
                    if len(self.bad_lines) < _BAD_LINES_KEPT:
                        self.bad_lines.append(f"{path}:{line.number}: {line.reason}")
                    continue
                call = _under_known_name(line.call, build) if line.usage else line.call
                api = call.api
                names = (api, *(name for name in build.aliases.get(api, ()) if name != api))
                if self._admits(names) and (not self.apis or catalog.matches(names, self.apis)):
                    self.line_count += 1
                    yield Job(f"{index}:{line.number}", names, (call,), replay=True, usage=line.usage)


def _under_known_name(call: Call, build: Build) -> Call:
    """Another build may have the function in one module only, as `paddle.matmul` and not in `linalg`."""
    others = (api for api in table.borrows_from(call.api) if short_name(api) == short_name(call.api))
    known = (api for api in [call.api, *others] if api in build.aliases)
    return replace(call, api=next(known, call.api))
