"""The parts of `opvet trace` that need no Paddle."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet import OpvetError
from opvet.prune.keeplist import KeepList, KeptKernel
from opvet.prune.tracer.kernel_list import kernel_list_option
from opvet.prune.tracer.keys import Key, LiveRegistry
from opvet.prune.tracer.logs import KernelUse, Request, chosen_requests, lowered_requests
from opvet.prune.tracer.models import find_model
from opvet.prune.tracer.outputs import describe_difference

keys = st.builds(
    Key,
    st.from_regex(r"[a-z][a-z0-9_]{0,9}", fullmatch=True),
    st.sampled_from(["CPU", "ONEDNN", "GPUDNN"]),
    st.sampled_from(["NCHW", "ALL_LAYOUT"]),
    st.sampled_from(["float32", "bool", "float8_e4m3fn"]),
)


def layout(key):
    return key.layout.replace("ALL_LAYOUT", "Undefined(AnyLayout)")


@given(st.lists(keys), st.lists(st.tuples(keys, st.booleans())))
def test_lowered_programs_give_their_kernels(folded, main):
    def op(key, nested=False):
        attribute = f"<backend:{key.backend}|layout:{layout(key)}|dtype:{key.dtype}>"
        return (
            f'{" " * (8 if nested else 4)}(%1) = "op" () {{kernel_key:{attribute},kernel_name:"{key.name}"}}'
        )

    head = "IR after lowering = {"
    lines = ["@opvet load 3", head, *map(op, folded), "}", head, *(op(*each) for each in main)]
    assert list(lowered_requests(lines)) == [
        *(Request(3, key, KernelUse.LOAD) for key in folded),
        *(Request(3, key, KernelUse.BRANCH if nested else KernelUse.RUN) for key, nested in main),
    ]


@given(st.lists(keys), st.text().filter(lambda text: "@" not in text))
def test_the_old_log_gives_its_kernels_among_other_text(chosen, noise):
    lines = ["@opvet run 0"]
    for key in chosen:
        lines += [
            noise,
            f"- kernel name: {key.name} | kernel key: ({key.backend}, {layout(key)}, {key.dtype}) |",
        ]
    assert [request.key for request in chosen_requests(lines)] == chosen


def test_a_branch_op_that_chose_nothing_keeps_every_variant_of_its_kernel():
    (request,) = chosen_requests(["@opvet branch 0 7 gather", "some failure"])
    registry = LiveRegistry({"gather": ["(CPU, NCHW, int32)", "(CPU, NCHW, bool)", "(GPU, NCHW, bool)"]})
    assert {key.dtype for key in registry.select(request.key, "CPU")} == {"int32", "bool"}


def test_a_request_falls_back_as_paddle_does():
    registry = LiveRegistry(
        {"f": ["(GPU, Undefined(AnyLayout), float32)", "(CPU, Undefined(AnyLayout), bool)"]}
    )
    assert registry.select(Key("f", "GPUDNN", "NCHW", "float32"), "GPU")[0].backend == "GPU"
    assert registry.select(Key("f", "GPU", "NCHW", "bool"), "GPU")[0].backend == "CPU"
    assert registry.select(Key("f", "CPU", "NCHW", "float32"), "CPU") == []


def test_outputs_are_compared_by_their_bits():
    assert describe_difference(np.array([np.nan]), np.array([np.nan])) is None
    assert describe_difference(np.array([0.0]), np.array([-0.0])) == "differs by up to 0"
    assert describe_difference(np.array([True]), np.array([False])) == "differs by up to 1"
    assert describe_difference(np.zeros(2), np.zeros((2, 1))) == "is float64[2, 1] where it was float64[2]"


def test_a_model_is_found_by_any_of_its_names(tmp_path):
    program, weights = tmp_path / "v1.2.json", tmp_path / "v1.2.pdiparams"
    program.write_text('{"base_code": {}}')
    weights.touch()
    (tmp_path / "config.json").write_text("{}")
    for path in (program, weights, tmp_path / "v1.2", tmp_path):
        assert (find_model(path).program, find_model(path).parameters) == (program, weights)
    (tmp_path / "other.pdmodel").write_bytes(b"\n\x02")
    for path, message in [("", "several models"), ("config.json", "not a saved"), ("gone", "no saved model")]:
        with pytest.raises(OpvetError, match=message):
            find_model(tmp_path / path)


def test_a_tree_tells_what_kernel_list_cannot_see(tmp_path):
    source = tmp_path / "paddle/phi/kernels/cpu/a_kernel.cc"
    source.parent.mkdir(parents=True)
    source.write_text(
        "PD_REGISTER_KERNEL(\n  relu,  // cuda_only\n  CPU, ALL_LAYOUT, F, float) {}\n"
        "PD_REGISTER_KERNEL_FOR_ALL_BACKEND_DTYPE(reshape, ALL_LAYOUT, F) {}\n"
        "PD_REGISTER_ACTIVATION_KERNEL(tanh, F)\n"
    )
    wanted = [("tanh", "CPU"), ("relu", "CPU"), ("relu", "ONEDNN"), ("reshape", "GPU")]
    keep_list = KeepList(tuple(KeptKernel(*each) for each in wanted))
    option = kernel_list_option(keep_list, tmp_path)
    assert (option.value, option.unseen) == ("relu;reshape;tanh", ("relu (ONEDNN)", "tanh (CPU)"))
    assert kernel_list_option(KeepList(keep_list.kernels[1:2]), tmp_path).warning is None
    with pytest.raises(OpvetError, match="not a Paddle source tree"):
        kernel_list_option(keep_list, source.parent)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shape", "1,3"], "name the input too"),
        (["--shape", "x=1,-3"], "not a list of sizes"),
        (["--input", "x=m.json"], "not a .npy file"),
        (["--params", "gone"], "--params gone is not a file"),
        (["--params", "m.json", "--params", "m.json"], "once for each model"),
        (["--out", "m.json"], "is not a traced keep-list"),
    ],
)
def test_bad_options_are_refused(opvet, tmp_path, arguments, message):
    (tmp_path / "m.json").write_text('{"base_code": {}}')
    done = opvet("trace", "m.json", *arguments)
    assert done.returncode == 2
    assert message in done.stderr
    assert (tmp_path / "m.json").read_text() == '{"base_code": {}}'
