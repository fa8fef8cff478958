"""An operator's decomposition into primitives disagrees with its own kernels.

The compiler and higher-order gradients run the decomposed form, so the two must agree. The forward rule and
the backward rule are each tried, with static and dynamic shapes, on real input, with zeros, and on complex
input. The program's op list proves that something was decomposed. Where the gradients differ, finite
differences say which is wrong. A backward op that stays whole has no rule, which is a note.

Remedy: correct the rule in paddle/fluid/primitive, or write one and list it in the generator.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import paddle

from opvet.probe.worker.arrays import arrays_for
from opvet.probe.worker.binding import bind
from opvet.probe.worker.case import Call, Case, Operator
from opvet.probe.worker.kit import Array, Defect, Function, outputs_of, require_same, weights_of
from opvet.probe.worker.slopes import symmetric_inputs, with_zeros, wrong_slope
from opvet.probe.worker.static import static_run
from opvet.probe.worker.trial import NotApplicable, NotRun, Trial, baseline, require_repeatable
from opvet.probe.worker.variations import for_static_graph, in_double, is_complex
from opvet.target.compat import use_decomposition


def plan(operator: Operator, settings: dict[str, Any]) -> Iterator[tuple[Call, dict[str, Any]]]:
    if operator.in_place and operator.twin:
        return  # a static program holds the twin's op
    noted: set[tuple[str, ...]] = set()
    for variant in operator.variants:
        call, wrt = variant.call, variant.gradients
        if not variant.kernels or (variant.kind == "dtype" and not is_complex(call)):
            continue
        call = in_double(call) if variant.kernels else call
        first = variant.kernels not in noted
        if wrt and first:
            yield call, {"wrt": wrt, "ask": "rule"}
        noted.add(variant.kernels)
        yield call, {"wrt": wrt, "ask": "static"}
        if variant.kind != "dtype":
            yield call, {"wrt": wrt, "ask": "dynamic"}
        if wrt and first:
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
    seen = [native]
    for forward in (False, True) if wrt else (True,):
        try:
            ops = decomposed_run(function, inputs, wrt, weights, dynamic, forward, run=False)[0]
        except Exception:
            ops = None  # the trial shows the error
        if ops not in seen:
            seen.append(ops or [])
            how = "decomposed" if forward else "with its backward decomposed"
            more = {"dynamic": dynamic, "forward": forward, "symmetric": symmetric_inputs(call)}
            yield Trial(
                decomposition_agrees, call, {**arguments, **more}, when, how, "what the native op gives"
            )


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
    require_same("gives a wrong result when decomposed", got, want)
    try:
        require_same("", [decomposed.get(i, 0 * native[i]) for i in native], list(native.values()))
    except Defect as difference:
        if difference.args[1].startswith("shapes"):
            raise Defect("gives a misshapen gradient when decomposed", *difference.args[1:]) from None
        # Two answers are both right at a kink.
        for gradients, fault in ((decomposed, "when decomposed"), (native, "unless decomposed")):
            if wrong := wrong_slope(
                plain, inputs, weights, {i: gradients.get(i, 0 * native[i]) for i in native}, symmetric
            ):
                raise Defect(f"gives a wrong gradient {fault}", *wrong) from None
    return None
