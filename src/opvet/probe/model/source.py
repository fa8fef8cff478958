"""Calls and values as text: as Python for a script, and in short for a person."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opvet.probe.model.call import SET_ITEM, Call, DType, TensorSpec, map_leaves
from opvet.probe.model.program import Program

_MOST_VALUES_SHOWN = 6


class _Code(str):
    """Text that stands in a container's repr as it is."""

    def __repr__(self) -> str:
        return str(self)


def literal(value: Any) -> str:
    """Python source for plain data."""
    return repr(map_leaves(value, lambda leaf: _Code(_leaf_literal(leaf))))


def _leaf_literal(value: Any) -> str:
    if isinstance(value, DType):
        return f"paddle.{value.name}"
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    if isinstance(value, complex) and not np.isfinite(value):
        return f"complex({_leaf_literal(value.real)}, {_leaf_literal(value.imag)})"
    if isinstance(value, complex):
        return repr(value).strip("()")
    return "..." if value is Ellipsis else repr(value)


def describe(call: Call) -> str:
    """As calls/notation.py reads it."""
    return expression(call, [_tensor_text(spec) for spec in call.tensors], lambda api: api)


def describe_steps(program: Program) -> str:
    """What a program does besides its call."""
    names = [spec.name for spec in program.call.tensors]
    steps = []
    for layout in dict.fromkeys(layout for _, layout in program.views):
        inputs = ", ".join(names[i] for i, each in program.views if each == layout)
        steps.append(f"with {inputs} as {_with_article(layout)} view")
    if program.shapes:
        steps.append(
            f"{'inferred for' if program.static else 'grown to'} {[list(s) for s in program.shapes]}"
        )
    steps += [f"with {flag}={value:d}" for flag, value in program.flags]
    steps += ["under to_static(full_graph=True)"] if program.to_static else []
    if amp := program.amp:
        steps.append(f"under {amp.level} {amp.dtype}" + ("" if amp.promote else " with use_promote=False"))
    if program.static and not program.shapes:
        decomposed = {
            "": "as a static program",
            "backward": "with its backward decomposed",
            "all": "decomposed",
        }
        steps.append(decomposed[program.static.decomposed])
        steps += ["of dynamic shape"] if program.static.dynamic else []
    steps += [f"taking the magnitude of output {k}" for k in program.magnitudes]
    return ", ".join([*steps, _describe_backward(program, names)] if program.wrt else steps)


def _describe_backward(program: Program, names: list[str]) -> str:
    backward, words = program.backward, []
    if backward.only is not None:
        words.append(f"through output {backward.only} only")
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
    if not spec.floating and spec.values and 0 < spec.size <= _MOST_VALUES_SHOWN:
        return f"{spec.dtype}({np.resize(spec.values, spec.shape).astype(spec.dtype).tolist()})"
    return f"{spec.dtype}[{', '.join(map(str, spec.shape)) or '()'}]"


def expression(call: Call, tensors: Sequence[str], spell: Callable[[str], str]) -> str:
    """The call with this text for its tensors. Item assignment gives a statement."""
    args, kwargs = call.fill([_Code(text) for text in tensors])
    if call.is_subscript:
        assigned = f" = {literal(args[2])}" if call.api == SET_ITEM else ""
        return f"{args[0]}[{_index_text(args[1])}]{assigned}"
    words = [*map(literal, args), *(f"{name}={literal(value)}" for name, value in kwargs.items())]
    if not call.api.startswith("paddle.Tensor."):
        return f"{spell(call.api)}({', '.join(words)})"
    member = f"{words[0]}.{call.api.rpartition('.')[2]}"
    return member if member.endswith((".T", ".mT")) else f"{member}({', '.join(words[1:])})"


def _index_text(index: Any) -> str:
    if isinstance(index, tuple) and index:
        return ", ".join(map(_index_text, index)) + ("," if len(index) == 1 else "")
    if not isinstance(index, slice):
        return literal(index)
    bounds = [index.start, index.stop] + ([] if index.step is None else [index.step])
    return ":".join("" if bound is None else str(bound) for bound in bounds)
