"""The runs of a compiler on one source with one overlay."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Literal, NamedTuple

from opvet.processes import kill_with_children
from opvet.target import diagnostics
from opvet.target.command import Invocation
from opvet.target.mirror import Mirror

Product = Literal["object", "library"]
_PRODUCT_FLAGS = {"object": ["-c"], "library": ["-shared", "-fPIC"]}
_HIDDEN_FLAGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CCC_OVERRIDE_OPTIONS")
_DEPENDENCY = re.compile(r"(?:\\ |\S)+")
_CACHE_VERSION = 1


class Compiled(NamedTuple):
    # "unknown" says nothing about the code: time ran out, or the compiler could not be made to read it.
    verdict: Literal["passed", "failed", "unknown"]
    message: str = ""  # with the user's own paths
    read: frozenset[str] = frozenset()  # the source and all that it includes, without links
    errors: tuple[tuple[str, int], ...] = ()  # paths without links, and lines


class EarlyResult(Exception):
    """The attempt ended before the compiler could finish."""

    def __init__(self, result: Compiled) -> None:
        self.result = result


class Attempt:
    """All that it writes goes into `scratch`."""

    def __init__(
        self,
        invocation: Invocation,
        version: str,
        folder: Path,
        overlay: Mapping[str, bytes],
        scratch: Path,
        time_limit: float,
        cancelled: threading.Event,
    ) -> None:
        self._invocation, self._version = invocation, version
        self._is_nvcc = "Cuda compiler driver" in version
        if self._is_nvcc and re.search(r'[$`"]', str(invocation.source)):
            raise EarlyResult(
                Compiled("unknown", 'nvcc would give its path to a shell, which reads $, ` and "')
            )
        self._folder = folder if folder.is_dir() else scratch
        self._scratch, self._time_limit, self._cancelled = scratch, time_limit, cancelled
        self._mirror = Mirror(scratch / "mirror", overlay)
        self.made = scratch / "product"

    def scan(self) -> frozenset[str]:
        """The files that the source includes, once the changed ones are all read from the mirror."""
        listing = self._scratch / "includes"
        while True:
            status, said = self._run(["-w", "-M", "-MT", "made", "-MF", str(listing)])
            if status or not listing.is_file():
                raise EarlyResult(self._failure(status, said, frozenset()))
            read = [str(self._folder / name) for name in _dependencies(listing, self._is_nvcc)]
            if lost := next((path for path in read if not Path(path).exists()), None):
                raise EarlyResult(Compiled("unknown", f"cannot find {lost}, which the compiler says it read"))
            if not (bypassed := self._mirror.bypassed(read)):
                return frozenset(map(self._mirror.real, read))
            if not self._mirror.take_in(path for path in read if path != os.devnull):
                reason = f"the compiler reads {bypassed[0]} from disk, by a path that opvet cannot redirect"
                raise EarlyResult(Compiled("unknown", reason))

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
                said = self._wait(process)
            except BaseException:
                kill_with_children(process.pid)
                raise
        return process.returncode, self._mirror.original(diagnostics.plain(os.fsdecode(said)))

    def _wait(self, process: subprocess.Popen[bytes]) -> bytes:
        deadline = time.monotonic() + self._time_limit
        while not self._cancelled.is_set():
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.communicate(timeout=0.2)[0]
            if time.monotonic() > deadline:
                reason = f"the compiler did not finish in {self._time_limit:g} seconds"
                raise EarlyResult(Compiled("unknown", reason))
        raise CancelledError


def _dependencies(listing: Path, is_nvcc: bool) -> Sequence[str]:
    """The files in a rule for make. nvcc escapes only spaces."""
    rule = os.fsdecode(listing.read_bytes()).replace("\\\n", " ").partition(":")[2]
    names = [name.replace("\\ ", " ") for name in _DEPENDENCY.findall(rule)]
    return names if is_nvcc else [name.replace("\\#", "#").replace("$$", "$") for name in names]
