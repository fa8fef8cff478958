"""A kernel library of our own is pruned, built against the real wheel, and runs a real saved model alone."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from registry.trees import register, snapshot, write

from opvet import OpvetError
from opvet.prune import KeepList, KeptKernel, prune, trace
from opvet.prune.tracer.outputs import beyond_rounding

LIBRARY = Path(__file__).with_name("dense")
BUILD = {"include_dirs": [LIBRARY / "vendor"], "compiler_flags": ["-O0"]}  # which compiles sooner
MAKE_MODELS = Path(__file__).parent.parent / "trace" / "make_models.py"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The tests share one path, so that the compiler's cache serves them."""
    folder = tmp_path_factory.mktemp("dense layer")
    subprocess.run([sys.executable, MAKE_MODELS, folder, "dense"], check=True)
    traced = trace(folder / "dense", onednn=False)
    (folder / "keep.json").write_text(json.dumps(traced.to_json()))
    return folder


@pytest.fixture
def tree(folder):
    shutil.rmtree(folder / "kernels", ignore_errors=True)
    return shutil.copytree(LIBRARY / "kernels", folder / "kernels")


@pytest.fixture
def verify(folder, tree):
    def run(keep=folder / "keep.json", **options):
        return prune(tree, keep=keep, models=folder / "dense", **BUILD, **options)

    return run


def change(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def listing(*names):
    return KeepList(tuple(KeptKernel(*name.split(":")) for name in names))


def test_a_model_runs_on_the_pruned_library_alone(opvet, folder, tree):
    arguments = ["prune", tree, "--keep", folder / "keep.json", "--include-dir", LIBRARY / "vendor"]
    arguments += ["--verify", "--python", sys.executable, "--model", folder / "dense", "--shape", "x=3,4"]
    arguments.append("--compiler-flag=-O0")
    done = opvet(*arguments, "--write")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Remove from CPU:\n  negate_grad, relu_grad\n" in done.stdout
    assert "2 CPU sources compiled against the wheel, and none needs a kernel" in done.stdout
    assert "dense.json ran on 3 compiled kernels and gave the outputs of Paddle 3.3.1" in done.stdout
    assert "Not verified" not in done.stdout
    assert "[2/2] " in done.stderr

    written = json.loads(opvet(*arguments, "--format", "json").stdout)
    assert (written["files"], written["verification"]["passed"]) == ([], True)
    build = written["verification"]["build"]
    assert (build["compiled"], build["not_compiled"]) == (["layer.cc", "transpose.cc"], {})
    assert 0 < build["code_bytes"] < build["object_bytes"] < build["wheel_code_bytes"]


def test_removing_a_kernel_that_another_calls_fails_though_the_wheel_has_it(verify, tree):
    change(tree / "layer.cc", "phi::TransposeKernel<", "UNSEEN_TRANSPOSE<")
    before = snapshot(tree)
    plan = verify(write=True)
    assert plan.verification.problems == (
        "matmul (layer.cc) needs the kernel transpose (transpose.cc), which pruning removed: "
        "phi::TransposeKernel<float, phi::CPUContext>",
    )
    assert "no model was run" in plan.verification.unchecked
    assert snapshot(tree) == before


def test_only_a_plug_in_may_call_a_kernel_of_the_wheel(folder, tree):
    (tree / "transpose.cc").unlink()
    options = {"keep": folder / "keep.json", "python": sys.executable, **BUILD}
    unregistered = "matmul (layer.cc) needs a kernel that the tree does not register: phi::TransposeKernel"
    [problem] = prune(tree, **options).verification.problems
    assert unregistered in problem

    (tree / "kernels.h").write_text(
        '#include "paddle/phi/core/kernel_registry.h"\n#include "paddle/phi/kernels/transpose_kernel.h"\n'
    )
    as_plug_in = prune(tree, **options).verification
    assert as_plug_in.passed
    assert "matmul (layer.cc) needs a kernel of the wheel's own" in as_plug_in.unchecked[0]

    # Paddle itself, pruned in another checkout: nothing in the tree says what was removed.
    write(tree, {"paddle/phi/core/kernel_factory.cc": ""})
    [problem] = prune(tree, **options).verification.problems
    assert unregistered in problem


def test_the_compiled_kernels_are_those_that_run(verify, tree):
    change(tree / "transpose.cc", "= x.data<T>()[i]", "= 1.001 * x.data<T>()[i]")
    [problem] = verify().verification.problems
    assert "on the compiled kernels, output 0 of" in problem
    assert "differs by up to" in problem


def test_a_model_whose_kernels_cannot_be_built_is_not_passed(verify, tree):
    change(tree / "transpose.cc", '#include "kernels.h"', '#include "kernels.h"\n#include "absent.h"')
    with pytest.raises(OpvetError, match="cannot run the models on the compiled kernels") as raised:
        verify()
    assert "needs the kept kernel transpose (transpose.cc), which was not compiled" in str(raised.value)
    assert "absent.h is missing" in str(raised.value)


def test_the_wheel_reads_old_weights_and_stands_in_for_nothing_removed(tree, tmp_path, paddle_python):
    subprocess.run([paddle_python("2.6.2"), MAKE_MODELS, tmp_path, "dense"], check=True)
    shutil.copy(LIBRARY / "scale.cc", tree)
    write(tree, {"load.cc": '#include "framework.pb.h"\n' + register("load_combine")})
    options = {"models": tmp_path / "dense", "optimize": False, **BUILD}
    names = ["data", "matmul", "add", "relu"]

    kept = prune(tree, keep=listing(*names, "scale", "load_combine"), **options).verification
    assert "dense.pdmodel ran on 4 compiled kernels" in kept.checked[-1]
    assert "the kernel load_combine, which was not built: the wheel's read the weights" in kept.unchecked

    assert prune(tree, keep=listing(*names), **options).verification.problems == (
        "a model needs the kernel load_combine for float32, which pruning removed",
        "a model needs the kernel scale for float32, which pruning removed",
    )


def test_a_kernel_with_other_arguments_is_not_called(verify, tree):
    head = "ReluKernel(const Context& ctx, const DenseTensor& x,"
    change(tree / "layer.cc", head, f"{head} float slope,")
    with pytest.raises(OpvetError, match=r"relu takes other arguments than in Paddle 3\.3\.1"):
        verify()


def test_a_list_for_onednn_is_refused_before_anything_is_compiled(verify):
    steps = []
    with pytest.raises(OpvetError, match="lacks add, relu; trace again with --no-onednn"):
        verify(listing("data", "matmul:ONEDNN"), progress=steps.append)
    assert steps == ["running the models on the wheel"]


@given(arrays("float32", st.integers(1, 5), elements=st.floats(-(2.0**20), 2.0**20, width=32)))
def test_rounding_passes_and_a_thousandth_does_not(values):
    values[0] = 2.0**20
    assert beyond_rounding(values, np.nextafter(values, np.float32(np.inf))) is None
    assert beyond_rounding(values, values * np.float32(1.001)) is not None


@pytest.mark.parametrize(
    ("old", "new", "agree"),
    [
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0 + 1e-15], True),
        ([np.inf, 1.0], [np.inf, 2.0], False),
        ([1.0, 1.0], [np.nan, 1.0], False),
        ([np.inf], [-np.inf], False),
        ([1e-30], [2e-30], False),
        ([0.0], [1e-30], False),
        ([10**15], [10**15 + 1], False),
        ([], [], True),
    ],
)
def test_special_tiny_and_integer_outputs(old, new, agree):
    assert (beyond_rounding(np.array(old), np.array(new)) is None) == agree
