"""From the failures with one cause to a small case and a script that is seen to fail."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opvet.probe.knowledge import short_name
from opvet.probe.outcome import Failure
from opvet.probe.repro import write_script
from opvet.probe.shrink import shrink
from opvet.probe.supervisor import Death, Worker

_MOST_CANDIDATES = 3


@dataclass(frozen=True)
class Evidence:
    cause: str
    failure: Failure | None  # None where no script showed it
    script: str = ""


def investigate(worker: Worker, failures: Sequence[Failure]) -> Evidence:
    for original in sorted(failures, key=plainness)[:_MOST_CANDIDATES]:
        worker.refresh()
        smaller = shrink(worker, original)
        for failure in [smaller] if smaller is original else [smaller, original]:
            script = write_script(failure)
            if _script_fails_alike(worker, script, failure):
                return Evidence(original.cause, failure, script)
    return Evidence(failures[0].cause, None)


def plainness(failure: Failure) -> tuple[object, ...]:
    """Sorts first the failure that shows its cause most directly."""
    call = failure.case.call
    indirect = call.api.startswith("paddle.Tensor.") + call.api.endswith("_")
    size = sum(spec.size for spec in call.tensors)
    namesake = {short_name(call.api), f"{short_name(call.api)}_grad"} & set(failure.kernels)
    return (
        not failure.sole_kernel,
        failure.may_be_heap_damage,
        len(failure.kernels),
        not any(spec.dtype in ("float32", "float64") for spec in call.tensors),
        not namesake,
        indirect,
        len(failure.trial["when"]),
        len(call.kwargs),
        len(call.api),
        size,
        failure.case.key,
    )


def _script_fails_alike(worker: Worker, script: str, failure: Failure) -> bool:
    with tempfile.TemporaryDirectory(prefix="opvet-") as folder:
        path = Path(folder, "repro.py")
        path.write_text(script, "utf-8")
        for _ in range(2):
            worker.refresh()
            try:
                error = str(worker.ask("script", path=str(path), huge=failure.trial["huge"]))
            except Death as death:
                if death.kind != "killed":
                    return death.kind == failure.kind
            else:
                expected = "Defect" if failure.kind == "wrong" else failure.happened.partition(":")[0]
                return error.startswith(f"{expected}:")
    return False
