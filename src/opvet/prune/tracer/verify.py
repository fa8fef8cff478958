"""Check a keep-list: run the models again with every other kernel erased from the live registry."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from opvet.errors import OpvetError
from opvet.prune.tracer.logs import last_phase
from opvet.prune.tracer.outputs import describe_difference, first_difference, require_repeatable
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
    pruned = session.run(eraser=str(build_eraser(session)), kept=sorted(set(kept)))
    if pruned.failure and not last_phase(pruned.lines("stdout")):
        raise OpvetError(f"could not verify: {pruned.failure}")
    if pruned.failure:
        return TraceVerification(False, f"with only the listed kernels, {pruned.failure}")
    if not (difference := first_difference(session, baseline, pruned, describe_difference)):
        return TraceVerification(True, "outputs are bit-identical with every other kernel erased")
    require_repeatable(session, baseline, describe_difference)
    return TraceVerification(False, f"with only the listed kernels, {difference}")


def build_eraser(session: Session) -> Path:
    build, library = WheelBuild(session.interpreter), session.scratch / "erase.so"
    [command] = build.commands_for(_SOURCE)
    # Use our own instances of inline functions. The wheel's need AVX-512, which not every CPU has.
    command = command.with_flags("-Wl,-Bsymbolic-functions")
    compiled = Compiler().compile(command, output=library, product="library")
    if compiled.verdict != "passed":
        raise OpvetError(f"--verify cannot compile against {build.include}:\n{compiled.message}")
    return library
