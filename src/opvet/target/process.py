"""Set up a process that runs the Paddle under test."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import sys
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import paddle

from opvet.target import eager, memory, static
from opvet.target.messages import END_OF_LAUNCHES

_KERNEL_LOG_LEVEL = 6
_ERRORS_ONLY = 2


def version() -> tuple[str, str]:
    """The version and the commit."""
    return paddle.__version__, paddle.version.commit


def quieten() -> None:
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    np.set_printoptions(precision=5, linewidth=200)


def warm_up(*, static_graphs: bool) -> None:
    """Pay Paddle's one-off costs before forking. Nothing here may start a thread, which a fork would lose."""
    paddle.set_device("cpu")
    x = paddle.to_tensor(np.ones((2, 2), "float32"), stop_gradient=False)
    (x.clone() * x)[0].sum().backward()
    paddle.seed(0)
    np.random.default_rng(0)
    if static_graphs:
        with contextlib.suppress(Exception):  # a build that cannot do this says so in its cases
            _warm_static_graphs(x)
    gc.collect()
    gc.freeze()  # or each forked process would copy the pages that the collector walks


def _warm_static_graphs(x: paddle.Tensor) -> None:
    with static.graph(primitives=True) as graph:
        data, incoming = (graph.input(x.numpy(), x.shape, "float32", wants) for wants in (True, False))
        graph.gradients(graph.decompose([paddle.nn.functional.softmax(data)]), [data], [incoming])
    paddle.jit.to_static(_double, full_graph=True).get_concrete_program(x)


def _double(x: paddle.Tensor) -> paddle.Tensor:
    return x + x


def enter(device: str) -> range:
    """Start to run ops. Gives the addresses of guarded tensors; none where tensors are not guarded."""
    paddle.set_device(device)
    paddle.set_flags({"FLAGS_low_precision_op_list": 1})
    gc.set_threshold(20_000)  # most objects here die by their reference count
    sys.tracebacklimit = 1  # Paddle formats the Python stack for each op of a static program
    guarded = memory.use_guard_pages("end")
    # Another preloaded allocator, or a pool of Paddle's own, would leave tensors outside the guards.
    return guarded if guarded and eager.tensor_of(np.zeros(1)).data_ptr() in guarded else range(0)


@contextlib.contextmanager
def as_started_in(folder: str) -> Iterator[None]:
    """For a user's file, which may name its sources by relative paths, and start a compiler."""
    scratch, preloaded = Path.cwd(), os.environ.get("LD_PRELOAD")
    if preloaded:
        os.environ["LD_PRELOAD"] = preloaded.replace(f"./{memory.GUARD_LIBRARY}", "")
    with contextlib.suppress(OSError):  # another machine of a cluster may lack it
        os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(scratch)
        if preloaded:
            os.environ["LD_PRELOAD"] = preloaded


def die_quietly() -> None:
    """From now on a crash prints no stack. Finding its symbols costs five times what a new process does."""
    paddle.disable_signal_handler()


def log_kernels(enabled: bool = True) -> None:
    """From now on each kernel that is chosen is logged. Eager calls need `*api*` in GLOG_vmodule."""
    with contextlib.suppress(ValueError):  # Paddle 2 has no such flag
        paddle.set_flags({"FLAGS_print_ir": enabled})
    for glog in _glogs():
        with contextlib.suppress(AttributeError, ValueError):  # a build may hide either
            glog._ZN6google12SetVLOGLevelEPKci(b"*api*", _KERNEL_LOG_LEVEL if enabled else 0)
            ctypes.c_int.in_dll(glog, "_ZN3fLI17FLAGS_minloglevelE").value = 0 if enabled else _ERRORS_ONLY


@contextlib.contextmanager
def kernels_logged() -> Iterator[None]:
    log_kernels()
    try:
        yield
    finally:
        log_kernels(False)
        os.write(2, END_OF_LAUNCHES.encode())


@cache
def _glogs() -> list[ctypes.CDLL]:
    """Each library has a glog of its own."""
    found = []
    for library in ("base/libpaddle.so", "libs/libphi_core.so"):
        with contextlib.suppress(OSError):  # a build may lack it
            found.append(ctypes.CDLL(str(Path(paddle.__file__).parent / library)))
    return found
