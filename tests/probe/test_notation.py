"""Calls as text and as JSON."""

import ast
import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet import OpvetError
from opvet.probe.notation import call_source, describe, parse_call
from opvet.probe.worker.case import DTYPES, Call, Case, DType, TensorSpec, dumps, loads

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
    leaves, lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner), max_leaves=6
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
    case = Case("empty", call, {"axes": ((0, 1),), "value": 2j})
    assert loads(dumps(case)) == case
    assert loads(dumps(case)).key == case.key


@given(st.text())
def test_a_string_argument_stays_a_string_in_a_script(text):
    (line,) = call_source(Call("paddle.f", (text,)))
    assert ast.parse(line).body[0].value.args[0].value == text


@given(st.text(alphabet="float32in64[](),.:=-'0 1x*_", max_size=30))
def test_any_text_gives_a_call_or_a_clear_error(text):
    with contextlib.suppress(OpvetError):
        assert isinstance(parse_call(text), Call)


def test_values_and_ranges():
    x, index = parse_call("f(float32[2, 3](0, 5), int64([[0, 2]]))").args
    assert (x.shape, x.low, x.high) == ((2, 3), 0, 5)
    assert (index.shape, index.values) == ((1, 2), (0, 2))


@pytest.mark.parametrize("text", ["f(open('x'))", "f(float32[-1])", "f(**x)", "f(1); g(2)", "", "f({1: 2})"])
def test_anything_but_data_is_refused(text):
    with pytest.raises(OpvetError, match="cannot read the call"):
        parse_call(text)
