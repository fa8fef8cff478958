"""Check a keep-list: run the models again with every other kernel erased from the live registry."""

import hashlib
import os
import shlex
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opvet.errors import OpvetError
from opvet.files import cache_dir, write_atomically
from opvet.prune.tracer.logs import last_phase
from opvet.prune.tracer.session import ModelRun, Session

_SOURCE = Path(__file__).with_name("worker") / "erase.cc"


@dataclass(frozen=True)
class TraceVerification:
    passed: bool
    message: str


def verify_kernels(session: Session, baseline: ModelRun, kept: Iterable[str]) -> TraceVerification:
    """`kept` has each kernel as the live registry prints it."""
    pruned = session.run(eraser=str(_eraser(session)), kept=sorted(set(kept)))
    if pruned.failure and not last_phase(pruned.lines("stdout")):
        raise OpvetError(f"could not verify: {pruned.failure}")
    if pruned.failure:
        return TraceVerification(False, f"with only the listed kernels, {pruned.failure}")
    if not (difference := _first_difference(session, baseline, pruned)):
        return TraceVerification(True, "outputs are bit-identical with every other kernel erased")
    repeat = session.run()
    if unstable := repeat.failure or _first_difference(session, baseline, repeat):
        raise OpvetError(f"could not verify: two runs with every kernel already disagree: {unstable}")
    return TraceVerification(False, f"with only the listed kernels, {difference}")


def _eraser(session: Session) -> Path:
    """Compiling takes longer than running most models, so it is done once for each installed Paddle."""
    include = session.interpreter.paddle_dir / "include"
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    headers = sorted((str(path), path.stat().st_ctime_ns) for path in include.glob("paddle/phi/core/*.h"))
    key = hashlib.sha256(repr((compiler, headers, _SOURCE.read_bytes())).encode()).hexdigest()[:32]
    if (cached := cache_dir() / f"erase-{key}.so").is_file():
        return cached
    library = _compile(compiler, include, session.scratch / "erase.so")
    with suppress(OSError):
        write_atomically(cached, library.read_bytes())
    return library


def _compile(compiler: list[str], include: Path, library: Path) -> Path:
    flags = ["-std=c++17", "-shared", "-fPIC", "-w", f"-I{include}", f"-I{include / 'third_party'}"]
    try:
        built = subprocess.run(
            [*compiler, *flags, _SOURCE, "-o", library], capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise OpvetError(
            f"--verify needs a C++17 compiler, and cannot run {compiler[0]}; install g++ or set CXX"
        ) from error
    if built.returncode:
        raise OpvetError(f"--verify cannot compile against {include}:\n{built.stderr[:2000]}")
    return library


def _first_difference(session: Session, expected: ModelRun, actual: ModelRun) -> str | None:
    for index, model in enumerate(session.models):
        pairs = zip(expected.outputs(index), actual.outputs(index), strict=True)
        for number, (old, new) in enumerate(pairs):
            if difference := describe_difference(old, new):
                return f"output {number} of {model.program} {difference}"
    return None


def describe_difference(old: NDArray[Any], new: NDArray[Any]) -> str | None:
    """None if the arrays have the same bits."""
    if (old.dtype, old.shape) != (new.dtype, new.shape):
        return f"is {new.dtype}{list(new.shape)} where it was {old.dtype}{list(old.shape)}"
    if old.tobytes() == new.tobytes():
        return None
    with np.errstate(all="ignore"):
        return f"differs by up to {np.abs(old.astype(complex) - new).max():.3g}"
