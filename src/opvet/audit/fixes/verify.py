"""Compile fixes before they are written, and drop those that break the build."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opvet.audit.fixes.arms import arms_read, changed_arms
from opvet.audit.fixes.witnesses import ChangedHeader
from opvet.errors import OpvetError
from opvet.source.files import is_header, is_source, walk
from opvet.source.patch import Edit, apply_edits, written_lines
from opvet.source.tree import SourceTree
from opvet.target.attempt import Compiled
from opvet.target.command import CompileCommand
from opvet.target.compiler import Compiler, MissingCompiler
from opvet.target.database import DATABASE_NAME, CompileDatabase
from opvet.target.interpreter import Interpreter
from opvet.target.wheel import WheelBuild

# Thousands of sources may include one header. This many are compiled for it, of twice as many tried.
HEADER_SOURCES = 4

_PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Sifted:
    dropped: dict[int, str]  # a fix's index, and the compiler's message
    unverified: dict[str, str]  # a path that the kept fixes change, and why no compiler vouches for it


class Verifier:
    """`progress` is told of each compilation as it starts."""

    def __init__(
        self,
        root: Path,
        files: Iterable[_PathLike],
        python: _PathLike | None = None,
        compile_commands: _PathLike | None = None,
        include_dirs: Iterable[_PathLike] = (),
        flags: Iterable[str] = (),
        jobs: int | None = None,
        cache: bool = True,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        self._root = root
        self._files = [os.fspath(file) for file in files]
        self.build = _choose_build(root, python, compile_commands)
        self.compiler = Compiler(include_dirs, flags, jobs=jobs, cache=cache)
        self._progress, self._telling = progress, threading.Lock()

    def sift(self, tree: SourceTree, base: Mapping[str, bytes], fixes: Sequence[tuple[Edit, ...]]) -> Sifted:
        """`base` has the changes accepted so far, and the edits refer to the contents of `tree`."""
        return _Sifting(self, tree, base, fixes).run()

    def tell(self, step: str) -> None:
        if self._progress:
            with self._telling:
                self._progress(step)

    @cached_property
    def candidates(self) -> list[str]:
        """The files that may include a changed header. They need not have been audited."""
        paths = {*self._files, *walk(self._root, is_source, strict=False)}
        if isinstance(self.build, CompileDatabase):
            paths.update(map(str, set(self.build.sources) - set(map(Path.resolve, map(Path, paths)))))
        return sorted(paths)


def _choose_build(
    root: Path, python: _PathLike | None, compile_commands: _PathLike | None
) -> CompileDatabase | WheelBuild:
    if python is not None and compile_commands is not None:
        raise OpvetError("give --python or --compile-commands, and not both")
    if python is not None:
        return WheelBuild(Interpreter(python), root)
    found = filter(Path.is_file, [root / DATABASE_NAME, root / "build" / DATABASE_NAME])
    if (database := next(found, None) if compile_commands is None else compile_commands) is not None:
        return CompileDatabase(database)
    try:
        return WheelBuild(Interpreter(), root)
    except OpvetError as error:
        raise OpvetError(
            f"--verify found no {DATABASE_NAME} in {root} or its build folder, and this Python has no Paddle "
            "to compile against; give --compile-commands FILE, or --python EXE"
        ) from error


class _Sifting:
    """One call of `sift`. Fixes go by their indices."""

    def __init__(
        self,
        verifier: Verifier,
        tree: SourceTree,
        base: Mapping[str, bytes],
        fixes: Sequence[tuple[Edit, ...]],
    ) -> None:
        self._verifier, self._compiler = verifier, verifier.compiler
        self._tree, self._base, self._fixes = tree, base, fixes
        self._before: dict[CompileCommand, Compiled] = {}
        self._after: dict[CompileCommand, Compiled] = {}  # only for those that compiled before
        self._tried_for: dict[str, list[CompileCommand]] = {}  # the commands chosen for each changed file
        self._missing: list[MissingCompiler] = []
        self._dropped: dict[int, str] = {}

    def run(self) -> Sifted:
        changed = self._changed(self._kept)
        self._tried_for = {path: self._commands(path) for path in changed}
        self._try_before(command for commands in self._tried_for.values() for command in commands)
        for path in [path for path in changed if not self._tried_for[path]]:
            self._choose_sources(path, self._header(path, changed[path]))
        if self._missing and len(self._missing) == len(self._before):
            raise self._missing[0]
        self._drop_culprits()
        changed = self._changed(self._kept)
        doubts = {path: self._doubt(path, after) for path, after in changed.items()}
        trusted = [path for path in changed if not doubts[path]]
        doubts.update(zip(trusted, self._compiler.map(self._skipped_arm, trusted), strict=True))
        return Sifted(dict(sorted(self._dropped.items())), {path: why for path, why in doubts.items() if why})

    @property
    def _kept(self) -> list[int]:
        return [index for index in range(len(self._fixes)) if index not in self._dropped]

    def _edits(self, chosen: Iterable[int]) -> dict[str, list[Edit]]:
        edits = defaultdict(list)
        for index in chosen:
            for edit in self._fixes[index]:
                edits[edit.path].append(edit)
        return edits

    def _changed(self, chosen: Iterable[int]) -> dict[str, bytes]:
        edits = self._edits(chosen)
        return {path: apply_edits(self._tree.content(path), edits[path]) for path in sorted(edits)}

    def _commands(self, path: str) -> list[CompileCommand]:
        """A header has none, even where a tool lists one: compiled alone, it instantiates no template."""
        return [] if is_header(path) else self._verifier.build.commands_for(Path(path))

    def _header(self, path: str, after: bytes) -> ChangedHeader:
        candidates = self._verifier.candidates
        return ChangedHeader(path, after, self._tree, candidates, lambda each: bool(self._commands(each)))

    def _compile(self, command: CompileCommand, chosen: Collection[int]) -> Compiled:
        step = "with the fixes" if chosen else "as it is"
        self._verifier.tell(f"compiling {os.path.relpath(command.source)} {step}")
        try:
            return self._compiler.compile(command, {**self._base, **self._changed(chosen)})
        except MissingCompiler as error:
            self._missing.append(error)
            return Compiled("unknown", str(error))

    def _try_before(self, commands: Iterable[CompileCommand]) -> None:
        new = [command for command in dict.fromkeys(commands) if command not in self._before]
        results = self._compiler.map(lambda command: self._compile(command, ()), new)
        self._before.update(zip(new, results, strict=True))

    def _choose_sources(self, path: str, header: ChangedHeader) -> None:
        ranked, working = header.ranked(2 * HEADER_SOURCES), 0
        while ranked and working < HEADER_SOURCES:
            batch, ranked = ranked[: HEADER_SOURCES - working], ranked[HEADER_SOURCES - working :]
            commands = list(map(self._commands, batch))
            self._try_before(command for each in commands for command in each)
            self._tried_for[path] += [command for each in commands for command in each]
            working += sum(any(_has_read(self._before[c], path) for c in each) for each in commands)

    def _drop_culprits(self) -> None:
        """Ends with a round in which all that is kept has been compiled together."""
        commands = [command for command, result in self._before.items() if result.verdict == "passed"]
        while True:
            results = self._compiler.map(self._compile_kept, commands)
            self._after = dict(zip(commands, results, strict=True))
            failed = [command for command in commands if self._after[command].verdict == "failed"]
            # Sources that share a changed header often fail for one fix, so it is sought in one of them.
            searched: list[CompileCommand] = []
            for command in failed:
                if not any(set(self._relevant(command)) & set(self._relevant(c)) for c in searched):
                    searched.append(command)
            found = self._compiler.map(self._culprits, searched)
            if not any(found):
                return
            for culprits in found:
                self._dropped |= culprits

    def _compile_kept(self, command: CompileCommand) -> Compiled:
        return self._compile(command, self._kept)

    def _relevant(self, command: CompileCommand) -> list[int]:
        """The kept fixes that change something that the command reads."""
        read = self._before[command].read | self._after[command].read
        return [i for i in self._kept if any(os.path.realpath(edit.path) in read for edit in self._fixes[i])]

    def _culprits(self, command: CompileCommand) -> dict[int, str]:
        relevant = self._relevant(command)
        suspects = self._at_errors(relevant, self._after[command].errors)
        good = [index for index in relevant if index not in suspects]
        if not suspects or (good and self._compile(command, good).verdict != "passed"):
            good, suspects = [], relevant
        culprits = {}

        def admit(group: list[int], *, is_known_bad: bool) -> bool:
            """Add to `good` what compiles with it, and say whether that was all of the group."""
            if len(group) == 1 or not is_known_bad:
                result = self._compile(command, [*good, *group])
                if result.verdict == "passed":
                    good.extend(group)
                    return True
                if len(group) == 1:
                    culprits[group[0]] = result.message
                    return False
            half = len(group) // 2
            admit(group[half:], is_known_bad=admit(group[:half], is_known_bad=False))
            return False

        if suspects:
            admit(suspects, is_known_bad=True)
        return culprits

    def _at_errors(self, among: list[int], errors: Collection[tuple[str, int]]) -> list[int]:
        """The fixes that wrote a line that the compiler names."""
        blamed: set[Edit] = set()
        for path, edits in self._edits(self._kept).items():
            real = os.path.realpath(path)
            lines = [line for place, line in errors if place == real]
            written = written_lines(self._tree.content(path), edits) if lines else {}
            blamed |= {edit for edit in written if any(line in written[edit] for line in lines)}
        return [index for index in among if not blamed.isdisjoint(self._fixes[index])]

    def _readers(self, path: str) -> list[CompileCommand]:
        """The commands that compile both before and after the fixes, and read the changed file."""
        return [command for command, result in self._after.items() if _has_read(result, path)]

    def _doubt(self, path: str, after: bytes) -> str:
        """Why the compilations do not vouch for a changed file, if they do not."""
        tried, readers = self._tried_for[path], self._readers(path)
        if self._commands(path):
            return next(filter(None, (self._fault(command, "it") for command in tried)), "")
        if not tried:
            no_source = "no source that has a compile command includes it"
            return no_source if is_header(path) else "it has no compile command"
        for command, result in self._after.items():
            if result.verdict == "failed" and os.path.realpath(path) in result.read:
                return self._fault(command, os.path.relpath(command.source))  # and no fix was to blame
        if not readers:
            faults = (self._fault(c, f"{os.path.relpath(c.source)}, which includes it,") for c in tried)
            return next(filter(None, faults), "the sources that include it do not read it in this build")
        compiled = {command.source for command in readers}
        for name, users in sorted(self._header(path, after).users.items()):
            if compiled.isdisjoint(Path(user).resolve() for user in users):
                return f"none of the sources that were compiled uses {name}"
        return ""

    def _fault(self, command: CompileCommand, subject: str) -> str:
        before = self._before[command]
        if before.verdict == "failed":
            return f"{subject} did not compile before the fixes: {before.message}"
        result = self._after.get(command, before)
        return "" if result.verdict == "passed" else f"{subject} could not be compiled: {result.message}"

    def _skipped_arm(self, path: str) -> str:
        overlay = {**self._base, **self._changed(self._kept)}
        arms = changed_arms(path, self._tree.content(path), overlay[path])
        for command in self._readers(path):
            if arms:
                arms -= arms_read(self._compiler, command, overlay, arms)
        if not arms:
            return ""
        return f"this build skips the changed lines under `{min(arms).directive}`, at line {min(arms).line}"


def _has_read(result: Compiled, path: str) -> bool:
    return result.verdict == "passed" and os.path.realpath(path) in result.read
