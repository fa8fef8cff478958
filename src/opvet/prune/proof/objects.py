"""Compile a pruned tree's sources against a wheel."""

import itertools
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from opvet.errors import OpvetError
from opvet.findings.phrases import plural
from opvet.prune.pruned import PrunedTree
from opvet.target.command import CompileCommand
from opvet.target.compiler import Compiler
from opvet.target.loadable import LoadableBuild
from opvet.target.symbols import ObjectSymbols, read_symbols

Progress = Callable[[str], None]
_PYTHONS = re.compile("_?Py")  # the interpreter that loads a library defines these


class KernelObject(NamedTuple):
    source: str  # its name in the tree
    command: CompileCommand
    path: Path
    symbols: ObjectSymbols  # mangled


class Library(NamedTuple):
    path: Path
    from_wheel: frozenset[str]  # the symbols that it takes from there
    missing: frozenset[str]  # those that nothing defines


class Uncompiled(NamedTuple):
    source: str
    message: str
    is_new: bool = False  # it compiled before pruning
    is_settled: bool = True  # the compiler ran to its end


class ObjectBuilder:
    """All that it writes, besides the compiler's cache, goes into `scratch`."""

    def __init__(
        self, tree: PrunedTree, build: LoadableBuild, compiler: Compiler, scratch: Path, progress: Progress
    ) -> None:
        self._tree, self._build, self._compiler = tree, build, compiler
        self._scratch, self._numbers = scratch, itertools.count()
        self._progress, self._telling = progress, threading.Lock()
        self.unpruned = cache(self._unpruned)

    def kept(self) -> tuple[list[KernelObject], list[Uncompiled]]:
        sources = list(filter(self._tree.is_for_cpu, self._tree.kept_sources()))
        finished = itertools.count(1)

        def work(source: str) -> KernelObject | Uncompiled:
            result = self._compile(source, pruned=True)
            if isinstance(result, Uncompiled) and result.is_settled and self._tree.changes:
                result = result._replace(is_new=isinstance(self._compile(source, pruned=False), KernelObject))
            verdict = "compiled" if isinstance(result, KernelObject) else "did not compile"
            with self._telling:
                self._progress(f"[{next(finished)}/{len(sources)}] {source} {verdict}")
            return result

        results = self._compiler.map(work, sources)
        objects = [each for each in results if isinstance(each, KernelObject)]
        return objects, [each for each in results if isinstance(each, Uncompiled)]

    def link(self, objects: Sequence[KernelObject]) -> Library:
        made = self._scratch / f"{next(self._numbers)}.so"
        # A source that another includes defines its functions twice.
        options = "-Wl,--allow-multiple-definition,--no-undefined,--warn-unresolved-symbols,--no-demangle"
        paths = {each.command: each.path for each in objects}
        linked = self._build.link(paths, made, [options, *self._compiler.added_flags])
        if linked.errors:
            raise OpvetError(f"cannot verify: the kept sources do not link:\n{linked.errors}")
        needed = frozenset(name.partition("@")[0] for name in read_symbols(made, mangled=True).needed)
        warned_of = set(re.findall(r"[\w.$]+", linked.output))
        missing = frozenset(name for name in needed & warned_of if not _PYTHONS.match(name))
        return Library(made, needed & self._build.exported, missing)

    def _unpruned(self, source: str) -> KernelObject | Uncompiled:
        self._progress(f"compiling {source} as it was, to see what it defined")
        return self._compile(source, pruned=False)

    def _compile(self, source: str, *, pruned: bool) -> KernelObject | Uncompiled:
        # A section for each function tells which of them makes a call.
        command = self._build.command_for(self._tree.root / source).with_flags("-ffunction-sections")
        # The folder is a part of the cache's key, so it must not be the user's.
        command = command._replace(folder=self._tree.root)
        path = self._scratch / f"{next(self._numbers)}.o"
        overlay = self._tree.overlay([str(command.source)], pruned=pruned)
        compiled = self._compiler.compile(command, overlay, path)
        # Only the compiler knows which other changed files a source includes.
        while not (included := self._tree.overlay(compiled.read, pruned=pruned)).keys() <= overlay.keys():
            overlay |= included
            compiled = self._compiler.compile(command, overlay, path)
        if compiled.verdict == "passed":
            return KernelObject(source, command, path, read_symbols(path, mangled=True))
        message = self._build.with_real_paths(compiled.message).replace(f"{self._tree.root}/", "")
        return Uncompiled(source, message, is_settled=compiled.verdict == "failed")


def cause_of(failure: Uncompiled) -> str:
    """One line. That for a missing header is the same for every source that lacks it."""
    lines = failure.message.splitlines()
    return lines[-1] if " is missing: " in lines[-1] else lines[0]


def describe_unverified(failures: Sequence[Uncompiled]) -> Iterator[str]:
    groups = defaultdict(list)
    for failure in failures:
        groups[failure.is_settled, cause_of(failure)].append(failure.source)
    for (is_settled, cause), sources in groups.items():
        verdict = "did not compile before pruning either" if is_settled else "could not be compiled"
        yield f"{plural(len(sources), 'source')} {verdict} ({cause}): {', '.join(sources)}"
