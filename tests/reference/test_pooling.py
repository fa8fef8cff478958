import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from opvet import reference

torch = pytest.importorskip("torch")
F = torch.nn.functional


@st.composite
def inputs(draw):
    shape = [draw(st.integers(1, 2)), draw(st.integers(1, 2))]
    shape += draw(st.lists(st.integers(1, 7), min_size=1, max_size=3))
    return np.random.default_rng(draw(st.integers(0, 99))).normal(size=shape)


@st.composite
def sliding(draw):
    x = draw(inputs())
    kernel = [draw(st.integers(1, min(size, 4))) for size in x.shape[2:]]
    attributes = {
        "kernel_size": kernel,
        "stride": [draw(st.integers(1, 3)) for _ in kernel],
        "padding": [draw(st.integers(0, size // 2)) for size in kernel],
        "ceil_mode": draw(st.booleans()),
    }
    assume(reference.pool_is_defined(x.shape, **attributes))
    return x, attributes


@st.composite
def adaptive(draw):
    x = draw(inputs())
    return x, {"output_size": [draw(st.integers(1, 8)) for _ in x.shape[2:]]}


def assert_agrees(x, kind, attributes, torch_pool):
    tensor = torch.tensor(x, requires_grad=True)
    out = torch_pool(tensor)
    out_grad = np.random.default_rng(0).normal(size=out.shape)
    out.backward(torch.tensor(out_grad))
    assert reference.pool_shape(x.shape, **attributes) == out.shape
    assert_allclose(reference.pool_forward(x, kind, **attributes), out.detach(), atol=1e-12)
    assert_allclose(reference.pool_backward(x, out_grad, kind, **attributes), tensor.grad, atol=1e-12)


@given(sliding() | adaptive(), st.booleans())
def test_max_and_its_indices_agree_with_torch(case, ties):
    x, attributes = case
    x = x.round() if ties else x
    pool = getattr(F, f"{'adaptive_' * ('output_size' in attributes)}max_pool{x.ndim - 2}d")
    assert_agrees(x, "max", attributes, lambda tensor: pool(tensor, **attributes))
    _, indices = pool(torch.tensor(x), **attributes, return_indices=True)
    assert_array_equal(reference.pool_indices(x, **attributes), indices)


@given(sliding(), st.booleans(), st.none() | st.integers(1, 5))
def test_average_agrees_with_torch(case, exclusive, divisor):
    x, attributes = case
    if x.ndim > 3:
        attributes["divisor_override"] = divisor
    pool = getattr(F, f"avg_pool{x.ndim - 2}d")
    ours = {**attributes, "exclusive": exclusive}
    assert_agrees(x, "avg", ours, lambda tensor: pool(tensor, **attributes, count_include_pad=not exclusive))


@given(adaptive())
def test_adaptive_average_agrees_with_torch(case):
    x, attributes = case
    pool = getattr(F, f"adaptive_avg_pool{x.ndim - 2}d")
    assert_agrees(x, "avg", attributes, lambda tensor: pool(tensor, **attributes))


@given(sliding(), st.sampled_from([1, 1.5, 2, 3, -2]))
def test_lp_agrees_with_torch(case, power):
    x, attributes = case
    x = x if power == 2 else abs(x) + 0.1

    def lp_pool(tensor):
        # torch's own lp_pool takes no padding, and scales up a window that ceil mode cuts short.
        pool = getattr(F, f"avg_pool{x.ndim - 2}d")
        if x.ndim > 3:
            return pool(tensor**power, **attributes, divisor_override=1) ** (1 / power)
        wide = {
            key: [int(key != "padding"), *attributes[key]] for key in ("kernel_size", "stride", "padding")
        }
        sums = F.avg_pool2d(tensor[:, :, None] ** power, **{**attributes, **wide}, divisor_override=1)
        return sums[:, :, 0] ** (1 / power)

    assert_agrees(x, "lp", {**attributes, "norm_type": power}, lp_pool)


@given(sliding() | adaptive(), st.sampled_from(["max", "avg", "lp"]), st.booleans())
def test_chosen_positions_in_either_layout_equal_the_whole(case, kind, channel_last):
    x, attributes = case
    out = reference.pool_forward(x, kind, **attributes)
    whole = [
        x,
        out,
        reference.pool_indices(x, **attributes),
        reference.pool_backward(x, out, kind, **attributes),
    ]
    if channel_last:
        whole = [np.moveaxis(array, 1, -1) for array in whole]
        attributes["data_format"] = ["NLC", "NHWC", "NDHWC"][x.ndim - 3]
    x, out, indices, x_grad = whole
    assert_allclose(reference.pool_forward(x, kind, **attributes), out)
    assert_allclose(reference.pool_backward(x, out, kind, **attributes), x_grad)
    outputs, elements = list(np.ndindex(out.shape))[-20:], list(np.ndindex(x.shape))[-20:]
    assert_allclose(reference.pool_forward_at(x, kind, outputs, **attributes), out.ravel()[-20:])
    assert_array_equal(reference.pool_indices_at(x, outputs, **attributes), indices.ravel()[-20:])
    chosen = reference.pool_backward_at(x, out, kind, elements, **attributes)
    assert_allclose(chosen, x_grad.ravel()[-20:], atol=1e-12)


@pytest.mark.parametrize("padding", ["same", [0, 1, 1, 1], [[0, 0], [0, 0], [0, 1], [1, 1]]])
def test_each_form_of_uneven_padding(padding):
    x = np.random.default_rng(0).normal(size=(1, 2, 4, 5))
    attributes = {"kernel_size": 3, "stride": 2, "padding": padding, "exclusive": False}
    assert_agrees(x, "avg", attributes, lambda tensor: F.avg_pool2d(F.pad(tensor, [1, 1, 0, 1]), 3, 2))


def test_windows_of_an_input_past_two_to_the_31():
    side = 46352
    x = np.zeros((1, 1, side, side), np.uint8)
    x[0, 0, -1, -2] = 64
    last = [(0, 0, -1, -1)]
    tracemalloc.start()
    assert reference.pool_forward_at(x, "avg", [*last, (0, 0, 0, 0)], kernel_size=2).tolist() == [16, 0]
    assert reference.pool_indices_at(x, last, kernel_size=2).tolist() == [side * side - 2]
    assert reference.pool_backward_at(x, 3, "max", [(0, 0, -1, -2), *last], kernel_size=2).tolist() == [3, 0]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**20


def test_one_axis_past_two_to_the_32():
    x = np.broadcast_to(1.0, (1, 1, 2**32 + 2))
    assert reference.pool_shape(x.shape, kernel_size=2) == (1, 1, 2**31 + 1)
    assert reference.pool_indices_at(x, [(0, 0, -1)], output_size=2**31 + 1).tolist() == [2**32]


def test_ceil_mode_keeps_a_window_that_covers_nothing():
    x = np.array([[[1.0, 2, 3, 4]]])
    attributes = {"kernel_size": 1, "stride": 2, "ceil_mode": True}
    assert not reference.pool_is_defined(x.shape, **attributes)
    assert reference.pool_forward(x, "max", **attributes).tolist() == [[[1, 3, -np.inf]]]
    assert reference.pool_indices(x, **attributes).tolist() == [[[0, 2, -1]]]
    assert reference.pool_backward(x, 1, "avg", **attributes).tolist() == [[[1, 0, 1, 0]]]


def test_special_values():
    x = np.array([[[-np.inf, -np.inf, np.nan, 1, 0, 0]]])
    assert_array_equal(reference.pool_forward(x, "max", kernel_size=2), [[[-np.inf, np.nan, 0]]])
    assert_array_equal(
        reference.pool_forward(x, "lp", kernel_size=2, norm_type=np.inf), [[[-np.inf, np.nan, 0]]]
    )
    assert reference.pool_backward(x[..., 4:], 1, "lp", kernel_size=2).tolist() == [[[0, 0]]]
    assert reference.pool_forward(np.zeros((0, 2, 4)), "max", kernel_size=2).shape == (0, 2, 2)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({}, "either kernel_size or output_size"),
        ({"kernel_size": 5}, "no window of 5 fits"),
        ({"kernel_size": [2, 2]}, "one value for each"),
        ({"kernel_size": 2, "stride": 0}, "must be positive"),
        ({"kernel_size": 2, "padding": "full"}, "neither"),
    ],
)
def test_bad_attributes_are_named(attributes, cause):
    with pytest.raises(ValueError, match=cause):
        reference.pool_forward(np.zeros((1, 1, 4)), "max", **attributes)
