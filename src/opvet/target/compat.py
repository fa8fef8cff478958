"""Everything that depends on the Paddle version. Runs inside the Paddle under test."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cache
from typing import Any

import paddle


def is_paddle_2() -> bool:
    """It must be switched to PIR."""
    return bool(paddle.__version__[0] == "2")


@contextlib.contextmanager
def pir_program() -> Iterator[Any]:
    """Build a static PIR program."""
    paddle.enable_static()
    try:
        with paddle.pir_utils.IrGuard() if is_paddle_2() else contextlib.nullcontext():
            program = paddle.static.Program()
            with paddle.static.program_guard(program, paddle.static.Program()):
                yield program
    finally:
        paddle.disable_static()


def empty_tensors_get_gradients() -> bool:
    """Paddle 2 reads every gradient with no elements as None, whatever the op."""
    return bool(paddle.__version__[0] != "2")


def has_static_amp() -> bool:
    """Paddle 2's auto_cast is eager only."""
    return hasattr(paddle.base.core, "_get_amp_attrs")


def cpu_has_bfloat16() -> bool:
    """Whether oneDNN's bfloat16 kernels can run here. On x86 they need AVX-512."""
    return bool(paddle.base.core.supports_bfloat16())


def eager_amp_engages(level: str, dtype: str) -> bool:
    """auto_cast turns itself off, with a warning at most, on a device that lacks the dtype."""
    with paddle.amp.auto_cast(level=level, dtype=dtype):
        return bool(paddle.base.framework._dygraph_tracer()._amp_level != paddle.base.core.AmpLevel.O0)


def use_decomposition(enabled: bool) -> None:
    paddle.base.core._set_prim_all_enabled(enabled)
    with contextlib.suppress(ValueError):  # Paddle 2 has no such flag
        paddle.set_flags({"FLAGS_prim_enable_dynamic": enabled})


def registered_kernels() -> dict[str, list[str]]:
    """Each phi kernel's name with its keys, as text such as "(CPU, Undefined(AnyLayout), float32)"."""
    core = (getattr(paddle, "base", None) or paddle.fluid).core
    keys: dict[str, list[str]] = {}
    for kind in ("function", "structure"):
        for name, found in core._get_registered_phi_kernels(kind).items():
            keys.setdefault(name, []).extend(found)
    return keys


@cache
def kernel_names() -> frozenset[str]:
    return frozenset(registered_kernels())


@cache
def onednn_kernels() -> frozenset[str]:
    return frozenset(kernels_for("onednn", registered_kernels()))


def kernels_for(device: str, registered: dict[str, list[str]]) -> list[str]:
    """The names with a key for the device. A plugin's keys bear the name of its device."""
    backend = device.partition(":")[0].lower()
    starts = (f"({backend},", f"({backend}dnn,")
    return sorted(
        name for name, keys in registered.items() if any(k.lower().startswith(starts) for k in keys)
    )


def use_onednn(config: Any, enabled: bool) -> None:
    """On a paddle.inference.Config. Older ones call it MKL-DNN."""
    library = "onednn" if hasattr(config, "enable_onednn") else "mkldnn"
    getattr(config, f"{'enable' if enabled else 'disable'}_{library}")()


def uses_onednn(config: Any) -> bool:
    return bool((getattr(config, "onednn_enabled", None) or config.mkldnn_enabled)())


def has_pir_inference() -> bool:
    return not paddle.__version__.startswith("2.")


def dense_tensor(array: Any, place: Any) -> Any:
    """The static graph's tensor, which Paddle 2 calls LoDTensor."""
    core = paddle.base.core
    tensor = (getattr(core, "DenseTensor", None) or core.LoDTensor)()
    tensor.set(array, place)
    return tensor


def tensor_array(variable: Any) -> Any:
    return (getattr(variable, "get_dense_tensor_array", None) or variable.get_lod_tensor_array)()
