"""Check a keep-list: run the models again with every other kernel erased from the live registry."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opvet.errors import OpvetError
from opvet.prune.tracer.logs import last_phase
from opvet.prune.tracer.session import ModelRun, Session
from opvet.target.compiler import Compiler
from opvet.target.wheel import WheelBuild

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
    build, library = WheelBuild(session.interpreter), session.scratch / "erase.so"
    [command] = build.commands_for(_SOURCE)
    # Use our own instances of inline functions. The wheel's need AVX-512, which not every CPU has.
    command = command.with_flags("-Wl,-Bsymbolic-functions")
    compiled = Compiler().compile(command, output=library, product="library")
    if compiled.verdict != "passed":
        raise OpvetError(f"--verify cannot compile against {build.include}:\n{compiled.message}")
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
