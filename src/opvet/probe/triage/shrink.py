"""Make a failing case simpler, keeping its cause."""

import re
from collections.abc import Iterator
from dataclasses import replace

from opvet.probe.engine.cause import likeness
from opvet.probe.engine.outcome import run_case
from opvet.probe.engine.supervisor import Worker
from opvet.probe.model.arrays import is_drawn
from opvet.probe.model.call import Call, TensorSpec, holds_tensor
from opvet.probe.model.conditions import with_dtype, without_option
from opvet.probe.model.death import BY_LIMIT
from opvet.probe.model.expectations import MOST_VALUES_LISTED
from opvet.probe.model.failure import Failure
from opvet.probe.model.program import Program

_SMALL = 2  # size 1 broadcasts, which changes what a call means


def can_shrink(failure: Failure) -> bool:
    program = failure.trial.program
    is_only_built = program.static is not None and not program.static.runs
    is_vast = program.huge and not (is_only_built or (program.call.is_users and not program.shapes))
    is_slow = failure.kind in (*BY_LIMIT, "device") or is_vast
    return failure.recurs and not is_slow and failure.severity != "note"  # a note is about the op


def shrink(worker: Worker, failure: Failure) -> Failure:
    """The passes repeat until none of them gains anything."""
    if not can_shrink(failure):
        return failure
    tried, best = {failure.case.program.text}, failure
    while simpler := _one_step(worker, best, tried):
        best = simpler
    return best


def _one_step(worker: Worker, failure: Failure, tried: set[str]) -> Failure | None:
    program = failure.case.program
    # Shrunk until its result is empty, as by a filter wider than its input, a call is another case.
    needs_results = failure.case.check.needs_results
    for simplify in (_fewer_conditions, _smaller_sizes, _fewer_options, _drawn_values, _plain_gradient):
        for candidate in simplify(program):
            if candidate.text in tried or _complexity(candidate) >= _complexity(program):
                continue
            tried.add(candidate.text)
            changes_call = candidate.call is not program.call
            case = replace(failure.case, program=candidate)
            simpler = run_case(worker, case, needs_results=needs_results and changes_call).failure
            if simpler and _gist(simpler) == _gist(failure):
                return simpler
    return None


def _complexity(program: Program) -> tuple[int, ...]:
    call = program.call
    listed = sum(spec.size for spec in call.tensors if not is_drawn(spec))
    conditions = len(program.views) + len(program.frozen) + bool(program.wrt) + call.is_complex
    return conditions, len(call.kwargs), call.size, listed, bool(program.wrt) and program.backward.varied


def _gist(failure: Failure) -> object:
    words = re.sub(r"[-\d, ]+", "", failure.happened) if failure.kind == "raises" else failure.fault
    return likeness(failure), words


def _fewer_conditions(program: Program) -> Iterator[Program]:
    yield program.forward
    yield replace(program, views=())
    yield replace(program, wrt=tuple(sorted([*program.wrt, *program.frozen])))
    yield from (replace(program, wrt=tuple(sorted([*program.wrt, i]))) for i in program.frozen)
    if program.call.is_complex:
        is_double = any(spec.dtype == "complex128" for spec in program.call.tensors)
        yield replace(program, call=with_dtype(program.call, "float64" if is_double else "float32"))


def _smaller_sizes(program: Program) -> Iterator[Program]:
    call, floor = program.call, max(_SMALL, program.call.least_size())
    large = sorted((d for d in call.dimensions if call.size_of(d) > floor), key=call.size_of, reverse=True)
    smallest = call
    for dimension in large:
        smallest = smallest.resized(dimension, floor)
    yield replace(program, call=smallest)
    for dimension in large:
        for size in (floor, max(floor, call.size_of(dimension) // 2)):
            yield replace(program, call=call.resized(dimension, size))


def _fewer_options(program: Program) -> Iterator[Program]:
    for name, value in program.call.kwargs.items():
        if not holds_tensor(value) and name != "data_format":
            yield without_option(program, name)


def _drawn_values(program: Program) -> Iterator[Program]:
    """Long lists of values give way to one expression."""
    call = program.call
    long = [i for i, spec in enumerate(call.tensors) if _is_long_list(spec)]
    for chosen in [long, *([i] for i in long)]:
        yield replace(program, call=_drawn(call, chosen))


def _is_long_list(spec: TensorSpec) -> bool:
    return spec.floating and spec.form == "" and spec.size > MOST_VALUES_LISTED and not is_drawn(spec)


def _drawn(call: Call, inputs: list[int]) -> Call:
    tensors = list(call.tensors)
    for i in inputs:
        low, high = (float(f"{bound:.2g}") for bound in (tensors[i].low, tensors[i].high))
        tensors[i] = replace(tensors[i], values=None, low=low, high=high, form="drawn")
    return call.with_tensors(tensors)


def _plain_gradient(program: Program) -> Iterator[Program]:
    yield replace(program, backward=replace(program.backward, varied=False))
