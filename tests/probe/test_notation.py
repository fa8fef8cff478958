"""Calls as text and as JSON."""

import ast
import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from opvet import OpvetError
from opvet.probe.calls.notation import parse_call
from opvet.probe.model.arrays import arrays_for
from opvet.probe.model.call import DTYPES, Call, DType, Inner, TensorSpec
from opvet.probe.model.case import Aids, Case, Trial
from opvet.probe.model.codec import dumps, loads
from opvet.probe.model.failure import Failure
from opvet.probe.model.program import Program
from opvet.probe.model.script import write_script
from opvet.probe.model.settings import Settings
from opvet.probe.model.source import describe
from opvet.probe.worker.checks.empty import Empty
from opvet.probe.worker.dense_twin import dense_twin

tensors = st.builds(TensorSpec, st.lists(st.integers(0, 9), max_size=4).map(tuple), st.sampled_from(DTYPES))
leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(max_size=8),
    st.builds(DType, st.sampled_from(DTYPES)),
    tensors,
)
values = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.builds(Inner, st.just("paddle.g"), st.tuples(inner))
    ),
    max_leaves=6,
)
keywords = st.dictionaries(st.sampled_from(["axis", "mode", "weight"]), values, max_size=2)
calls = st.builds(Call, st.just("paddle.f"), st.lists(values, max_size=3).map(tuple), keywords)
bounds = st.none() | st.integers(-9, 9)
indices = st.integers(-9, 9) | st.builds(slice, bounds, bounds, bounds) | st.just(...) | st.none()
items = st.builds(
    lambda x, index: Call("paddle.Tensor.__getitem__", (x, index)),
    tensors,
    indices | st.tuples(indices, indices),
)


@given(calls | items)
def test_a_described_call_parses_back(call):
    assert parse_call(describe(call)) == call


@given(calls | items)
def test_a_case_survives_json(call):
    case = Case(Empty(((0, 1),)), Program(call, (0,), ((0, "offset"),)))
    assert loads(dumps(case)) == case
    assert loads(dumps(case)).key == case.key


@given(
    arrays(
        st.sampled_from(["float16", "float32", "complex64", "int64", "bool"]),
        array_shapes(min_dims=0, min_side=0),
    )
)
def test_an_array_survives_json(array):
    np.testing.assert_array_equal(loads(dumps(array)), array, strict=True)


@given(st.text(alphabet='{}[]":,$of1CaltupeRdy', max_size=30))
def test_any_text_gives_a_value_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        assert loads(dumps(loads(text))) == loads(text)


@given(st.lists(st.text(alphabet=st.sampled_from(list(", ()[]#'\"\\\n\ra\u4e2d")), max_size=60), max_size=5))
def test_strings_stay_strings_in_a_script_however_it_is_wrapped(texts):
    program = Program(Call("paddle.f", tuple(texts)))
    trial = Trial(program, when="".join(texts))
    failure = Failure(Case(Empty(), program), trial, "raises", "forward", "raises an error", "", "")
    *imports, call = ast.parse(write_script(failure, Settings("python"), Aids())).body
    assert len(imports) == 2  # with set_device
    assert [argument.value for argument in call.value.args] == texts


@given(st.text(alphabet="float32in64[](),.:=-'0 1x*_", max_size=30))
def test_any_text_gives_a_call_or_a_clear_error(text):
    with contextlib.suppress(OpvetError):
        assert isinstance(parse_call(text), Call)


def test_item_access_by_keyword_is_written_as_a_method():
    call = Call("paddle.Tensor.__getitem__", (TensorSpec((3,), "float32"),), {"item": 1})
    assert (describe(call), call.least_size()) == ("float32[3].__getitem__(item=1)", 1)


def test_values_and_ranges():
    x, index = parse_call("f(float32[2, 3](0, 5), int64([[0, 2]]))").args
    assert (x.shape, x.low, x.high) == ((2, 3), 0, 5)
    assert (index.shape, index.values) == ((1, 2), (0, 2))


@pytest.mark.parametrize("text", ["f(open('x'))", "f(float32[-1])", "f(**x)", "f(1); g(2)", "", "f({1: 2})"])
def test_anything_but_data_is_refused(text):
    with pytest.raises(OpvetError, match="cannot read the call"):
        parse_call(text)


@given(array_shapes(min_dims=2, max_dims=3, max_side=5))
def test_each_storage_of_a_sparse_tensor_holds_the_same_elements(shape):
    calls = [parse_call(f"paddle.Tensor.to_dense({storage}{list(shape)})") for storage in ("coo", "csr")]
    coo, csr = (arrays_for(dense_twin(call))[0] for call in calls)
    assert coo.shape == shape
    assert np.count_nonzero(coo) == calls[0].tensors[-1].size > 0
    np.testing.assert_array_equal(coo, csr)
