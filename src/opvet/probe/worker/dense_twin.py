"""The dense call that a sparse one must agree with."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from opvet.probe.model.arrays import Array, array_for
from opvet.probe.model.call import COO, CSR, Call, Inner, TensorSpec, is_optimizer, map_leaves, short_name

_CONVERSIONS = ("to_dense", "to_sparse_coo", "to_sparse_csr", "coalesce")
# Each works on the stored elements alone, or gives a sparse result no element that its input lacks.
_WITHOUT_TWIN = (
    "softmax",
    "values",
    "indices",
    "mask_as",
    "masked_matmul",
    "divide",
    "BatchNorm",
    "max_pool3d",
    "cast",
)


def dense_twin(call: Call) -> Call | None:
    name = short_name(call.api)
    if is_optimizer(call.api):
        return replace(call, kwargs={**call.kwargs, "sparse": False}) if call.kwargs.get("sparse") else None
    if not call.is_sparse or name in _WITHOUT_TWIN or "conv" in name or call.api in (COO, CSR):
        return None

    def spec_of(inner: Inner) -> TensorSpec:
        array = _dense(inner, call.seed)
        values = tuple(array.real.ravel().tolist())
        return TensorSpec(array.shape, inner.args[-2].dtype, values, form="exact", name=inner.args[-2].name)

    args = map_leaves(call.args, lambda leaf: leaf, spec_of)
    if name in _CONVERSIONS:
        return Call("paddle.assign", args[:1], seed=call.seed)
    return Call(call.api.replace(".sparse", ""), args, call.kwargs, call.seed)


def _dense(inner: Inner, seed: int) -> Array:
    *indices, values = (array_for(spec, seed) for spec in inner.args[:-1])
    shape: Any = inner.args[-1]
    dense = np.zeros(shape, values.dtype)
    if inner.api == COO:
        np.add.at(dense, tuple(indices[0]), values)
    else:
        counts = np.diff(indices[0].reshape(-1, shape[-2] + 1)).ravel()
        np.add.at(
            dense.reshape(-1, shape[-1]), (np.repeat(np.arange(counts.size), counts), indices[1]), values
        )
    return dense
