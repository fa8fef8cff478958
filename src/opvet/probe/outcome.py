"""How a case ended, and for a failure, what caused it."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opvet.findings.model import finding_id
from opvet.probe.knowledge import family, short_name
from opvet.probe.settings import REPLAY
from opvet.probe.supervisor import Death, Worker
from opvet.probe.worker.case import NEEDS_MEMORY, NEEDS_NAMING, PLUMBING_KERNELS, Call, Case, dumps, loads

STATUSES = ("passed", "failed", "refused", "not_run")

_LOSS_REDUCTIONS = {"mean", "mean_all"}
_MISSING_KERNEL = re.compile(r"(kernel `|data type error for op: )(?P<kernel>\w+)(` is not registered|,)")
_OPERATOR_SOURCE = re.compile(r"\(at (paddle/phi/(?:kernels|infermeta)/\S+):\d+\)$")
_VERBS = {
    "signal": "dies",
    "exit": "exits",
    "hang": "hangs",
    "memory": "exhausts memory",
    "raises": "raises an error",
}


@dataclass(frozen=True)
class Failure:
    case: Case
    trial: dict[str, Any]  # the fields of worker.trial.Trial, with the oracle by name
    kind: str  # "wrong", "raises", "signal", "exit", "hang" or "memory"
    fault: str
    happened: str
    expected: str
    frame: str = ""
    kernels: tuple[str, ...] = ()
    sole_kernel: str = ""  # for a death: the one kernel that does the call's work, if there is one

    @property
    def severity(self) -> str:
        """A death is always an error."""
        lesser = self.trial.get("warns_of")
        if lesser and self.kind in ("wrong", "raises") and re.search(lesser, self.happened):
            return "warning"
        by_kind = {"wrong": self.trial["severity"], "raises": self.trial["raising_severity"]}
        return str(by_kind.get(self.kind, "error"))

    @property
    def may_be_heap_damage(self) -> bool:
        """Then the process dies at some later allocation, and where it dies says little."""
        late = not self.frame or self.happened == "SIGABRT" or self.trial.get("repeated", False)
        return self.kind == "signal" and late and not self.trial["huge"]

    @property
    def cause(self) -> str:
        """The same for failures that one fix would mend. It is the finding's id."""
        return finding_id(self.case.check, self.severity, *self._identity())

    def _identity(self) -> tuple[str, ...]:
        own = family(self.case.call.api)
        if self.kind not in ("wrong", "raises"):
            # The frame comes second, since a damaged heap kills in any frame.
            in_frame = self.kernels[0].removesuffix("_grad") if self.kernels else self.frame
            return self.kind, self.sole_kernel or in_frame or own
        if missing := _MISSING_KERNEL.search(self.happened):
            return "no kernel", missing["kernel"]
        if self.trial["cause"]:
            return "shared", self.trial["cause"]
        if self.kind == "wrong":
            return self.fault, _sole_kernel(self.case.call, self.kernels) or own
        place = _OPERATOR_SOURCE.search(self.happened)
        # The wording stands in for the line, which moves with every edit above it.
        wording = " ".join(re.findall(r"\b[a-z]+\b", self.happened)[:5])
        return (self.fault, place[1], wording) if place else (self.fault, own)

    @property
    def headline(self) -> str:
        api = self.case.call.api
        words = [short_name(api) if ":" in api else api, self.fault, self.trial["when"]]
        return " ".join(filter(None, words)) + (f" ({self.happened})" if self.kind == "signal" else "")


def _sole_kernel(call: Call, kernels: Sequence[str]) -> str:
    if not call.api.startswith("paddle."):
        return ""  # a user's op is not among the kernels, and is the first suspect
    working = set(kernels) - PLUMBING_KERNELS
    reductions = {"sum"} if call.kwargs.get("reduction") == "sum" else _LOSS_REDUCTIONS
    working = working - reductions or working
    return working.pop() if len(working) == 1 else ""


@dataclass(frozen=True)
class Outcome:
    status: str  # one of STATUSES, or "not_applicable"
    reason: str = ""
    failure: Failure | None = None
    doubtful: bool = False  # an earlier case, or something outside, may be to blame


