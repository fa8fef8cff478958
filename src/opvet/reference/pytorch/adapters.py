"""The documented differences between Paddle's functions and PyTorch's. Each takes Paddle's parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

ADAPTERS: dict[str, Callable[..., Any]] = {}


def _adapts(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """With several names, the adapter first gets the name in use."""

    def register(adapter: Callable[..., Any]) -> Callable[..., Any]:
        ADAPTERS.update({name: partial(adapter, name) if len(names) > 1 else adapter for name in names})
        return adapter

    return register


def _each(value: Any, count: int) -> list[int]:
    return list(value) if isinstance(value, (list, tuple)) else [value] * count


@_adapts("max", "min")
def _extreme(name: str, x: Any, axis: Any = None, keepdim: bool = False) -> Any:
    return getattr(torch, f"a{name}")(x, () if axis is None else axis, keepdim)


@_adapts("cumsum", "logcumsumexp", "cumprod")
def _scan(name: str, x: Any, axis: int | None = None, dim: int | None = None) -> Any:
    axis = dim if axis is None else axis
    return getattr(torch, name)(x.flatten() if axis is None else x, axis or 0)


@_adapts("cummax", "cummin")
def _running_extreme(name: str, x: Any, axis: int | None = None) -> Any:
    return _scan(name, x, axis)


@_adapts("logsumexp")
def _logsumexp(x: Any, axis: Any = None, keepdim: bool = False) -> Any:
    return torch.logsumexp(x, list(range(x.ndim)) if axis is None else axis, keepdim)


@_adapts("median", "nanmedian")
def _median(name: str, x: Any, axis: int | None = None, keepdim: bool = False) -> Any:
    """Of an even count, Paddle takes the mean of the middle two."""
    return getattr(torch, name.replace("median", "quantile"))(x, 0.5, axis, keepdim, interpolation="midpoint")


@_adapts("reshape")
def _reshape(x: Any, shape: Any, *more: int) -> Any:
    """A 0 keeps the size of that axis."""
    sizes = [shape, *more] if isinstance(shape, int) else list(map(int, shape))
    return x.reshape([x.shape[axis] if size == 0 and x.numel() else size for axis, size in enumerate(sizes)])


@_adapts("sort")
def _sort(x: Any, axis: int = -1, descending: bool = False) -> Any:
    return torch.sort(x, axis, descending).values


@_adapts("split")
def _split(x: Any, num_or_sections: Any, axis: int = 0) -> Any:
    is_count = isinstance(num_or_sections, int)
    return torch.chunk(x, num_or_sections, axis) if is_count else torch.split(x, num_or_sections, axis)


@_adapts("gather", "index_select")
def _select(name: str, x: Any, index: Any, axis: int | None = 0) -> Any:
    return torch.index_select(x, axis or 0, index.flatten())


@_adapts("index_add")
def _index_add(x: Any, index: Any, axis: int, value: Any) -> Any:
    return torch.index_add(x, axis, index, value)


@_adapts("index_fill")
def _index_fill(x: Any, index: Any, axis: int, value: Any) -> Any:
    return torch.index_fill(x, axis, index.long(), value)


@_adapts("put_along_axis")
def _put(
    arr: Any, indices: Any, values: Any, axis: int, reduce: str = "assign", include_self: bool = True
) -> Any:
    shape = list(arr.shape)
    shape[axis] = indices.shape[axis]
    indices = indices.long().broadcast_to(shape)
    values = torch.as_tensor(values, dtype=arr.dtype).broadcast_to(shape)
    if reduce == "assign":
        return arr.scatter(axis, indices, values)
    reduce = {"add": "sum", "mul": "prod", "multiply": "prod"}.get(reduce, reduce)
    return arr.scatter_reduce(axis, indices, values, reduce, include_self=include_self)


@_adapts("embedding")
def _embedding(x: Any, weight: Any, padding_idx: int | None = None) -> Any:
    """Paddle's padding row reads as zeros."""
    rows = functional.embedding(x, weight, padding_idx)
    return rows if padding_idx is None else rows * (x != padding_idx % len(weight))[..., None]


@_adapts("cross")
def _cross(x: Any, y: Any, axis: int = 9) -> Any:
    """Paddle's default, 9, stands for the first axis of size 3."""
    return torch.linalg.cross(x, y, dim=x.shape.index(3) if axis == 9 else axis)


@_adapts("cast", "astype")
def _cast(name: str, x: Any, dtype: Any) -> Any:
    return x.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)


@_adapts("block_diag", "broadcast_tensors", "cartesian_prod")
def _of_list(name: str, tensors: Sequence[Any]) -> Any:
    return getattr(torch, name)(*tensors)


@_adapts("polygamma")
def _polygamma(x: Any, n: int) -> Any:
    return torch.polygamma(n, x)


@_adapts("stft")
def _stft(x: Any, n_fft: int, hop_length: Any = None, win_length: Any = None, **options: Any) -> Any:
    return torch.stft(x, n_fft, hop_length, win_length, **options, return_complex=True)


@_adapts("bilinear")
def _bilinear(x1: Any, x2: Any, weight: Any, bias: Any = None) -> Any:
    return functional.bilinear(x1, x2, weight, None if bias is None else bias.flatten())


