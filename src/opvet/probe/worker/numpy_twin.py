"""NumPy's function of the same meaning as a call. The meaning is verified, never assumed from the name."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from opvet.probe.model.arrays import Array, arrays_for
from opvet.probe.model.call import Call
from opvet.probe.model.observation import Observation
from opvet.target import memory

_KEYWORDS = {"keepdim": "keepdims", "p": "ord", "shifts": "shift", "perm": "axes", "repeat_times": "reps"}
_POSITIONAL = ("num_or_sections", "num_or_indices", "shape", "repeats")


def numpy_answer(name: str, call: Call, filler: int = memory.POISON) -> list[Array]:
    """Raises whatever NumPy raises."""
    memory.fill_fresh_memory(filler)
    args, kwargs = call.fill([array.copy() for array in arrays_for(call)])
    args = (*args, *(kwargs.pop(keyword) for keyword in _POSITIONAL if keyword in kwargs))
    kwargs = {_KEYWORDS.get(k, k): tuple(v) if isinstance(v, list) else v for k, v in kwargs.items()}
    home: Any = operator if name.endswith("__") else np
    result = reduce(getattr, name.split("."), home)(*args, **kwargs)
    if result is None:
        result = args[0]
    return [np.asarray(item) for item in (result if isinstance(result, (list, tuple)) else [result])]


def twin_agrees(name: str, call: Call, seen: Observation) -> bool:
    """Whether NumPy's `name` gives what Paddle gave for this call, which has elements."""
    if call.reseed or seen.error:
        return False
    try:
        pairs = list(zip(numpy_answer(name, call), seen.results))
        return len(pairs) == len(seen.outputs) and all(
            a.shape == b.shape and np.allclose(a, b, 1e-4, 1e-5, equal_nan=True) for a, b in pairs
        )
    except Exception:
        return False