def run_case(worker: Worker, case: Case) -> Outcome:
    return run_encoded(worker, dumps(case))


def run_encoded(worker: Worker, text: str) -> Outcome:
    try:
        reply = worker.ask("run", case=text)
    except Death as death:
        return _outcome_of_death(worker, loads(text), death)
    if reply["status"] != "failed":
        return Outcome(reply["status"], reply["reason"])
    case, trial, kernels = loads(text), reply["trial"], tuple(reply["kernels"])
    if reply["kind"] == "wrong":
        fault, happened, expected, *cause = reply["defect"]
        trial["cause"] = "".join(cause) or trial["cause"]
        failure = Failure(case, trial, "wrong", fault, happened, expected, kernels=kernels)
    else:
        fault = _VERBS["raises"] + (" in backward" if "backward" in reply["stack"] else "")
        if missing := _MISSING_KERNEL.search(reply["happened"]):
            kernels = (missing["kernel"],)
        failure = Failure(case, trial, "raises", fault, reply["happened"], trial["expected"], kernels=kernels)
    return Outcome("failed", failure.fault, failure)


def _outcome_of_death(worker: Worker, case: Case, death: Death) -> Outcome:
    if death.kind == "killed":
        return Outcome("not_run", f"its worker was killed from outside ({death.detail})", doubtful=True)
    if death.note is None:
        return Outcome("not_run", f"the process {_VERBS[death.kind]} on the unchanged call", doubtful=True)
    if death.kind in ("hang", "memory") and death.note["huge"]:
        # A huge tensor may honestly need more than it was given.
        slow = NEEDS_NAMING if death.note.get("hurried") else "it needs a longer --timeout"
        return Outcome("not_run", slow if death.kind == "hang" else NEEDS_MEMORY)
    in_backward = bool(re.search(r"^  File .* in backward$", death.log, re.MULTILINE))
    fault = _VERBS[death.kind] + (" in backward" if in_backward else "")
    frame, kernel = blame(death.log)
    kernels = (kernel,) if kernel else ()
    sole = ""
    if worker.settings.device == "cpu" and case.check != REPLAY:  # a device's process takes seconds to start
        with contextlib.suppress(Death):
            sole = _sole_kernel(case.call, worker.ask("kernels", call=case.call))
    failure = Failure(
        case, death.note, death.kind, fault, death.detail, death.note["expected"], frame, kernels, sole
    )
    return Outcome("failed", fault, failure)


def blame(log: str) -> tuple[str, str]:
    """From Paddle's C++ traceback: the frame that belongs to one operator, and its kernel's name."""
    stack = log.rpartition("C++ Traceback")[2].partition("Error Message Summary")[0]
    frames = [_bare(line) for line in re.findall(r"^\d+ +(.+)$", stack, re.MULTILINE)]
    apis = [m[1] for frame in frames if (m := re.fullmatch(r"paddle::experimental::([a-z]\w*)", frame))]
    kernels = [frame for frame in frames if re.fullmatch(r"phi::(\w+::)?\w+Kernel", frame)]
    if apis and not kernels:
        return f"paddle::experimental::{apis[-1]}", apis[-1].removesuffix("_")
    # The outermost kernel: inner ones, such as a fill, are shared by unrelated operators.
    return (kernels[0], apis[-1].removesuffix("_") if apis else "") if kernels else ("", "")


def _bare(signature: str) -> str:
    """A function's qualified name, without its return type, template arguments or parameters."""
    return (re.split(r"[<(]", signature)[0].split() or [""])[-1]


def confirm(worker: Worker, case: Case, first: Outcome) -> Outcome:
    """Run the case alone in a fresh process. A failure stands once two runs in a row agree on its cause."""
    previous = first
    for _ in range(2):
        worker.refresh()
        outcome = run_case(worker, case)
        if outcome.failure is None or (previous.failure and previous.failure.cause == outcome.failure.cause):
            return outcome
        previous = outcome
    return Outcome("not_run", "it fails in another way each time")
