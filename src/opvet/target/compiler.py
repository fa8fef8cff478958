"""Compile a source with some files' contents replaced, and write nothing into its tree."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from opvet.cores import usable_cores
from opvet.errors import OpvetError
from opvet.files import cache_dir, write_atomically
from opvet.target.attempt import Attempt, Compiled, EarlyResult, Product
from opvet.target.command import CompileCommand, invocation_of

TIME_LIMIT = 900.0  # seconds for one source; Paddle's largest CUDA files take minutes

T = TypeVar("T")
R = TypeVar("R")


class MissingCompiler(OpvetError):
    """The program that a command names cannot be run."""


class Compiler:
    """`include_dirs` and `flags` are added to every command."""

    def __init__(
        self,
        include_dirs: Iterable[str | os.PathLike[str]] = (),
        flags: Iterable[str] = (),
        *,
        jobs: int | None = None,
        cache: bool = True,
        time_limit: float = TIME_LIMIT,
    ) -> None:
        self.added_flags = list(flags)
        for folder in map(Path, include_dirs):
            if not folder.is_dir():
                raise OpvetError(f"the include folder {folder} does not exist")
            self.added_flags += ["-I", str(folder.absolute())]
        self._jobs = jobs or usable_cores()
        self._cache = cache_dir() / "compiled" if cache else None
        self._time_limit = time_limit
        self._cancelled = threading.Event()
        self._versions: dict[tuple[str, ...], str] = {}
        self._results: dict[str, Compiled] = {}

    def compile(
        self,
        command: CompileCommand,
        overlay: Mapping[str, bytes] | None = None,
        output: Path | None = None,
        product: Product = "object",
    ) -> Compiled:
        """`overlay` maps absolute paths to what stands in for them. The product is kept only at `output`."""
        with tempfile.TemporaryDirectory(prefix="opvet-") as scratch:
            try:
                run = self._prepare(command, overlay or {}, Path(scratch))
                # The includes are sought afresh each time, so a new header that hides another is seen too.
                read = run.scan()
                key = run.key(read, product)
                if known := self._recall(key, read, output):
                    return known
                result = run.build(read, product)
            except EarlyResult as early:
                return early.result
            made = run.made if output and result.verdict == "passed" else None
            if output and made:
                shutil.copyfile(made, output)
            self._remember(key, result, made)
            return result

    def scan(self, command: CompileCommand, overlay: Mapping[str, bytes]) -> Compiled:
        """Run only the preprocessor, to learn what is read."""
        with tempfile.TemporaryDirectory(prefix="opvet-") as scratch:
            try:
                return Compiled("passed", read=self._prepare(command, overlay, Path(scratch)).scan())
            except EarlyResult as early:
                return early.result

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Do work that compiles, `jobs` at a time."""
        pool = ThreadPoolExecutor(self._jobs)
        try:
            return list(pool.map(work, items))
        finally:
            # After Ctrl-C or an error, work that has begun must not go on compiling for minutes.
            self._cancelled.set()
            pool.shutdown(cancel_futures=True)
            self._cancelled.clear()

    def _prepare(self, command: CompileCommand, overlay: Mapping[str, bytes], scratch: Path) -> Attempt:
        try:
            invocation = invocation_of(command.with_flags(*self.added_flags))
        except OpvetError as error:
            raise EarlyResult(Compiled("unknown", str(error))) from error
        version = self._version(invocation.compiler)
        return Attempt(
            invocation, version, command.folder, overlay, scratch.resolve(), self._time_limit, self._cancelled
        )

    def _version(self, compiler: tuple[str, ...]) -> str:
        if compiler not in self._versions:
            try:
                asked = subprocess.run(
                    [*compiler, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=60
                )
                status = Path(shutil.which(compiler[0]) or compiler[0]).stat()
            except (OSError, subprocess.TimeoutExpired) as error:
                raise MissingCompiler(_how_to_install(compiler[0])) from error
            self._versions[compiler] = f"{status.st_size} {status.st_mtime_ns} {os.fsdecode(asked.stdout)}"
        return self._versions[compiler]

    def _recall(self, key: str, read: frozenset[str], output: Path | None) -> Compiled | None:
        if key in self._results and not output:
            return self._results[key]
        if self._cache is None:
            return None
        try:
            passed, message, errors = json.loads((self._cache / f"{key}.json").read_bytes())
            if passed and output:
                shutil.copyfile(self._cache / f"{key}.out", output)
            return Compiled("passed" if passed else "failed", message, read, tuple(map(tuple, errors)))
        except (OSError, ValueError, TypeError):
            return None

    def _remember(self, key: str, result: Compiled, made: Path | None) -> None:
        if result.verdict == "unknown":
            return
        self._results[key] = result
        # A failure that names no line may be the machine's fault.
        if self._cache is None or (result.verdict == "failed" and not result.errors):
            return
        with contextlib.suppress(OSError):
            if made:
                write_atomically(self._cache / f"{key}.out", made.read_bytes())
            stored = [result.verdict == "passed", result.message, result.errors]
            write_atomically(self._cache / f"{key}.json", json.dumps(stored).encode())


def _how_to_install(program: str) -> str:
    if "nvcc" in Path(program).name:
        return (
            f"compiling CUDA needs nvcc, and {program} cannot be run; install the CUDA toolkit, which needs "
            "no GPU. With --python, NVCC or CUDACXX may name it"
        )
    return (
        f"compiling needs a C++ compiler, and {program} cannot be run; install it, such as g++. "
        "With --python, CXX may name it"
    )
