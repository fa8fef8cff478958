"""A script does what the interpreter does."""

import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from probing import FIXTURES

from opvet.probe.calls.notation import parse_call
from opvet.probe.model import conditions
from opvet.probe.model.program import LAYOUTS, Backward, Deployment, Derivative, Program, Static

CALLS = [
    "paddle.multiply({0}[3, 5], {0}[5])",
    "paddle.unbind({0}[2, 4, 2])",
    "paddle.Tensor.add_({0}[2, 3], {0}[()])",
    "paddle.concat([{0}[2, 3], {0}[2, 3]], axis=1)",
    "{0}[4, 5][1:3, ::2]",
    "{0}[4, 5][1] = {0}[5]",
]


@st.composite
def programs(draw):
    dtype = draw(st.sampled_from(["float32", "float64", "complex128"]))
    call = parse_call(draw(st.sampled_from(CALLS)).format(dtype))
    form = draw(st.sampled_from(["", "drawn", "coarse"]))
    names = draw(st.permutations(["x", "out", "x_base", "x_grad"]))  # a script has its own uses for three
    call = call.with_tensors(
        [replace(t, name=name, form=form) for t, name in zip(call.tensors, names, strict=False)]
    )
    call = replace(call, seed=draw(st.integers(0, 9)), on_copy=call.api.endswith(("add_", "setitem__")))
    wrt = tuple(sorted(draw(st.sets(st.sampled_from(range(len(call.tensors)))))))
    program = Program(call, wrt, backward=Backward(varied=draw(st.booleans())))
    if dtype != "complex128" and "add_" not in call.api and draw(st.booleans()):
        return replace(program, static=Static(decomposed=draw(st.sampled_from(["", "backward", "all"]))))
    if layout := draw(st.sampled_from([None, *LAYOUTS])):
        program = conditions.viewed(program, layout)
    only, incoming = draw(st.sampled_from([None, 0])), draw(st.sampled_from([None, *LAYOUTS]))
    backward = replace(
        program.backward, only=only, pad=only is not None and draw(st.booleans()), layout=incoming
    )
    return replace(program, backward=backward, magnitudes=draw(st.sampled_from([(), (0,)])))


@pytest.fixture(scope="module")
def parity():
    command = [sys.executable, "-W", "ignore", FIXTURES / "parity.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


def other_programs():
    def of(text, **fields):
        call = parse_call(text)
        tensors = [replace(spec, name=f"x{n}") for n, spec in enumerate(call.tensors)]
        return Program(call.with_tensors(tensors), **fields)

    chain = "paddle.tanh(paddle.matmul(float32[2, 3], float32[3, 4]))"
    sparse = of("paddle.sparse.sin(coo[3, 4])", wrt=(1,))
    (spec,) = (strided := of("paddle.cos(float32[2, 3])")).call.tensors
    in_place = of("paddle.Tensor.add_(float32[2], float32[2])").call
    return [
        of(chain, static=Static(deployment=Deployment())),
        of(chain, static=Static(deployment=Deployment(False, False, False))),
        of(chain, static=Static(unknown=((0, 0),)), wrt=(1,)),
        of("paddle.sin(float64[3])", wrt=(0,), derivative=Derivative((0,), ((),))),
        of("paddle.nn.LSTM(float64[2, 2, 3], input_size=3, hidden_size=2)", wrt=(0,)),
        of("paddle.optimizer.Adam(float32[2, 2], int64([0, 1]), learning_rate=0.1, sparse=True)"),
        of("paddle.distribution.Normal(float32[3], float32[3](1, 2)).variance()"),
        replace(sparse, call=replace(sparse.call, densified=True)),
        replace(strided, call=strided.call.with_tensors([replace(spec, strides=(1, 4))])),
        Program(strided.call.with_tensors([replace(spec, strides=(0, 2), form="drawn")]), (0,)),
        Program(in_place.with_tensors([replace(t, overwritten=True) for t in in_place.tensors]), (0, 1)),
        of("paddle.unbind(float32[3, 2])", wrt=(0,), backward=Backward(varied=False, zeroed=(1,))),
    ]


@pytest.mark.parametrize("program", other_programs(), ids=lambda program: program.call.api)
def test_so_does_one_for_another_mode_or_surface(parity, program):
    print(program.text, file=parity.stdin, flush=True)
    assert parity.stdout.readline().strip() == "[('passes', 'fails')]"


@given(programs())
def test_a_script_sees_the_values_that_the_interpreter_saw(parity, program):
    print(program.text, file=parity.stdin, flush=True)
    assert parity.stdout.readline().strip() == "[('passes', 'fails')]"
