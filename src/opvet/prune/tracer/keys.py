"""Kernel keys as Paddle prints them, and the registered kernel that a request for one selects."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from opvet.prune.keeplist import KeptKernel, dtypes_of

ANY_LAYOUT = "ALL_LAYOUT"
OPEN = "Undefined"  # a backend or dtype that a request leaves open
# These libraries hand an op back to the plain kernel for shapes or processors that they do not support.
_PLAIN_BACKEND = {"ONEDNN": "CPU", "GPUDNN": "GPU"}


@dataclass(frozen=True, order=True)
class Key:
    name: str
    backend: str
    layout: str
    dtype: str


def parse_key(name: str, printed: str) -> Key:
    """From `(CPU, NCHW, float32)`, or PIR's `<backend:CPU|layout:NCHW|dtype:float32>`."""
    backend, layout, dtype = (part.rpartition(":")[2] for part in re.split(r", |\|", printed[1:-1]))
    return Key(name, backend, ANY_LAYOUT if layout.startswith(OPEN) else layout, dtype)


class LiveRegistry:
    """The kernels of the Paddle that ran the models."""

    def __init__(self, printed_keys: Mapping[str, Iterable[str]]) -> None:
        self._printed = {
            name: {parse_key(name, key): f"{name} {key}" for key in keys}
            for name, keys in printed_keys.items()
        }

    @property
    def names(self) -> frozenset[str]:
        return frozenset(self._printed)

    def printed(self, key: Key) -> str:
        return self._printed[key.name][key]

    def select(self, request: Key, device: str) -> list[Key]:
        """What Paddle selects for a request. Where a part is open, every kernel that it could mean."""
        variants = [key for key in self._printed.get(request.name, ()) if key.layout != "STRIDED"]
        backend = device if request.backend == OPEN else request.backend
        for candidate in (backend, _PLAIN_BACKEND.get(backend), "CPU"):
            found = [
                key for key in variants if key.backend == candidate and request.dtype in (key.dtype, OPEN)
            ]
            if found:
                return [key for key in found if key.layout == request.layout] or found
        return []

    def fallbacks(self, key: Key) -> list[Key]:
        if key.backend not in _PLAIN_BACKEND:
            return []
        plain = _PLAIN_BACKEND[key.backend]
        return self.select(Key(key.name, plain, ANY_LAYOUT, key.dtype), plain)

    def matching(self, kept: KeptKernel) -> Iterator[Key]:
        dtypes = dtypes_of(kept)
        for key in self._printed.get(kept.name, ()):
            if (
                (kept.backend or key.backend).upper() == key.backend.upper()
                and (kept.layout or key.layout) == key.layout
                and key.dtype in (dtypes or (key.dtype,))
            ):
                yield key
