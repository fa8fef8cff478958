"""Paddle's static PIR programs: build, decompose, differentiate and run."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import paddle
from paddle.autograd.ir_backward import grad

from opvet.target import compat, eager, predictor
from opvet.target.eager import Array

Variable = Any


class Graph:
    """The program that is being built, and the arrays that will feed it."""

    def __init__(self, program: Any) -> None:
        self._program = program
        self._feed: dict[str, Array] = {}
        self._inputs: list[Variable] = []
        self._has_weights = False

    def input(self, array: Array, shape: Sequence[int], dtype: str, wants_gradient: bool = False) -> Variable:
        name = f"x{len(self._feed)}"
        self._feed[name] = eager.stored(array, dtype)
        variable = paddle.static.data(name, shape, dtype)
        variable.stop_gradient = not wants_gradient
        self._inputs.append(variable)
        return variable

    def weight(self, array: Array, dtype: str) -> Variable:
        self._has_weights = True
        start = paddle.nn.initializer.Assign(array)
        return paddle.create_parameter(list(array.shape), dtype, default_initializer=start)

    def ops(self) -> tuple[str, ...]:
        return tuple(op.name().rpartition(".")[2] for op in self._program.global_block().ops)

    def decompose(self, outputs: list[Variable]) -> list[Variable]:
        return list(paddle.decomposition.decompose(self._program, outputs))

    def gradients(
        self, outputs: list[Variable], inputs: list[Variable], incoming: list[Variable]
    ) -> list[Variable | None]:
        # Under AMP an output may have another dtype than it has in eager mode.
        incoming = [
            variable if variable.dtype == output.dtype else variable.astype(output.dtype)
            for output, variable in zip(outputs, incoming)
        ]
        return list(grad(outputs, inputs, incoming, allow_unused=True))

    def run(self, fetched: list[Variable]) -> list[Array]:
        scope = paddle.static.Scope()  # the global one keeps what earlier programs have left
        return [
            np.array(a) for a in paddle.static.Executor().run(self._program, self._feed, fetched, scope=scope)
        ]

    def predict(self, fetched: list[Variable], *, onednn: bool, passes: bool) -> list[Array]:
        """Save the program as a model, and run that in the predictor."""
        with tempfile.TemporaryDirectory() as folder, paddle.static.scope_guard(paddle.static.Scope()):
            stem, executor = f"{folder}/model", paddle.static.Executor()
            if self._has_weights:
                executor.run(paddle.static.default_startup_program())
            paddle.static.save_inference_model(stem, self._inputs, fetched, executor, program=self._program)
            config = paddle.inference.Config(f"{stem}.json", f"{stem}.pdiparams" if self._has_weights else "")
            config.disable_glog_info()
            loaded = predictor.load(config, onednn=onednn, passes=passes)
        return predictor.run(loaded, self._feed)


@contextlib.contextmanager
def graph(*, primitives: bool) -> Iterator[Graph]:
    """With `primitives`, backward ops are decomposed as they are added."""
    if primitives:
        compat.use_decomposition(True)
    try:
        with compat.pir_program() as program:
            yield Graph(program)
    finally:
        if primitives:
            compat.use_decomposition(False)
