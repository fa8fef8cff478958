"""Make a failing case smaller, keeping its cause."""

import re
from collections.abc import Iterator
from dataclasses import replace

from opvet.probe import knowledge
from opvet.probe.outcome import Failure, run_case
from opvet.probe.supervisor import Death, Worker
from opvet.probe.worker.case import Call

_MOST_ATTEMPTS = 10
_SMALL = 2  # size 1 broadcasts, which changes what a call means


def shrink(worker: Worker, failure: Failure) -> Failure:
    if failure.trial["huge"] or failure.kind in ("hang", "memory"):
        return failure  # each attempt would take seconds
    if failure.severity == "note":
        return failure  # it is about the op, whatever the call
    tried = {failure.case.key}
    while len(tried) <= _MOST_ATTEMPTS:
        cases = (replace(failure.case, call=call) for call in _smaller(failure.case.call))
        case = next((case for case in cases if case.key not in tried), None)
        if case is None:
            break
        tried.add(case.key)
        if knowledge.why_exempt(case) or not _is_ordinary(worker, case.call):
            continue
        smaller = run_case(worker, case).failure
        if smaller and (smaller.cause, _gist(smaller)) == (failure.cause, _gist(failure)):
            failure = smaller
    return failure


def _is_ordinary(worker: Worker, call: Call) -> bool:
    """Shrunk until its result is empty, as by a filter wider than its input, a call is another case."""
    try:
        return bool(worker.ask("has_results", call=call))
    except Death:
        return False


def _gist(failure: Failure) -> str:
    return re.sub(r"[-\d, ]+", "", failure.happened) if failure.kind == "raises" else failure.fault


def _smaller(call: Call) -> Iterator[Call]:
    floor = max(_SMALL, call.least_size())
    for dimension in sorted(call.dimensions, key=call.size_of, reverse=True):
        size = call.size_of(dimension)
        if size > floor:
            yield call.resized(dimension, floor)
        if size // 2 > floor:
            yield call.resized(dimension, size // 2)
    for name, value in call.kwargs.items():
        if not Call("", (value,)).tensors and name != "data_format":
            yield replace(call, kwargs={other: v for other, v in call.kwargs.items() if other != name})
