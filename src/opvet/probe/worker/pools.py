"""Which APIs are pools, and how their arguments map to the reference's attributes."""

from __future__ import annotations

import random
import re
from dataclasses import dataclass
from typing import Any

from opvet.probe.model.call import Call, TensorSpec

_LAYOUTS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


@dataclass(frozen=True)
class PoolingApi:
    api: str
    adaptive: bool
    kind: str
    rank: int
    parameters: tuple[str, ...]

    def call(self, shape: list[int], dtype: str, options: dict[str, Any]) -> Call:
        """Options that this API lacks are left out."""
        kwargs = {name: value for name, value in options.items() if name in self.parameters}
        if kwargs.get("data_format", "NC")[1] != "C":
            shape = [shape[0], *shape[2:], shape[1]]
        low = 0.1 if self.kind == "lp" else -1
        return Call(self.api, (TensorSpec(tuple(shape), dtype, low=low),), kwargs)

    def draw(self, chance: random.Random) -> Call:
        sizes = [chance.randint(3, 9 - self.rank) for _ in range(self.rank)]
        kernel = [chance.randint(1, 3) for _ in sizes]
        even = [chance.randint(0, k // 2) for k in kernel]
        uneven = [chance.randint(0, k // 2) for k in kernel for _ in range(2)]
        choices: dict[str, list[Any]] = {
            "stride": [[chance.randint(1, 3) for _ in sizes]],
            "padding": [even, even, uneven, "SAME", "VALID"],
            "ceil_mode": [True],
            "exclusive": [False],
            "divisor_override": [None, 3],
            "return_mask": [True],
            "data_format": [_LAYOUTS[self.rank][1]],
        }
        options = {name: chance.choice(values) for name, values in choices.items() if chance.random() < 0.5}
        required = {
            "norm_type": chance.choice([1.0, 2.0, 3.0]),
            "kernel_size": kernel,
            "output_size": [chance.randint(1, size + 1) for size in sizes] if self.adaptive else None,
        }
        if self.rank == 1 and self.adaptive:
            required["output_size"] = chance.randint(1, sizes[0] + 1)
        options = {name: value for name, value in {**required, **options}.items() if value is not None}
        return self.call([chance.randint(1, 2), 2, *sizes], chance.choice(["float32", "float64"]), options)


def pool_of(api: str, parameters: tuple[str, ...] = ()) -> PoolingApi | None:
    named = re.fullmatch(r"paddle\.[\w.]*?(adaptive_)?(max|avg|lp)_pool([123])d", api)
    if named is None or "fractional" in api:
        return None
    return PoolingApi(api, bool(named[1]), named[2], int(named[3]), parameters)


def attributes_of(call: Call) -> dict[str, Any]:
    return {name: value for name, value in call.kwargs.items() if name != "return_mask"}
