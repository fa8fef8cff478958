"""The search for a wrong element of a gradient, on functions whose gradients are known."""

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from opvet.probe.model.arrays import incoming_gradient
from opvet.probe.worker.slope_search import SlopeSearch, WeightedSum
from opvet.reference.precision import round_to_dtype


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


# Each with its gradient, given the incoming one.
SMOOTH = {
    "sin": (np.sin, lambda x, g: g * np.cos(x)),
    "tiny": (lambda x: 1e-7 * x**3 + 1e-7 * x, lambda x, g: g * 1e-7 * (3 * x**2 + 1)),
    "reverse": (lambda x: x[::-1] * 3, lambda x, g: 3 * g[::-1]),
}
AWKWARD = {
    "relu": (lambda x: np.maximum(x, 0), lambda x, g: g * (x > 0)),
    "floor": (lambda x: np.floor(4 * x), lambda x, g: 0 * x),
    "max": (lambda x: x.max(keepdims=True), lambda x, g: g * (np.arange(x.size) == x.argmax())),
    "running sum": (np.cumsum, lambda x, g: np.cumsum(g[::-1])[::-1]),
    "softmax": (softmax, lambda x, g: softmax(x) * (g - g @ softmax(x))),
    "offset": (lambda x: x + 1e6, lambda x, g: g),
    "root": (lambda x: np.sqrt(np.abs(x)), lambda x, g: g * np.sign(x) / 2 / np.sqrt(np.abs(x))),
}
sizes, seeds = st.sampled_from([1, 2, 9, 33, 257, 5000]), st.integers(0, 999)


def search(pair, dtype, size, seed, spoil=lambda gradient: gradient):
    x = round_to_dtype(np.random.default_rng(seed).uniform(-1, 1, size), dtype)

    def function(arrays):
        return [round_to_dtype(pair[0](arrays[0].astype("float32" if "16" in dtype else dtype)), dtype)]

    with np.errstate(all="ignore"):
        results = function([x])
        weights = round_to_dtype(incoming_gradient(results[0].shape, dtype), dtype)
        gradient = round_to_dtype(spoil(pair[1](x.astype("float64"), weights.astype("float64"))), dtype)
        found = SlopeSearch(WeightedSum(function, [x], results, {0: weights}, dtype), 0, gradient, dtype)
        return found.first_wrong(""), found.is_decided


@given(
    st.sampled_from([*SMOOTH.values(), *AWKWARD.values()]),
    st.sampled_from(["float64", "float32", "float16", "bfloat16"]),
    sizes,
    seeds,
)
def test_a_right_gradient_is_never_wrong(pair, dtype, size, seed):
    assume(dtype != "float16" or pair not in (SMOOTH["tiny"], AWKWARD["offset"]))  # out of its range
    assert search(pair, dtype, size, seed)[0] is None


@given(
    st.sampled_from([*SMOOTH.values(), AWKWARD["relu"]]),
    st.sampled_from(["float64", "float32"]),
    sizes,
    seeds,
)
def test_one_wrong_element_is_found_anywhere(pair, dtype, size, seed):
    place = seed * 37 % size

    def spoil(gradient):
        return gradient + (np.arange(size) == place) * (np.abs(gradient).max() or 1)

    assume(pair is not AWKWARD["relu"] or dtype == "float64" or size < 1000)  # or its kinks use up the search
    wrong, _ = search(pair, dtype, size, seed, spoil)
    assert wrong.at == (place,)


def test_a_result_that_swallows_every_step_decides_nothing():
    assert search(AWKWARD["offset"], "float32", 9, 0) == (None, False)
    assert search(AWKWARD["offset"], "float64", 9, 0) == (None, True)
