"""Make Paddle choose a kernel for each op in a .pdmodel's branches: python branches.py REQUEST.json.

The old executor picks a kernel only when an op runs, by rules that are written in C++. So each op
is started on made-up inputs. It may then fail or crash, in a fork: its choice is already in the log.
"""

from __future__ import annotations

import json
import os
import resource
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import inference

from opvet.prune.tracer.worker.inputs import dtype_name
from opvet.prune.tracer.worker.marks import leave, mark
from opvet.prune.tracer.worker.predict import configure, core
from opvet.target import compat


def in_fork(action: Any, *arguments: Any) -> None:
    """This process stays free of threads and devices, so that it can fork again."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        action(*arguments)
    finally:
        os._exit(0)


def save_optimized(model: dict[str, str], request: dict[str, Any], folder: Path) -> None:
    config = configure(model, request)
    config.set_optim_cache_dir(str(folder))
    config.enable_save_optim_model(True)
    inference.create_predictor(config)


def nested_ops(program: Any) -> Iterator[tuple[Any, Any]]:
    for block in map(program.block, range(1, program.num_blocks())):
        for op in map(block.op, range(block.op_size())):
            if not op.has_attr("sub_block"):
                yield block, op


def start(block: Any, op: Any, device: str) -> None:
    signal.alarm(10)
    place = paddle.CUDAPlace(0) if device == "gpu" else paddle.CPUPlace()
    scope = core.Scope()
    for name in op.input_arg_names():
        declared = block.find_var_recursive(name.encode())
        ones = np.ones([abs(size) for size in declared.shape()], dtype_name(declared))
        if "ARRAY" in declared.type().name:
            compat.tensor_array(scope.var(name)).append(compat.dense_tensor(ones, place))
        else:
            scope.var(name).get_tensor().set(ones, place)
    for name in set(op.output_arg_names()) - set(op.input_arg_names()):
        scope.var(name)
    core.Operator.create(op.serialize_to_string()).run(scope, place)


def main() -> None:
    request = json.loads(Path(sys.argv[1]).read_bytes())
    paddle.disable_signal_handler()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for index in request["branching"]:
        model = request["models"][index]
        folder = Path(sys.argv[1]).with_name(f"optimized-{index}")
        folder.mkdir()
        mark("save", index)
        if request["optimize"]:
            in_fork(save_optimized, model, request, folder)
        saved = folder / "_optimized.pdmodel" if request["optimize"] else Path(model["program"])
        program = core.ProgramDesc(saved.read_bytes())
        for number, (block, op) in enumerate(nested_ops(program)):
            mark("branch", index, number, core._get_phi_kernel_name(op.type()))
            in_fork(start, block, op, request["device"])
    leave(0)


if __name__ == "__main__":
    main()