@_adapts("ctc_loss")
def _ctc_loss(
    logits: Any, labels: Any, input_lengths: Any, label_lengths: Any, reduction: str = "mean"
) -> Any:
    """Paddle takes the softmax itself."""
    return functional.ctc_loss(
        logits.log_softmax(-1), labels, input_lengths, label_lengths, reduction=reduction
    )


@_adapts("max_unpool1d", "max_unpool2d", "max_unpool3d")
def _max_unpool(
    name: str,
    x: Any,
    indices: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Any = None,
) -> Any:
    return getattr(functional, name)(x, indices.long(), kernel_size, stride, padding, output_size)


@_adapts("linear")
def _linear(x: Any, weight: Any, bias: Any = None) -> Any:
    return functional.linear(x, weight.T, bias)


@_adapts("matmul")
def _matmul(x: Any, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Any:
    return (x.mT if transpose_x and x.ndim > 1 else x) @ (y.mT if transpose_y and y.ndim > 1 else y)


@_adapts("slogdet")
def _slogdet(x: Any) -> Any:
    return torch.stack(list(torch.linalg.slogdet(x)))


@_adapts("svd")
def _svd(x: Any, full_matrices: bool = False) -> Any:
    """The vectors that complete a basis are arbitrary."""
    if full_matrices:
        raise NotImplementedError
    return torch.linalg.svd(x, full_matrices=False)


@_adapts("linalg.cholesky_solve")
def _cholesky_solve(x: Any, y: Any, upper: bool = False) -> Any:
    return torch.cholesky_solve(x, y, upper)


@_adapts("triangular_solve")
def _triangular_solve(
    x: Any, y: Any, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    return torch.linalg.solve_triangular(
        x.mT if transpose else x, y, upper=upper != transpose, unitriangular=unitriangular
    )


@_adapts("thresholded_relu")
def _thresholded_relu(x: Any, threshold: float = 1.0, value: float = 0.0) -> Any:
    return functional.threshold(x, threshold, value)


@_adapts("hardtanh")
def _hardtanh(x: Any, min: float = -1.0, max: float = 1.0) -> Any:
    return functional.hardtanh(x, min, max)


@_adapts("softshrink", "hardshrink")
def _shrink(name: str, x: Any, threshold: float = 0.5) -> Any:
    return getattr(functional, name)(x, threshold)


@_adapts("gelu")
def _gelu(x: Any, approximate: Any = False) -> Any:
    return functional.gelu(x, approximate="tanh" if approximate in (True, "tanh") else "none")


@_adapts("cross_entropy")
def _cross_entropy(
    x: Any,
    label: Any,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """Paddle's classes lie along the last axis, and it weighs a smoothed label as a whole."""
    if label.is_floating_point() or (weight is not None and label_smoothing):
        raise NotImplementedError
    options = {"ignore_index": ignore_index, "reduction": reduction, "label_smoothing": label_smoothing}
    loss = functional.cross_entropy(x.reshape(-1, x.shape[-1]), label.flatten().long(), weight, **options)
    return loss.reshape(label.shape) if reduction == "none" else loss


@_adapts("layer_norm")
def _layer_norm(
    x: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, epsilon: float = 1e-5
) -> Any:
    return functional.layer_norm(x, _each(normalized_shape, 1), weight, bias, epsilon)


@_adapts("group_norm")
def _group_norm(x: Any, num_groups: int, epsilon: float = 1e-5, weight: Any = None, bias: Any = None) -> Any:
    return functional.group_norm(x, num_groups, weight, bias, epsilon)


@_adapts("scaled_dot_product_attention")
def _attention(query: Any, key: Any, value: Any, is_causal: bool = False) -> Any:
    """Paddle's heads come after the positions."""
    heads_first = [tensor.transpose(-3, -2) for tensor in (query, key, value)]
    return functional.scaled_dot_product_attention(*heads_first, is_causal=is_causal).transpose(-3, -2)


def _same_padding(x: Any, kernel: Sequence[int], strides: list[int], dilations: list[int]) -> list[int]:
    """As `functional.pad` takes it: the last axis first."""
    pads: list[int] = []
    for size, extent, stride, dilation in zip(x.shape[2:], kernel, strides, dilations):
        total = max((-(-size // stride) - 1) * stride + (extent - 1) * dilation + 1 - size, 0)
        pads = [total // 2, total - total // 2, *pads]
    return pads


@_adapts("conv1d", "conv2d", "conv3d")
def _conv(
    name: str,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    rank = weight.ndim - 2
    if padding == "SAME":
        x = functional.pad(x, _same_padding(x, weight.shape[2:], _each(stride, rank), _each(dilation, rank)))
    padding = 0 if isinstance(padding, str) else padding
    return getattr(functional, name)(x, weight, bias, stride, padding, dilation, groups)


@_adapts("avg_pool1d", "avg_pool2d", "avg_pool3d")
def _avg_pool(
    name: str, x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, exclusive: bool = True
) -> Any:
    return getattr(functional, name)(x, kernel_size, stride, padding, False, not exclusive)


@_adapts("nn.functional.pad")
def _pad(x: Any, pad: Any, mode: str = "constant", value: float = 0.0) -> Any:
    """A pair for every axis starts from the first one."""
    if len(pad) == 2 * x.ndim and mode == "constant":
        pad = [size for axis in reversed(range(x.ndim)) for size in pad[2 * axis : 2 * axis + 2]]
    return functional.pad(x, list(pad), mode, value if mode == "constant" else None)
