"""An operator's decomposition into primitives disagrees with its own kernels.

The compiler and higher-order gradients run the decomposed form, so the two must agree. The forward rule and
the backward rule are each tried, with static and dynamic shapes, on real input, with zeros, and on complex
input. The program's op list proves that something was decomposed. Where the gradients differ, finite
differences say which is wrong. A backward op that stays whole has no rule, which is a note.

Remedy: correct the rule in paddle/fluid/primitive, or write one and list it in the generator.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle

from opvet.probe.worker.arrays import arrays_for
from opvet.probe.worker.binding import bind
from opvet.probe.worker.case import Call, Case, Operator
from opvet.probe.worker.kit import Array, Defect, Function, evaluate, outputs_of, require_same, weights_of
from opvet.probe.worker.slopes import symmetric_inputs, with_zeros, wrong_slope
from opvet.probe.worker.static import static_run
from opvet.probe.worker.trial import NotApplicable, NotRun, Trial, baseline, require_repeatable
from opvet.probe.worker.variations import for_static_graph, in_double, is_complex
from opvet.target.compat import use_decomposition

_MOST_COMPOUND_FORMS = 2


def plan(operator: Operator, settings: dict[str, Any]) -> Iterator[tuple[Call, dict[str, Any]]]:
    if operator.is_wrapper and (operator.in_place or not settings["thorough"]):
        return  # a static program holds the ops of the API that it wraps
    counts: Counter[tuple[object, ...]] = Counter()
    for variant in operator.variants:
        call, wrt = in_double(variant.call), variant.gradients
        if not variant.computes or (variant.kind == "dtype" and not is_complex(call)):
            continue
        form = (variant.kernels, is_complex(call))
        counts[form] += 1
        first = counts[form] == 1
        if variant.is_compound and (not first or len(counts) > _MOST_COMPOUND_FORMS):
            continue  # each of its ops has its options tried under its own API
        yield call, {"wrt": wrt, "ask": "static"}
        if not is_complex(call) and (variant.kind != "option" or counts[form] % 2):
            yield call, {"wrt": wrt, "ask": "dynamic"}
        if wrt and first and not is_complex(call) and not variant.is_compound:
            yield call, {"wrt": wrt, "ask": "rule"}
            yield call, {"wrt": wrt, "ask": "zeros"}


def trials(case: Case) -> Iterator[Trial]:
    ask, wrt = case.params["ask"], list(case.params["wrt"])
    require_repeatable(case.call)
    eager = with_zeros(case.call) if ask == "zeros" else case.call
    baseline(eager)
    call, dynamic = for_static_graph(eager), ask == "dynamic"
    function, inputs = bind(call), arrays_for(call)
    weights = weights_of(bind(eager), inputs, wrt)
    try:
        native = static_run(function, inputs, wrt, weights, dynamic, run=False)[0]
    except Exception as error:
        raise NotRun("it cannot be built as a static program" + " of dynamic shape" * dynamic) from error
    arguments = {"plain": eager, "wrt": wrt}
    if ask == "rule":
        yield from _missing_rules(call, native, arguments)
        return
    when = {"dynamic": "with dynamic shapes", "zeros": "at zero"}.get(
        ask, "for complex input" * is_complex(call)
    )
    how = {False: "with its backward decomposed", True: "decomposed"}
    for forward in (False, True) if wrt else (True,):
        try:
            if forward:  # building no backward saves most of the time
                ops = decomposed_run(function, inputs, [], {}, dynamic, True, run=False)[0]
                unchanged = ops == native[: len(ops)]
            else:
                unchanged = (
                    decomposed_run(function, inputs, wrt, weights, dynamic, False, run=False)[0] == native
                )
        except Exception:
            unchanged = False  # the trial shows the error
        if not unchanged:
            more = {**arguments, "dynamic": dynamic, "forward": forward, "symmetric": symmetric_inputs(call)}
            yield Trial(decomposition_agrees, call, more, when, how[forward], "what the native op gives")


def _missing_rules(call: Call, native: list[str], arguments: dict[str, Any]) -> Iterator[Trial]:
    backward_ops = sorted({op for op in native if op.endswith("_grad")})
    if len(backward_ops) != 1:
        raise NotApplicable  # an API made of several ops leaves the note to the API of each
    (op,) = backward_ops
    yield Trial(
        has_rule,
        call,
        {**arguments, "op": op},
        how="then backward",
        severity="note",
        cause=op,
        expected="a rule",
    )


def decomposed_run(
    call: Function,
    inputs: list[Array],
    wrt: list[int],
    weights: Any,
    dynamic: bool,
    forward: bool,
    run: bool = True,
) -> tuple[list[str], list[Array], dict[int, Array]]:
    def decomposed_call(*values: Any) -> Any:
        outputs = outputs_of(call(*values))
        program = paddle.static.default_main_program()
        return list(paddle.decomposition.decompose(program, outputs)) if forward else outputs

    use_decomposition(True)
    try:
        return static_run(decomposed_call, inputs, wrt, weights, dynamic, run)
    finally:
        use_decomposition(False)


def has_rule(
    call: Function, inputs: list[Array], plain: Function, wrt: list[int], op: str
) -> Exception | None:
    try:
        ops = decomposed_run(call, inputs, wrt, weights_of(plain, inputs, wrt), False, True, run=False)[0]
    except Exception as refusal:
        return refusal
    if op in ops:
        raise Defect(f"has no composite rule for {op}", f"{op} stays whole", "primitive ops in its place")
    return None


def decomposition_agrees(
    call: Function,
    inputs: list[Array],
    plain: Function,
    wrt: list[int],
    dynamic: bool,
    forward: bool,
    symmetric: list[int],
) -> Exception | None:
    weights = weights_of(plain, inputs, wrt)
    try:
        _, want, native = static_run(call, inputs, wrt, weights, dynamic)
    except Exception as refusal:
        return refusal
    _, got, decomposed = decomposed_run(call, inputs, wrt, weights, dynamic, forward)
    if not all(np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-3, 1e-3, True) for a, b in zip(got, want)):
        for results, side in ((got, "when decomposed"), (want, "unless decomposed")):
            require_same(f"gives a wrong result {side}", results, evaluate(plain, inputs))
    try:
        require_same("", [decomposed.get(i, 0 * native[i]) for i in native], list(native.values()))
    except Defect as difference:
        if difference.args[1].startswith("shapes"):
            shared = "" if inputs[0].ndim else "0-D"  # the rules that they reach all widen it to 1-D
            raise Defect("gives a misshapen gradient when decomposed", *difference.args[1:], shared) from None
        # Two answers are both right at a kink.
        for gradients, fault in ((decomposed, "when decomposed"), (native, "unless decomposed")):
            if wrong := wrong_slope(
                plain, inputs, weights, {i: gradients.get(i, 0 * native[i]) for i in native}, symmetric
            ):
                raise Defect(f"gives a wrong gradient {fault}", *wrong) from None
    return None
