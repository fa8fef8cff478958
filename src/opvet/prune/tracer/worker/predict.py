"""Load and run models as an application would: python predict.py REQUEST.json.

It leaves registry.json, each model's inputs and outputs, and on failure error.txt, beside the request.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import inference

from opvet.prune.tracer.worker.inputs import declared_inputs, sample
from opvet.prune.tracer.worker.marks import leave, mark
from opvet.prune.tracer.worker.weights import find_weights
from opvet.target import compat, predictor
from opvet.target.swapped import swap_in

core: Any = paddle.base.core


def keep_only(library: str, kept: list[str]) -> None:
    # The library takes its symbols from the Paddle that is already loaded, wherever that keeps them.
    ctypes.CDLL(paddle.base.libpaddle.__file__, mode=os.RTLD_GLOBAL | os.RTLD_NOLOAD)
    ctypes.CDLL(library).opvet_keep_only("\n".join(kept).encode())
    left = {f"{name} {key}" for name, keys in compat.registered_kernels().items() for key in keys}
    if left != set(kept):
        raise RuntimeError(f"erasing left {len(left)} kernels in the registry where {len(kept)} should be")


def load_kernels(library: str, folder: Path) -> list[str]:
    """Gives those that can be called. One with other arguments than the build passes would crash."""
    entries = swap_in(library)
    (folder / "loaded.json").write_text(json.dumps({"entries": entries}))
    return [f"{entry.kernel} {entry.key}" for entry in entries if entry.fits]


def configure(model: dict[str, str], request: dict[str, Any]) -> Any:
    weights = find_weights(Path(model["program"]), model["parameters"])
    if weights and weights.is_dir():
        config = inference.Config(str(weights))
    else:
        config = inference.Config(model["program"], str(weights or ""))
    if request["device"] == "gpu":
        if not paddle.is_compiled_with_cuda():
            raise RuntimeError("this Paddle was built without GPU support")
        config.enable_use_gpu(256, 0)
    if request["new_ir"]:
        if not compat.has_pir_inference():
            raise RuntimeError(f"--new-ir needs Paddle 3.0 or later, and this is {paddle.__version__}")
        config.enable_new_ir(True)
        config.enable_new_executor()
    return config


def describe_old_program(model: dict[str, str], config: Any) -> dict[str, Any]:
    """What the old executor's log does not show."""
    program = core.ProgramDesc(Path(model["program"]).read_bytes())
    main_block = program.block(0)
    types = {main_block.op(index).type() for index in range(main_block.op_size())}
    onednn = compat.uses_onednn(config) and not config.use_gpu()
    return {
        "has_branches": program.num_blocks() > 1,
        # A pass places an op on oneDNN if it finds a kernel there, even if the op is then fused away.
        "placed": sorted(map(core._get_phi_kernel_name, types)) if onednn else [],
    }


def run(index: int, request: dict[str, Any], folder: Path) -> None:
    model = request["models"][index]
    mark("load", index)
    if model["program"].endswith(".json") and not compat.has_pir_inference():
        raise RuntimeError(f"a .json model needs Paddle 3.0 or later, and this is {paddle.__version__}")
    paddle.seed(0)
    config = configure(model, request)
    (folder / f"weights-{index}.json").write_text(json.dumps({"file": config.params_file()}))
    loaded = predictor.load(config, onednn=request["onednn"], passes=request["optimize"])
    if not (model["program"].endswith(".json") or request["new_ir"]):
        (folder / f"program-{index}.json").write_text(json.dumps(describe_old_program(model, config)))
    mark("feed", index)
    feed = {
        name: sample(name, shape, dtype, request["inputs"].get(name), request["shapes"].get(name))
        for name, (shape, dtype) in declared_inputs(model["program"], loaded.get_input_names()).items()
    }
    fed = {name: f"{array.dtype}{list(array.shape)}" for name, array in feed.items()}
    (folder / f"inputs-{index}.json").write_text(json.dumps(fed))
    mark("run", index)
    outputs = predictor.run(loaded, feed)
    np.savez(folder / f"outputs-{index}.npz", *outputs)


def main() -> None:
    paddle.disable_signal_handler()  # it can hang in a crash
    folder = Path(sys.argv[1]).parent
    request = json.loads(Path(sys.argv[1]).read_bytes())
    try:
        registry = {"paddle": paddle.__version__, "kernels": compat.registered_kernels()}
        (folder / "registry.json").write_text(json.dumps(registry))
        if request["library"]:
            request["kept"] += load_kernels(request["library"], folder)
        if request["eraser"]:
            keep_only(request["eraser"], request["kept"])
        for index in range(len(request["models"])):
            run(index, request, folder)
    except Exception as error:
        (folder / "error.txt").write_text(str(error) or repr(error), "utf-8", "replace")
        leave(1)
    leave(0)


if __name__ == "__main__":
    main()
