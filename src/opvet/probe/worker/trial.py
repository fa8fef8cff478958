"""A trial is one question put to Paddle: an oracle, a call, and the oracle's other arguments.

An oracle takes the call as a function and its inputs as arrays. It raises `Defect` for a wrong result,
lets out any error that Paddle should not have raised, and returns a reason where Paddle cleanly refused.
The repro script is the oracle's own source with those arguments.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from opvet.probe.worker.arrays import arrays_for
from opvet.probe.worker.binding import bind
from opvet.probe.worker.case import Call
from opvet.probe.worker.kit import Array, Function, evaluate


class NotRun(Exception):
    """The question could not be put. The argument says why."""


class NotApplicable(Exception):
    """The question does not arise for this call."""


@dataclass(frozen=True)
class Trial:
    oracle: Function
    call: Call
    arguments: dict[str, Any] = field(default_factory=dict)
    when: str = ""  # ends the finding's headline
    how: str = ""  # follows the call in the finding
    expected: str = "a result"  # for a crash or an error, where the oracle had no say
    severity: str = "error"
    raising_severity: str = "error"
    warns_of: str = ""  # a pattern for what may happen that is only a warning
    cause: str = ""  # set where whatever goes wrong is known to share its cause with other APIs
    huge: bool = False  # it gets more time and no poisoning, which would touch every page
    hurried: bool = False  # a huge trial that gets less time instead, and is not run if that is too little
    helpers: dict[str, Function] = field(default_factory=dict)  # arguments that are top-level functions

    def as_data(self) -> dict[str, Any]:
        helpers = {name: _path(function) for name, function in self.helpers.items()}
        return {**vars(self), "oracle": _path(self.oracle), "helpers": helpers}


def _path(function: Function) -> str:
    return f"{function.__module__}.{function.__name__}"


def baseline(call: Call) -> list[Array]:
    """The results of the call as it stands. A check means nothing if that does not run."""
    try:
        return evaluate(bind(call), arrays_for(call))
    except Exception as error:
        raise NotRun("the unchanged call is refused") from error


def runs(call: Call) -> bool:
    try:
        baseline(call)
    except NotRun:
        return False
    return True


def require_repeatable(call: Call) -> None:
    if call.reseed:
        raise NotRun("its result is random")


def error_summary(error: BaseException) -> str:
    """One line from an error that may hold a whole C++ stack."""
    text = str(error).rpartition("Error Message Summary:")[2].strip("-\n ")
    if "In user code:" in text:  # a static program's error starts with the Python stack that built the op
        text = re.split(r"\n\s*(?=\w+Error: )", text)[-1]
    place = re.findall(r"\(at (?:\S*?/)?(paddle/(?!paddle/)\S+:\d+)\)", text)
    text = " ".join(re.split(r"\s*\[Hint:|\s*\(at \S+:\d+\)", text)[0].split())
    text = text if len(text) <= 220 else text[:217] + "..."
    return f"{type(error).__name__}: {text}" + (f" (at {place[-1]})" if place else "")
