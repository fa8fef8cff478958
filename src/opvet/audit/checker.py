"""Run the rules over the files that the cache does not cover, on all cores."""

import gc
import multiprocessing
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

from opvet.audit import cache
from opvet.audit.api import Diagnostic, Function, Project, Rule, Unit, all_rules
from opvet.audit.config import Config
from opvet.audit.operators import OpCatalogs
from opvet.audit.results import FileResult
from opvet.cores import usable_cores
from opvet.errors import OpvetError
from opvet.source.files import is_header
from opvet.source.function import Scopes
from opvet.source.tree import SourceTree

PROJECT = ""  # stands where a file's path would, for the rules that run once
_FILES_PER_TASK = 16


class Checker:
    """Checks files one by one, keeping the headers' index between them."""

    def __init__(
        self,
        tree: SourceTree,
        files: Sequence[str],
        paths: tuple[Path, ...],
        rules: Sequence[str],
        config: Config,
        callers: Sequence[str] = (),
    ) -> None:
        self.tree = tree
        self.files = files
        self.callers = callers  # checked only for what they show of `files`
        self.paths = paths
        self.rules = rules
        self.config = config
        self.scopes = Scopes(tree)
        self.catalogs = OpCatalogs(self.scopes)

    def check(self, paths: Sequence[str]) -> list[tuple[str, str]]:
        """Each path, and its result as the cache stores it."""
        with deep_stack():
            results = [self._file(path) if path else self._project() for path in paths]
        if PROJECT in paths:
            gc.collect(0)  # the registry is made of cycles, and the files that follow can use its memory
        return [(path, result.dumps(self.tree)) for path, result in zip(paths, results, strict=True)]

    def still_holds(self, path: str, result: FileResult) -> bool:
        """Whether all that a cached result consulted, beyond what its key covers, is as it was."""
        return all(
            (cache.state(name) if path == PROJECT else self.catalogs.state(path, name)) == was
            for name, was in result.watched.items()
        )

    def _chosen(self, subject: str) -> list[Rule]:
        return [rule for name in self.rules if (rule := all_rules()[name]).subject == subject]

    def _project(self) -> FileResult:
        project, result = Project(self.tree.root, tuple(map(Path, self.files)), self.paths), FileResult()
        for rule in self._chosen("project"):
            for diagnostic in rule.check(project):
                result.add(rule, diagnostic)
        result.gaps = project.gaps
        result.watched = {path: cache.state(path) for path in project.watched}
        return result

    def _file(self, path: str) -> FileResult:
        scope, result = self.scopes.scope(path), FileResult()
        unit, file = Unit(scope, self.config, self.rules, self.catalogs), scope.file
        unit.unread += [(file.line_of(start), file.line_of(end - 1), why) for start, end, why in file.unread]
        for rule in self._chosen("file"):
            with unit.contained():
                for diagnostic in rule.check(unit):
                    result.add(rule, diagnostic)
        function_rules = self._chosen("function")
        for function in scope.functions:
            unit.unread += function.unread()
            for rule in function_rules:
                with unit.contained(function):
                    for diagnostic in rule.check(function):
                        result.add(rule, _identified(diagnostic, function))
        result.followed, result.unfollowed = sorted(unit.followed), sorted(unit.unfollowed)
        result.watched = {name: self.catalogs.state(path, name) for name in sorted(unit.consulted)}
        result.unread = sorted(set(unit.unread))
        unit.release()
        if not is_header(path) and not self.tree.is_included(path):
            self.scopes.forget(path)
        return result


def _identified(diagnostic: Diagnostic, function: Function) -> Diagnostic:
    if diagnostic.identity:
        return diagnostic
    code = function.file.code_at(diagnostic.site.line) if diagnostic.site.path == function.path else ""
    return replace(diagnostic, identity=(function.qualified_name, "".join(code.split())))


@contextmanager
def deep_stack() -> Iterator[None]:
    """For long `else if` chains."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, 3000))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@contextmanager
def paused_collector() -> Iterator[None]:
    """With millions of small objects alive, the cycle collector's passes would take a fifth of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def check_all(checker: Checker, *, jobs: int | None, use_cache: bool) -> tuple[dict[str, FileResult], int]:
    """The result for each file and for PROJECT, and how many files came from the cache."""
    keys = _keys(checker)
    stored = cache.load(keys.values()) if use_cache else {}
    results = {
        path: FileResult.loads(stored[key], checker.tree) for path, key in keys.items() if key in stored
    }
    results = {path: result for path, result in results.items() if checker.still_holds(path, result)}
    cached = len(results.keys() & set(checker.files))
    fresh = {}
    for path, text in _compute(
        checker, [path for path in keys if path not in results], jobs or usable_cores()
    ):
        fresh[keys[path]], results[path] = text, FileResult.loads(text, checker.tree)
    if use_cache and fresh:
        cache.store(fresh)
    return {path: results[path] for path in keys}, cached


def _keys(checker: Checker) -> dict[str, str]:
    tree, config = checker.tree, checker.config
    subjects = Counter(all_rules()[name].subject for name in checker.rules)
    base = cache.digest(cache.code_digest(), checker.rules, config.sizes, config.check_dispatch)
    paths = sorted([*checker.files, *checker.callers])
    keys = {path: f"{base}{tree.digest(path):x}{tree.relative(path)!a}" for path in paths}
    own = [keys[path] for path in checker.files]
    project = {PROJECT: cache.digest(base, tree.root, checker.paths, own)} if subjects["project"] else {}
    return project | (keys if subjects["file"] or subjects["function"] else {})


def _compute(checker: Checker, paths: list[str], jobs: int) -> Iterator[tuple[str, str]]:
    # Files of one name, such as a kernel's header and its CPU and GPU sources, share the most headers.
    files = sorted(filter(None, paths), key=lambda path: path.rpartition("/")[2])
    tasks = [[PROJECT]] if PROJECT in paths else []
    tasks += [files[at : at + _FILES_PER_TASK] for at in range(0, len(files), _FILES_PER_TASK)]
    if jobs == 1 or len(files) <= _FILES_PER_TASK or multiprocessing.current_process().daemon:
        yield from chain.from_iterable(map(checker.check, tasks))
        return
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(min(jobs, len(tasks)), context, _adopt, (checker,))
    try:
        yield from chain.from_iterable(pool.map(_check, tasks))
    except BrokenProcessPool as error:
        raise OpvetError("a worker process died, perhaps for want of memory; try fewer --jobs") from error
    finally:
        pool.shutdown(cancel_futures=True)


_adopted: list[Checker] = []


def _adopt(checker: Checker) -> None:
    _adopted.append(checker)
    gc.disable()
    gc.freeze()  # so that no collection copies the pages that it shares with its parent


def _check(paths: Sequence[str]) -> list[tuple[str, str]]:
    return _adopted[0].check(paths)
