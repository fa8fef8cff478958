"""The comment in which a script's recording keeps what a call line cannot hold."""

import contextlib
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet import OpvetError
from opvet.probe.calls import BadLine, parse_line, read_calls, with_valid_values
from opvet.probe.calls.parser import parse_with_comment
from opvet.probe.calls.recorded import as_recorded, format_recorded
from opvet.probe.model.arrays import arrays_for
from opvet.probe.model.call import Call, TensorSpec
from opvet.probe.model.program import Amp
from opvet.probe.model.recording import CallUsage, ScriptLine

EXP = 'paddle.exp(Tensor([2, 3],"float32"), )'
# Every later release must open this.
FORMAT_1 = (
    'paddle.nn.functional.embedding(Tensor([2],"int64"), weight=Tensor([5, 3],"float32"), )  # opvet 1 '
    '{"tensors":[{"range":[0,4],"values":[4,0]},{"range":[-0.5,0.25],"gradient":true}],"unused":[1],'
    '"amp":["O1","float16"],"to_static":true,'
    '"origins":[{"path":"/a/train.py","line":7,"source":"e(x)","layer":"e (Embedding)","makes_layer":true}]}'
)

origins = st.builds(
    ScriptLine, st.text(min_size=1), st.integers(1, 9999), st.text(), st.text(), st.booleans()
)
usages = st.builds(
    CallUsage,
    st.lists(origins, max_size=3).map(tuple),
    st.lists(st.integers(0, 5), max_size=2).map(tuple),
    st.sampled_from([None, Amp("O2", "bfloat16")]),
    st.booleans(),
)
data = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["tensors", "range", "values", "amp", "origins", "unused"]), inner)
    ),
)


def read(line):
    call, comment = parse_with_comment(line)
    return as_recorded(with_valid_values(call), comment)


@given(usages, st.floats(-1e6, 1e6), st.floats(0.001, 1e6), st.booleans())
def test_a_recorded_line_reads_back_and_is_an_ordinary_line_too(usage, low, width, wants):
    spec = TensorSpec((2, 3), "float32", None, low, low + width, strides=(1, 2), wants_gradient=wants)
    line = format_recorded(Call("paddle.add", (spec, "# opvet 1 {")), usage)
    assert line.isascii() and len(line.splitlines()) == 1
    call, found = read(line)
    assert (call.tensors, found) == ([replace(spec, form="drawn")], usage)
    assert parse_line(line).args[1] == "# opvet 1 {"


@given(
    st.fixed_dictionaries(
        {"tensors": st.lists(data, min_size=1, max_size=1)}, optional={"amp": data, "origins": data}
    )
)
def test_any_other_facts_are_read_or_refused(facts):
    with contextlib.suppress(OpvetError):
        assert read(f"{EXP} # opvet 1 {json.dumps(facts)}")[0].is_recorded


def test_format_1_opens_whole():
    call, usage = read(FORMAT_1)
    ids, weight = call.tensors
    assert (ids.values, weight.low, weight.high, weight.wants_gradient) == ((4, 0), -0.5, 0.25, True)
    origin = ScriptLine("/a/train.py", 7, "e(x)", "e (Embedding)", makes_layer=True)
    assert usage == CallUsage((origin,), (1,), Amp("O1", "float16"), to_static=True)


def test_a_newer_format_is_refused_and_another_comment_is_passed_over(tmp_path):
    (tmp_path / "calls.txt").write_text(f"{EXP} # opvet 2 {{}}\n{EXP} # opvet was here\n")
    newer, ordinary = read_calls(tmp_path / "calls.txt")
    assert isinstance(newer, BadLine) and "upgrade opvet" in newer.reason
    assert ordinary.usage is None


@pytest.mark.parametrize(
    ("line", "seen", "holds"),
    [
        (EXP, [1, 1], lambda x: x.min() >= 0.5 and x.max() <= 1.5 and x.std() > 0),
        ('paddle.log(Tensor([9],"float32"), )', [0, 0], lambda x: x.min() > 0),
        (
            'paddle.linalg.cholesky(Tensor([4, 4],"float32"), )',
            [-9, 9],
            lambda x: np.linalg.eigvalsh(x).min() > 0,
        ),
    ],
)
def test_drawn_values_differ_and_keep_a_precondition(line, seen, holds):
    call, _ = read(f"{line} # opvet 1 {json.dumps({'tensors': [{'range': seen}]})}")
    assert holds(arrays_for(call)[0])
