"""Calls and values as text: as Python for a script, and in short for a person."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opvet.probe.model.call import (
    SET_ITEM,
    TRAINING_STEPS,
    Call,
    CurrentPlace,
    DType,
    Inner,
    TensorSpec,
    is_layer,
    is_optimizer,
    map_leaves,
)
from opvet.probe.model.program import Program

CURRENT_PLACE = "paddle.framework._current_expected_place()"
_MOST_VALUES_SHOWN = 6


class _Code(str):
    """Text that stands in a container's repr as it is."""

    def __repr__(self) -> str:
        return str(self)


def literal(value: Any) -> str:
    """Python source for plain data."""
    return repr(map_leaves(value, lambda leaf: _Code(_leaf_literal(leaf)), _inner_literal))


def _inner_literal(inner: Inner) -> _Code:
    return _Code(f"{inner.api}({arguments_text(inner.args, inner.kwargs)})")


def arguments_text(args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    return ", ".join([*map(literal, args), *(f"{name}={literal(value)}" for name, value in kwargs.items())])


def _leaf_literal(value: Any) -> str:
    if isinstance(value, DType):
        return f"paddle.{value.name}"
    if isinstance(value, CurrentPlace):
        return CURRENT_PLACE
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    if isinstance(value, complex) and not np.isfinite(value):
        return f"complex({_leaf_literal(value.real)}, {_leaf_literal(value.imag)})"
    if isinstance(value, complex):
        return repr(value).strip("()")
    return "..." if value is Ellipsis else repr(value)


def describe(call: Call) -> str:
    """As calls/notation.py reads it."""
    return expression(call, [_tensor_text(spec) for spec in call.tensors], lambda api: api.rpartition(":")[2])


def describe_steps(program: Program) -> str:
    """What a program does besides its call."""
    names = [spec.name for spec in program.call.tensors]
    steps = []
    if is_optimizer(program.call.api):
        steps.append(f"for {TRAINING_STEPS} steps on those rows of an embedding")
    if is_layer(program.call.api):
        steps.append("as a layer with fixed weights")
    for layout in dict.fromkeys(layout for _, layout in program.views):
        inputs = ", ".join(names[i] for i, each in program.views if each == layout)
        steps.append(f"with {inputs} as {_with_article(layout)} view")
    steps += [f"with {t.name} at strides {list(t.strides)}" for t in program.call.tensors if t.strides]
    if program.shapes:
        steps.append(
            f"{'inferred for' if program.static else 'grown to'} {[list(s) for s in program.shapes]}"
        )
    steps += [f"with {flag}={value:d}" for flag, value in program.flags]
    steps += ["under to_static(full_graph=True)"] if program.to_static else []
    if amp := program.amp:
        steps.append(f"under {amp.level} {amp.dtype}" + ("" if amp.promote else " with use_promote=False"))
    if deployment := program.deployment:
        switches = {"oneDNN": deployment.onednn, "passes": deployment.passes}
        states = listed([f"{name} {'on' if is_on else 'off'}" for name, is_on in switches.items()])
        steps.append(f"in the predictor with {states}")
    elif program.static and not program.shapes:
        decomposed = {
            "": "as a static program",
            "backward": "with its backward decomposed",
            "all": "decomposed",
        }
        steps.append(decomposed[program.static.decomposed])
        steps += ["of dynamic shape"] if program.static.dynamic else []
        declared = dict.fromkeys(i for i, _ in program.static.unknown)
        steps += [f"with {names[i]} declared as {program.static_shape(i)}" for i in declared]
    if program.derivative:
        steps.append("the gradient of its squared sum")
    steps += [f"taking the magnitude of output {k}" for k in program.magnitudes]
    return ", ".join([*steps, _describe_backward(program, names)] if program.wrt else steps)


def _describe_backward(program: Program, names: list[str]) -> str:
    backward, words = program.backward, []
    if backward.only is not None:
        words.append(f"through output {backward.only} only")
    if backward.zeroed:
        words.append(f"with no gradient for output {listed(list(map(str, backward.zeroed)))}")
    if backward.layout:
        words.append(f"from {_with_article(backward.layout)} gradient")
    if program.frozen:
        words.append(f"to {listed([names[i] for i in program.wrt])} alone")
    return " ".join(["backward", *words]) if words else "then backward"


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _with_article(layout: str) -> str:
    return f"an {layout}" if layout == "offset" else f"a {layout}"


def _tensor_text(spec: TensorSpec) -> str:
    has_special = spec.form == "special"  # then the values are what the call is about
    if (has_special or not spec.floating) and spec.values and 0 < spec.size <= _MOST_VALUES_SHOWN:
        values = np.resize(spec.values, spec.shape)
        return f"{spec.dtype}({literal((values if spec.floating else values.astype(spec.dtype)).tolist())})"
    return f"{spec.dtype}[{', '.join(map(str, spec.shape)) or '()'}]"


def expression(call: Call, tensors: Sequence[str], spell: Callable[[str], str]) -> str:
    """The call with this text for its tensors. Item assignment gives a statement."""
    args, kwargs = filled(call, tensors)
    if call.is_subscript:
        assigned = f" = {literal(args[2])}" if call.api == SET_ITEM else ""
        return f"{args[0]}[{_index_text(args[1])}]{assigned}"
    dense = ".to_dense()" if call.densified else ""
    if not call.is_method:
        return f"{spell(call.api)}({arguments_text(args, kwargs)}){dense}"
    member = f"{literal(args[0])}.{call.api.rpartition('.')[2]}"
    return member if _is_property(call) else f"{member}({arguments_text(args[1:], kwargs)}){dense}"


def _is_property(call: Call) -> bool:
    owner, _, name = call.api.rpartition(".")
    return name in (("T", "mT") if owner == "paddle.Tensor" else ("mean", "variance"))


def filled(call: Call, tensors: Sequence[str]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments with this text for the tensors, ready for `literal`."""
    return call.fill([_Code(text) for text in tensors])


def _index_text(index: Any) -> str:
    if isinstance(index, tuple) and index:
        return ", ".join(map(_index_text, index)) + ("," if len(index) == 1 else "")
    if not isinstance(index, slice):
        return literal(index)
    bounds = [index.start, index.stop] + ([] if index.step is None else [index.step])
    return ":".join("" if bound is None else str(bound) for bound in bounds)
