"""Run a call as a static PIR program. Repro scripts copy these."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import paddle
from paddle.autograd.ir_backward import grad

from opvet.probe.worker.kit import Array, Function, outputs_of
from opvet.target.compat import pir_program

_NO_KERNEL = re.compile(
    "expected_dtype|output args \\(0\\)|is not registered|data type of|not supported? (for|on)|Unimplemented"
)


def lacks_kernel(error: Exception) -> bool:
    return bool(_NO_KERNEL.search(str(error)))


def dtype_of(value: Any) -> str:
    return str(value.dtype).rpartition(".")[2].lower().replace("uint16", "bfloat16")


def placeholders(inputs: list[Array], wrt: list[int], dynamic: bool = False) -> list[Any]:
    values = []
    for i, array in enumerate(inputs):
        shape = [-1] * array.ndim if dynamic and array.dtype.kind in "fc" else list(array.shape)
        values.append(paddle.static.data(f"x{i}", shape, dtype_of(array)))
        values[-1].stop_gradient = i not in wrt
    return values


def static_run(
    call: Function,
    inputs: list[Array],
    wrt: list[int],
    weights: dict[int, Array],
    dynamic: bool = False,
    run: bool = True,
) -> tuple[list[str], list[Array], dict[int, Array]]:
    """The program's ops, its results, and the gradients that `weights` on those results give."""
    with pir_program() as program:
        values = placeholders(inputs, wrt, dynamic)
        outputs = outputs_of(call(*values))
        used = [k for k in weights if not outputs[k].stop_gradient]
        dtypes = {k: weights[k].dtype.name for k in used}
        seeds = [paddle.static.data(f"w{k}", outputs[k].shape, dtypes[k]) for k in used]
        seeds = [
            s if dtype_of(outputs[k]) == dtypes[k] else s.astype(outputs[k].dtype)
            for k, s in zip(used, seeds)
        ]
        found = (
            grad([outputs[k] for k in used], [values[i] for i in wrt], seeds, allow_unused=True)
            if used
            else []
        )
        gradients = {i: value for i, value in zip(wrt, found) if value is not None}
        ops = [op.name().rpartition(".")[2] for op in program.global_block().ops]
        if not run:
            return ops, [], {}
        feed = {**{f"x{i}": a for i, a in enumerate(inputs)}, **{f"w{k}": weights[k] for k in used}}
        fetched = paddle.static.Executor().run(program, feed, [*outputs, *gradients.values()])
    return ops, fetched[: len(outputs)], dict(zip(gradients, map(np.array, fetched[len(outputs) :])))
