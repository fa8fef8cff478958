"""A call of a Paddle function as a call of PyTorch: by name and signature, or through an adapter."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from opvet.reference.pytorch.adapters import ADAPTERS

_RENAMED = {
    "assign": "clone",
    "as_complex": "view_as_complex",
    "as_real": "view_as_real",
    "bitwise_invert": "bitwise_not",
    "concat": "cat",
    "equal": "eq",
    "equal_all": "equal",
    "expand": "broadcast_to",
    "floor_mod": "remainder",
    "gammaincc": "igammac",
    "gammainc": "igamma",
    "greater_than": "gt",
    "less_than": "lt",
    "log_sigmoid": "logsigmoid",
    "multi_label_margin_loss": "multilabel_margin_loss",
    "multi_label_soft_margin_loss": "multilabel_soft_margin_loss",
    "smooth_l1_loss": "huber_loss",  # Paddle's documentation gives Huber's formula
    "swish": "silu",
    "take_along_axis": "take_along_dim",
    "transpose": "permute",
    "unstack": "unbind",
    "upsample": "interpolate",
    **{f"conv{n}d_transpose": f"conv_transpose{n}d" for n in "123"},
}
# The first name that PyTorch's function takes.
_KEYWORDS = {
    "axis": ("dim", "dims"),
    "axes": ("dim", "dims"),
    "axis1": ("dim1",),
    "axis2": ("dim2",),
    "start_axis": ("start_dim",),
    "stop_axis": ("end_dim",),
    "epsilon": ("eps",),
    "p": ("p", "ord"),
    "return_mask": ("return_indices",),
    "offset": ("offset", "diagonal"),
    "max_norm": ("maxnorm", "max_norm"),
    "strides": ("stride",),
    "paddings": ("padding",),
    "dilations": ("dilation",),
    "rcond": ("rtol",),
    "tol": ("atol",),
}
_CHANNELS_LAST = ("NLC", "NWC", "NHWC", "NDHWC")


class NoCounterpart(Exception):
    pass


def call(
    api: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    parameters: Sequence[str],
    defaults: Mapping[str, Any],
) -> Any:
    """Paddle's defaults are spelled out where PyTorch takes them, since its own may differ."""
    name = api.rpartition(".")[2]
    name = name if name.endswith("__") else name.removesuffix("_")
    args, options = list(args), dict(kwargs)
    while len(args) < len(parameters) and parameters[len(args)] in options.keys() - defaults.keys():
        args.append(options.pop(parameters[len(args)]))
    unspoken = {key: v for key, v in defaults.items() if key not in (*options, *parameters[: len(args)])}
    if isinstance(options.get("dtype"), str):
        options["dtype"] = getattr(torch, options["dtype"])
    layout = options.pop("data_format", None) or unspoken.pop("data_format", None)
    adapter = None if ".compat." in api else ADAPTERS.get(api.partition(".")[2]) or ADAPTERS.get(name)
    if adapter:
        run = partial(_adapted, adapter, options, unspoken, defaults)
    else:
        run = partial(_by_name, _function(api, name), options, unspoken, defaults)
    if layout not in _CHANNELS_LAST:
        return run(*args)
    result = run(args[0].movedim(-1, 1), *args[1:])
    return [out.movedim(1, -1) for out in result] if isinstance(result, tuple) else result.movedim(1, -1)


def _function(api: str, name: str) -> Callable[..., Any]:
    name = name if ".compat." in api else _RENAMED.get(name, name)
    own = {"functional": torch.nn.functional, "linalg": torch.linalg, "fft": torch.fft}.get(
        api.split(".")[-2]
    )
    for home in (own, torch, torch.Tensor, torch.special, torch.linalg):
        function = getattr(home, name, None) if home and (home is torch.Tensor or "__" not in name) else None
        if callable(function) and not inspect.isclass(function):
            return function  # type: ignore[no-any-return]
    raise NoCounterpart(name)


def _adapted(
    adapter: Callable[..., Any],
    options: dict[str, Any],
    unspoken: dict[str, Any],
    defaults: Mapping[str, Any],
    *args: Any,
) -> Any:
    taken = inspect.signature(adapter).parameters
    given = {key: v for key, v in options.items() if key in taken or not _is_default(key, v, defaults)}
    return adapter(*args, **{key: value for key, value in unspoken.items() if key in taken}, **given)


def _by_name(
    function: Callable[..., Any],
    options: dict[str, Any],
    unspoken: dict[str, Any],
    defaults: Mapping[str, Any],
    *args: Any,
) -> Any:
    """A builtin has no signature to read, so a keyword is known by PyTorch's not refusing it."""
    needed = {key: value for key, value in options.items() if not _is_default(key, value, defaults)}
    optional = {key: v for key, v in {**unspoken, **options}.items() if key not in needed and v is not None}
    keywords = _translated(function, args, {}, needed)
    if keywords is None:
        raise NoCounterpart(", ".join(needed))
    for key, value in optional.items():
        keywords = _translated(function, args, keywords, {key: value}) or keywords
    return function(*args, **keywords)


def _translated(
    function: Callable[..., Any], args: Sequence[Any], known: dict[str, Any], options: dict[str, Any]
) -> dict[str, Any] | None:
    """`known` with the options added, under names that the function takes."""
    if not options:
        return known
    (key, value), *rest = options.items()
    for name in _KEYWORDS.get(key, (key,)):
        keywords = _translated(function, args, {**known, name: value}, dict(rest))
        if keywords is not None and (rest or _takes(function, args, keywords)):
            return keywords
    return None


def _takes(function: Callable[..., Any], args: Sequence[Any], keywords: dict[str, Any]) -> bool:
    try:
        with torch.no_grad():
            function(*(a.clone() if isinstance(a, torch.Tensor) else a for a in args), **keywords)
    except Exception:
        return False
    return True


def _is_default(key: str, value: Any, defaults: Mapping[str, Any]) -> bool:
    return key in defaults and type(value) is type(defaults[key]) and bool(value == defaults[key])
