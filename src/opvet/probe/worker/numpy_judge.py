"""What NumPy makes of a call: its function of that name, an elementwise rule, a formula or the pool."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from opvet.probe.model.arrays import Array, arrays_for, incoming_gradient
from opvet.probe.model.call import Call, family, is_custom, short_name
from opvet.probe.model.program import Program
from opvet.probe.worker.numpy_twin import numpy_answer
from opvet.probe.worker.pools import attributes_of, pool_of
from opvet.reference.elementwise import elementwise_backward, elementwise_forward
from opvet.reference.formulas import FORMULAS
from opvet.reference.lookup import elementwise_rules
from opvet.reference.pooling import pool_forward
from opvet.reference.precision import to_double

if TYPE_CHECKING:
    from opvet.probe.worker.lab import Lab


@dataclass(frozen=True)
class NumPyJudge:
    compute: Callable[[Call], list[Array]]
    is_twin: bool  # NumPy's own function, which works in the call's dtype; the others work in float64
    name: str = "NumPy"

    def answer(self, call: Call) -> list[Array] | None:
        try:
            return self.compute(call)
        except Exception:  # each has its own way to refuse
            return None


def judge_for(numpy_name: str, ordinary: Call, lab: Lab) -> NumPyJudge | None:
    """The first that agrees with Paddle on this ordinary call. A name alone proves nothing."""
    seen = lab.attempt(Program(ordinary))
    for judge in () if seen.error else candidates(numpy_name, ordinary.api):
        answer = judge.answer(ordinary)
        if answer and all(map(_is_close, answer, seen.results)):
            return judge
    return None


def candidates(numpy_name: str, api: str) -> Iterator[NumPyJudge]:
    name = "" if is_custom(api) else family(api)
    if numpy_name:
        yield NumPyJudge(partial(numpy_answer, numpy_name), is_twin=True)
    if rule := elementwise_rules().get(name):
        yield NumPyJudge(
            partial(_by_formula, lambda *x, **options: elementwise_forward(rule, x, **options)), False
        )
    if formula := FORMULAS.get(name):
        yield NumPyJudge(partial(_by_formula, formula), False)
    if (pool := pool_of(api)) and pool.kind != "lp":  # whose powers overflow everywhere
        yield NumPyJudge(
            lambda call: [pool_forward(arrays_for(call)[0], pool.kind, **attributes_of(call))], False
        )


def rule_gradients(program: Program, shape: tuple[int, ...]) -> list[Array] | None:
    """By input, where an elementwise rule takes the call. `shape` is the result's."""
    call = program.call
    if call.is_custom or not (rule := elementwise_rules().get(short_name(call.api))):
        return None
    incoming = incoming_gradient(shape, "float64", program.backward.varied)
    try:
        return elementwise_backward(rule, arrays_for(call), incoming, **call.kwargs)
    except (TypeError, ValueError):
        return None


def _by_formula(formula: Callable[..., Any], call: Call) -> list[Array]:
    args, kwargs = call.fill([to_double(a) if a.dtype.kind == "f" else a for a in arrays_for(call)])
    return [np.asarray(formula(*args, **kwargs))]


def _is_close(wanted: Array, got: Array) -> bool:
    return got is not None and wanted.shape == got.shape and np.allclose(wanted, got, 1e-4, 1e-5, True)
