"""Pay Paddle's one-off start-up costs before forking, and not once in each forked process."""

from __future__ import annotations

import contextlib
import gc

import numpy as np
import paddle


def warm_up(checks: list[str]) -> None:
    """Nothing here may start a thread: a forked process would wait for it for ever."""
    paddle.set_device("cpu")
    x = paddle.to_tensor(np.ones((2, 2), "float32"), stop_gradient=False)
    (x.clone() * x)[0].sum().backward()
    paddle.seed(0)
    np.random.default_rng(0)
    if {"composite", "amp", "large-shape", "inplace"} & set(checks):
        with contextlib.suppress(Exception):  # a build that cannot do this says so in its cases
            _warm_static_graphs(x)
    gc.collect()
    gc.freeze()  # or each forked process would copy the pages that the collector walks


def _warm_static_graphs(x: paddle.Tensor) -> None:
    from opvet.probe.worker.checks.composite import decomposed_run

    decomposed_run(paddle.nn.functional.softmax, [x.numpy()], [0], {0: x.numpy()}, False, True, run=False)
    paddle.jit.to_static(_double, full_graph=True).get_concrete_program(x)


def _double(x: paddle.Tensor) -> paddle.Tensor:
    return x + x
