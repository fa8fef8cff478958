"""Where a value differs from a judge's, by a measure that suits special values."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from opvet.probe.model.arrays import Array
from opvet.probe.model.call import Call
from opvet.probe.model.expectations import MOST_VALUES_LISTED, Equals, Expectation, HasShape
from opvet.probe.model.observation import Observation, Subject, Value
from opvet.reference.precision import round_to_dtype

WRONG_RESULT, WRONG_GRADIENT = "gives a wrong result", "gives a wrong gradient"
_RELATIVE = {"float16": 0.03, "bfloat16": 0.05}
_MOST_PLACES = 4


def is_elementwise(call: Call, seen: Observation) -> bool:
    """By its shapes. Then no order of summing decides between NaN and an infinity."""
    shapes = [call.tensors[i].shape for i in call.data_inputs]
    is_one_shape = len(set(shapes)) == 1 or all(math.prod(shape) == 1 for shape in shapes[1:])
    return is_one_shape and len(shapes) <= 2 and seen.shapes[:1] == shapes[:1]


@dataclass(frozen=True)
class Measure:
    floor: float = 1e-4  # differences below it never count
    any_non_finite: bool = False  # NaN and the infinities pass for each other, as the order of a sum decides
    relative: float = 0.005  # half precision gets more

    def tolerances(self, wanted: Array, dtype: str) -> tuple[float, float]:
        """Rounding errors grow with the largest value, and show in the small ones too."""
        rtol = max(_RELATIVE.get(dtype, 0), self.relative)
        largest = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        return rtol, float(f"{max(self.floor, largest * rtol / 25):.2g}")

    def differing(self, wanted: Array, got: Array, dtype: str) -> Array:
        if got.dtype.kind not in "fc" and wanted.dtype.kind not in "fc":
            return np.asarray(got != wanted)
        wanted = (
            round_to_dtype(wanted, dtype) if got.dtype.kind == "f" and wanted.dtype.kind == "f" else wanted
        )
        same = np.isclose(got, wanted, *self.tolerances(wanted, dtype), equal_nan=True)
        if self.any_non_finite or got.dtype.kind == "c":
            same = same | (~np.isfinite(got) & ~np.isfinite(wanted))
        return np.asarray(~same)

    def agrees(self, wanted: Array, value: Value) -> bool:
        if value.array is None or wanted.shape != value.array.shape:
            return False
        return not self.differing(wanted, value.array, value.dtype).any()

    def expectation(
        self, fault: str, subject: Subject, wanted: Array, value: Value, source: str, among: Array = True
    ) -> list[Expectation]:
        """One that `value` breaks, at the places where it differs; or none."""
        if value.array is None:
            return []
        if wanted.shape != value.array.shape:
            return [HasShape(fault, subject, wanted.shape)]
        wrong = self.differing(wanted, value.array, value.dtype) & among
        if not wrong.any():
            return []
        if value.array.dtype.kind == "f" and wanted.dtype.kind == "f":
            wanted = round_to_dtype(wanted, value.dtype)
        rtol, atol = self.tolerances(wanted, value.dtype)
        if wanted.size <= MOST_VALUES_LISTED and np.all(among) and not self.any_non_finite:
            return [Equals(fault, subject, wanted, rtol, atol, source=source)]
        places = tuple(tuple(map(int, place)) for place in np.argwhere(wrong)[:_MOST_PLACES])
        return [Equals(fault, subject, np.array([wanted[at] for at in places]), rtol, atol, places, source)]
