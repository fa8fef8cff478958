"""Sparse tensors for the notation: a third of the elements, in a fixed pattern."""

import numpy as np

from opvet.probe.model.call import COO, CSR, Inner, TensorSpec

STORAGES = ("coo", "unsorted_coo", "repeated_coo", "feature_coo", "csr")


def sparse_tensor(storage: str, shape: tuple[int, ...], turn: int = 0) -> Inner:
    """`turn` moves some elements, so that two tensors overlap in part. A feature is a dense last axis."""
    features = shape[-1:] if storage == "feature_coo" else ()
    sparse_shape = shape[: len(shape) - len(features)]
    flat = np.arange(np.prod(sparse_shape, dtype=int))
    places = np.array(np.unravel_index(flat[(flat % 5 == 0) | (flat % 7 == 1 + turn)], sparse_shape))
    if storage == "unsorted_coo":
        places = places[:, ::-1]
    elif storage == "repeated_coo":
        places = np.concatenate([places[:, :1], places], axis=1)
    values = TensorSpec((places.shape[1], *features), "float32", low=0.1, high=0.9)
    if storage != "csr":
        return Inner(COO, (_indices(places), values, list(shape)), {"stop_gradient": False})
    counts = np.zeros(shape[:-1], int)
    np.add.at(counts, tuple(places[:-1]), 1)
    starts = np.insert(counts.cumsum(-1), 0, 0, axis=-1)  # each matrix of a batch counts from 0
    return Inner(CSR, (_indices(starts.ravel()), _indices(places[-1]), values, list(shape)))


def _indices(array: np.ndarray) -> TensorSpec:
    values = tuple(array.ravel().tolist())
    return TensorSpec(array.shape, "int64", values, min(values), max(values), "exact")
