import re
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opvet import OpvetError
from opvet.probe.calls import format_call, parse_line, with_valid_values
from opvet.probe.calls.values import _entries
from opvet.probe.model.arrays import arrays_for
from opvet.probe.model.call import DTYPES, Call, TensorSpec
from opvet.probe.model.codec import dumps

# Paddle rejects each of these, or gives NaN, unless the values are chosen for it.
CALLS = """\
gather(f[9, 2], i[30], 1)
gather(x=f[2, 9], index=i[30])
Tensor.index_select(x=f[9, 2], index=i[30], axis=-1)
gather_nd(f[9, 2, 4], i[30, 2])
scatter_nd(i[30, 1], f[30], list[2,])
put_along_axis(f[3, 2], i[3, 2], f[3, 2], 1)
Tensor.__getitem__(f[9, 9, 2], tuple(None,Ellipsis,i[30],))
index_put(f[10, 4], tuple(b[10],), f[7, 4])
multiplex(list[f[30, 2],f[30, 2],], i32[30, 1])
reshape(f[4, 6], list[i[],3,i[],])
expand(f[7, 1], i[3])
split(f[4, 6], 3, i[])
clip(f[4], 3, f[])
F.embedding(i[30], f[2, 3])
F.one_hot(i[30], 2)
F.cross_entropy(f[30, 2, 9], i[30, 9], axis=1)
F.nll_loss(f[30, 2], i[30])
F.binary_cross_entropy(f[30], f[30])
F.ctc_loss(f[3, 9, 2], i32[9, 2], i[9], i[9])
F.max_unpool1d(f[9, 3, 1], i32[9, 3, 1], 2)
geometric.segment_sum(f[30, 2], i[30])
geometric.send_u_recv(f[2, 3], i[30], i[30])
vision.ops.roi_align(f[3, 1, 8, 8], f[7, 4], i32[3], 2)
linalg.cholesky(f[2, 5, 5])
linalg.lu_unpack(f[9, 2, 2], i32[9, 2])
log(f[30])
acosh(f[30])
""".splitlines()
RUNNER = """
import sys
import numpy as np
from opvet.probe.model.codec import loads
from opvet.probe.model.program import Program
from opvet.probe.worker.interpreter import Execution
for call in map(loads, sys.stdin):
    print(call.api, flush=True)
    seen = Execution(Program(call), lambda *_: None, on_device=False).observe()
    assert not seen.error and np.isfinite(seen.results[0]).all(), seen.error
"""


def prepared(short):
    dtypes = {"f": "float32", "i": "int64", "i32": "int32", "b": "bool"}
    line = re.sub(r"\b(f|i|i32|b)(\[.*?\])", lambda found: f'Tensor({found[2]},"{dtypes[found[1]]}")', short)
    return with_valid_values(parse_line("paddle." + line.replace("F.", "nn.functional.")))


def test_real_paddle_accepts_the_values(paddle_python):
    lines = "\n".join(dumps(prepared(short)) for short in CALLS)
    ran = subprocess.run([paddle_python("3.3.1"), "-c", RUNNER], input=lines, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-200:] + ran.stderr
    assert len(ran.stdout.splitlines()) == len(CALLS)


def test_indices_reach_the_whole_axis_and_writes_do_not_collide():
    assert set(arrays_for(prepared("index_select(input=f[2, 7], index=i[99], dim=1)"))[1]) == set(range(7))
    assert sorted(arrays_for(prepared("scatter_(f[6], i[6], f[6])"))[1]) == list(range(6))
    indices = arrays_for(prepared("put_along_axis(f[2, 3, 4], i[2, 3, 4], 1.0, -2)"))[1]
    assert (np.sort(indices, axis=1) == np.arange(3)[:, None]).all()


def test_each_tensor_has_its_own_name_and_values():
    call = prepared("where(f[9], list[f[9],f[9],], x=f[9], paddle=f[9])")
    assert len({spec.name for spec in call.tensors} - {"paddle"}) == 5
    assert len({array.tobytes() for array in arrays_for(call)}) == 5


def test_a_method_needs_its_tensor():
    assert format_call(prepared("Tensor.rot90(k=1, x=f[2, 2])")).endswith('(Tensor([2, 2],"float32"), k=1, )')
    with pytest.raises(OpvetError, match="needs a tensor"):
        prepared('Tensor.abs("text")')


def test_a_huge_tensor_is_described_and_not_listed():
    call = prepared(f"put_along_axis(f[{2**40}], i32[{2**40}], 1.0, 0)")
    assert (call.tensors[1].values, call.tensors[1].high) == (None, 2**31 - 1)


tensors = st.builds(TensorSpec, st.lists(st.integers(0, 4), max_size=4).map(tuple), st.sampled_from(DTYPES))
arguments = tensors | st.none() | st.integers() | st.floats() | st.text("ab")


@settings(max_examples=600)
@given(st.sampled_from(sorted(_entries())), st.lists(arguments | st.lists(arguments, max_size=3), max_size=7))
def test_any_arguments_get_values_and_keep_their_shapes(name, args):
    call = Call(f"paddle.{name}", tuple(args))
    valid = with_valid_values(call)
    assert format_call(valid) == format_call(call)
    assert [array.shape for array in arrays_for(valid)] == [spec.shape for spec in call.tensors]
