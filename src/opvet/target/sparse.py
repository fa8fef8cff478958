"""The registry's names for sparse kernels. Paddle logs only the op, whose kernel goes by storage."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence


def sparse_kernels(ops: Iterable[str], storages: Sequence[str], live: Collection[str]) -> tuple[str, ...]:
    """`storages` has "coo", "csr" or "dense" for each operand. An op with no sparse kernel stays as it is."""
    sparse = [storage for storage in storages if storage != "dense"]
    first = (sparse or ["dense"])[0]
    kernels = []
    for op in ops:
        endings = ["_".join(storages), "_".join(storages[1:]), first] if sparse else []
        names = [f"{op}_{ending}" for ending in endings] + [f"{first}_{op.replace('sparse_', '')}"]
        kernels.append(next((name for name in names if name in live), op))
    return tuple(sorted(kernels))
