import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from opvet import reference

torch = pytest.importorskip("torch")

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
dtypes = st.sampled_from(DTYPES.split())


@st.composite
def slices(draw):
    shape = draw(st.lists(st.integers(0, 5), max_size=3))
    axes = draw(st.permutations(range(len(shape))))[: draw(st.integers(0, 3))]
    bounds = st.none() | st.integers(-7, 7) | st.sampled_from([2**31 - 1, -(2**31)])
    return shape, {
        "axes": [axis - len(shape) * draw(st.booleans()) for axis in axes],
        "starts": [draw(bounds) for _ in axes],
        "ends": [draw(bounds) for _ in axes],
        "strides": [draw(st.sampled_from([1, 2, 3, -1, -2, -9])) for _ in axes],
    }


def torch_slice(tensor, axes, starts, ends, strides):
    # torch has no negative steps, so the positions are listed.
    for axis, *bounds in zip(axes, starts, ends, strides, strict=True):
        positions = range(tensor.shape[axis])[slice(*bounds)]
        tensor = tensor.index_select(axis, torch.tensor(positions, dtype=torch.int64))
    return tensor


def torch_set_value(target, value, attributes):
    offsets = torch_slice(torch.arange(target.numel()).reshape(target.shape), **attributes)
    values = value.to(target.dtype).expand(offsets.shape)
    return target.flatten().index_put((offsets.flatten(),), values.flatten()).reshape(target.shape)


def random_tensor(shape, dtype, seed):
    real, imaginary = np.random.default_rng(seed).uniform(0, 100, (2, *shape))
    return torch.tensor(real + 1j * imaginary if "complex" in dtype else real).to(getattr(torch, dtype))


def array(tensor):
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()


def value_shape(data, shape, attributes):
    sliced = reference.strided_slice_forward(np.zeros(shape), **attributes).shape
    return [data.draw(st.sampled_from([size, 1])) for size in sliced[data.draw(st.integers(0, 3)) :]]


@given(slices(), dtypes)
def test_slice_agrees_with_torch(case, dtype):
    shape, attributes = case
    x = random_tensor(shape, dtype, 0).requires_grad_("float" in dtype or "complex" in dtype)
    out = torch_slice(x, **attributes)
    assert_array_equal(reference.strided_slice_forward(array(x), **attributes), array(out), strict=True)
    if x.requires_grad:
        out_grad = random_tensor(out.shape, dtype, 1)
        out.backward(out_grad)
        x_grad = reference.strided_slice_backward(array(x), array(out_grad), **attributes)
        assert_array_equal(x_grad, array(x.grad), strict=True)


@pytest.mark.filterwarnings("ignore:Casting complex")
@given(slices(), dtypes, dtypes, st.data())
def test_set_value_agrees_with_torch_for_any_two_dtypes(case, dtype, value_dtype, data):
    shape, attributes = case
    x = random_tensor(shape, dtype, 0)
    value = random_tensor(value_shape(data, shape, attributes), value_dtype, 1)
    out = reference.set_value_forward(array(x), array(value), dtype, **attributes)
    assert_array_equal(out, array(torch_set_value(x, value, attributes)), strict=True)


@given(slices(), st.sampled_from(["float64", "complex128"]), st.data())
def test_set_value_gradients_agree_with_torch(case, dtype, data):
    shape, attributes = case
    value_dtype = data.draw(st.sampled_from([dtype, "float32", "float16", "bfloat16"]))
    x = random_tensor(shape, dtype, 0).requires_grad_()
    value = random_tensor(value_shape(data, shape, attributes), value_dtype, 1).requires_grad_()
    out_grad = random_tensor(shape, dtype, 2)
    torch_set_value(x, value, attributes).backward(out_grad)
    x_grad, value_grad = reference.set_value_backward(
        array(value), array(out_grad), value_dtype, **attributes
    )
    assert_array_equal(x_grad, array(x.grad), strict=True)
    assert_allclose(value_grad, array(value.grad))
    assert (value_grad.shape, value_grad.dtype) == (value.shape, array(value).dtype)


def test_a_half_precision_value_leaves_the_rest_of_the_target_exact():
    x = np.full((2, 2), 1 + 2**-20, np.float32)
    row = {"axes": [0], "starts": [-1], "ends": [None], "strides": [1], "decrease_axes": [0]}
    value = np.float16([[[2, 3]]])
    assert reference.set_value_forward(x, value, **row).tolist() == [[1 + 2**-20] * 2, [2, 3]]
    assert reference.set_value_backward(value, np.float32([[1, 2], [3, 4]]), **row)[1].tolist() == [[[3, 4]]]


@given(st.floats(width=32) | st.sampled_from([1 + 2**-8, 1 + 3 * 2**-8]))
def test_bfloat16_rounds_as_torch_does(number):
    expected = torch.tensor(number).to(torch.bfloat16)
    assert_array_equal(reference.round_to_dtype(number, "bfloat16"), array(expected), strict=True)


@pytest.mark.parametrize(
    ("axes", "strides", "cause"),
    [
        ([0, -2], [1, 1], "distinct"),
        ([0, 2], [1, 1], "distinct"),
        ([0, 1], [1, 0], "be 0"),
        ([0], [1], "length"),
    ],
)
def test_bad_attributes_are_named(axes, strides, cause):
    with pytest.raises(ValueError, match=cause):
        reference.strided_slice_forward(
            np.zeros((2, 2)), axes=axes, starts=[0, 0], ends=[1, 1], strides=strides
        )
