"""NumPy's function of the same meaning as a call. The meaning is verified, never assumed from the name."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from opvet.probe.worker.arrays import array_for
from opvet.probe.worker.case import Call
from opvet.probe.worker.kit import Array
from opvet.probe.worker.trial import baseline

_KEYWORDS = {"keepdim": "keepdims", "p": "ord", "shifts": "shift", "perm": "axes", "repeat_times": "reps"}
_POSITIONAL = ("num_or_sections", "num_or_indices", "shape", "repeats")


def numpy_answer(name: str, call: Call) -> list[Array]:
    """Raises whatever NumPy raises."""
    args, kwargs = call.fill([array_for(spec, call.seed) for spec in call.tensors])
    args = (*args, *(kwargs.pop(keyword) for keyword in _POSITIONAL if keyword in kwargs))
    kwargs = {_KEYWORDS.get(k, k): tuple(v) if isinstance(v, list) else v for k, v in kwargs.items()}
    home: Any = operator if name.endswith("__") else np
    result = reduce(getattr, name.split("."), home)(*args, **kwargs)
    if result is None:
        result = args[0]
    return [np.asarray(item) for item in (result if isinstance(result, (list, tuple)) else [result])]


def twin_agrees(name: str, call: Call) -> bool:
    """Whether NumPy's `name` gives what Paddle gives for this call, which has elements."""
    if not name or call.reseed:
        return False
    try:
        pairs = list(zip(numpy_answer(name, call), results := baseline(call)))
        return len(pairs) == len(results) and all(
            a.shape == b.shape and np.allclose(a, b, 1e-4, 1e-5, equal_nan=True) for a, b in pairs
        )
    except Exception:
        return False
