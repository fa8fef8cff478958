"""Compile a source with some files' contents replaced, and write nothing into its tree."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import psutil

from opvet.cores import usable_cores
from opvet.errors import OpvetError
from opvet.files import cache_dir, write_atomically
from opvet.target import diagnostics
from opvet.target.command import CompileCommand, Invocation, invocation_of
from opvet.target.mirror import Mirror

TIME_LIMIT = 900.0  # seconds for one source; Paddle's largest CUDA files take minutes

Product = Literal["object", "library"]
_PRODUCT_FLAGS = {"object": ["-c"], "library": ["-shared", "-fPIC"]}
_HIDDEN_FLAGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CCC_OVERRIDE_OPTIONS")
_DEPENDENCY = re.compile(r"(?:\\ |\S)+")
_CACHE_VERSION = 1
T = TypeVar("T")
R = TypeVar("R")


class MissingCompiler(OpvetError):
    """The program that a command names cannot be run."""


class Compiled(NamedTuple):
    # "unknown" says nothing about the code: time ran out, or the compiler could not be made to read it.
    verdict: Literal["passed", "failed", "unknown"]
    message: str = ""  # with the user's own paths
    read: frozenset[str] = frozenset()  # the source and all that it includes, without links
    errors: tuple[tuple[str, int], ...] = ()  # paths without links, and lines


class _Stopped(Exception):
    def __init__(self, result: Compiled) -> None:
        self.result = result


class Compiler:
    """`include_dirs` and `flags` are added to every command. One object may be used from many threads."""

    def __init__(
        self,
        include_dirs: Iterable[str | os.PathLike[str]] = (),
        flags: Iterable[str] = (),
        *,
        jobs: int | None = None,
        cache: bool = True,
        time_limit: float = TIME_LIMIT,
    ) -> None:
        self._added = list(flags)
        for folder in map(Path, include_dirs):
            if not folder.is_dir():
                raise OpvetError(f"the include folder {folder} does not exist")
            self._added += ["-I", str(folder.absolute())]
        self._jobs = jobs or usable_cores()
        self._cache = cache_dir() / "compiled" if cache else None
        self._time_limit = time_limit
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
            except _Stopped as stopped:
                return stopped.result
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
            except _Stopped as stopped:
                return stopped.result

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Do work that compiles, `jobs` at a time."""
        pool = ThreadPoolExecutor(self._jobs)
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(cancel_futures=True)

    def _prepare(self, command: CompileCommand, overlay: Mapping[str, bytes], scratch: Path) -> _Attempt:
        try:
            invocation = invocation_of(command.with_flags(*self._added))
        except OpvetError as error:
            raise _Stopped(Compiled("unknown", str(error))) from error
        version = self._version(invocation.compiler)
        return _Attempt(invocation, version, command.folder, overlay, scratch.resolve(), self._time_limit)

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


class _Attempt:
    """One source and one overlay, in a scratch folder."""

    def __init__(
        self,
        invocation: Invocation,
        version: str,
        folder: Path,
        overlay: Mapping[str, bytes],
        scratch: Path,
        time_limit: float,
    ) -> None:
        self._invocation, self._version = invocation, version
        self._is_nvcc = "Cuda compiler driver" in version
        if self._is_nvcc and re.search(r'[$`"]', str(invocation.source)):
            raise _Stopped(Compiled("unknown", 'nvcc would give its path to a shell, which reads $, ` and "'))
        self._folder = folder if folder.is_dir() else scratch
        self._scratch, self._time_limit = scratch, time_limit
        self._mirror = Mirror(scratch / "mirror", overlay)
        self.made = scratch / "product"

    def scan(self) -> frozenset[str]:
        listing = self._scratch / "includes"
        while True:
            status, said = self._run(["-M", "-MT", "made", "-MF", str(listing)])
            if status or not listing.is_file():
                raise _Stopped(self._failure(status, said, frozenset()))
            read = [str(self._folder / name) for name in _dependencies(listing, self._is_nvcc)]
            if lost := next((path for path in read if not Path(path).exists()), None):
                raise _Stopped(Compiled("unknown", f"cannot find {lost}, which the compiler says it read"))
            if not (bypassed := self._mirror.bypassed(read)):
                return frozenset(map(self._mirror.real, read))
            if not self._mirror.take_in(path for path in read if path != os.devnull):
                reason = f"the compiler reads {bypassed[0]} from disk, by a path that opvet cannot redirect"
                raise _Stopped(Compiled("unknown", reason))

    def key(self, read: frozenset[str], product: Product) -> str:
        overlay = self._mirror.overlay
        contents = [
            (path, hashlib.sha256(overlay[path] if path in overlay else Path(path).read_bytes()).hexdigest())
            for path in sorted(read)
        ]
        hidden = list(map(os.environ.get, _HIDDEN_FLAGS))
        folder = "" if self._folder == self._scratch else self._folder
        parts = (_CACHE_VERSION, self._version, self._invocation, hidden, folder, product, contents)
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def build(self, read: frozenset[str], product: Product) -> Compiled:
        status, said = self._run([*_PRODUCT_FLAGS[product], "-o", str(self.made)])
        if status or not self.made.is_file():
            return self._failure(status, said, read)
        return Compiled("passed", read=read)

    def _failure(self, status: int, said: str, read: frozenset[str]) -> Compiled:
        places = diagnostics.error_places(said)
        errors = tuple((os.path.realpath(self._folder / path), line) for path, line in places)
        message = diagnostics.summary(said) or f"the compiler made nothing, and exited with {status}"
        is_cut_short = status <= 0 or re.search("Killed|No space left on device|[oO]ut of memory", said)
        return Compiled("unknown" if is_cut_short else "failed", message, read, errors)

    def _run(self, mode: list[str]) -> tuple[int, str]:
        compiler, flags, source = self._invocation
        # A precompiled header has the old contents in it, and is used only as the first include.
        first = ["-forward-unknown-to-host-compiler"] if self._is_nvcc else ["-include", os.devnull]
        placed = [self._mirror.place(word) if isinstance(word, Path) else word for word in (*flags, source)]
        environment = {**os.environ, "LC_ALL": "C", "TMPDIR": str(self._scratch), "CCACHE_DISABLE": "1"}
        with subprocess.Popen(
            [*compiler, *first, *placed, *mode],
            cwd=self._folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            try:
                said, _ = process.communicate(timeout=self._time_limit)
            except subprocess.TimeoutExpired:
                _kill(process.pid)
                reason = f"the compiler did not finish in {self._time_limit:g} seconds"
                raise _Stopped(Compiled("unknown", reason)) from None
        return process.returncode, self._mirror.original(diagnostics.plain(os.fsdecode(said)))


def _dependencies(listing: Path, is_nvcc: bool) -> Sequence[str]:
    """The files in a rule for make. nvcc escapes only spaces."""
    rule = os.fsdecode(listing.read_bytes()).replace("\\\n", " ").partition(":")[2]
    names = [name.replace("\\ ", " ") for name in _DEPENDENCY.findall(rule)]
    return names if is_nvcc else [name.replace("\\#", "#").replace("$$", "$") for name in names]


def _kill(pid: int) -> None:
    """A compiler's driver leaves the work to its children."""
    with contextlib.suppress(psutil.NoSuchProcess):
        driver = psutil.Process(pid)
        for process in [driver, *driver.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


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
