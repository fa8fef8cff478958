"""`opvet trace` on real models and real wheels."""

import json
import os
import pickle
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from opvet import OpvetError
from opvet.prune.keeplist import parse_keep_list, read_keep_list
from opvet.prune.tracer.library import trace

FOUR = ("mobilenet", "resnet", "lstm", "branching")


@pytest.fixture(scope="session")
def saved(tmp_path_factory, paddle_python):
    """Maps a Paddle version to the folder of the models that it saved."""

    @cache
    def save(version):
        folder = tmp_path_factory.mktemp("saved models")
        script = Path(__file__).with_name("make_models.py")
        subprocess.run([paddle_python(version), script, folder, *FOUR, "noisy"], check=True)
        return folder

    return save


@pytest.fixture
def negative(tmp_path):
    np.save(tmp_path / "negative.npy", -np.ones((2, 4)))
    return tmp_path / "negative.npy"


def reasons(result):
    return {(kernel.name, kernel.backend): kernel.reason for kernel in result.keep_list.kernels}


def test_a_model_runs_on_its_traced_kernels_and_on_no_fewer(opvet, saved, tmp_path):
    model = saved("3.3.1") / "mobilenet.json"
    done = opvet("trace", model, "--verify", "--format", "json", "--out", "keep.json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["verification"]["passed"]
    keep_list = read_keep_list(tmp_path / "keep.json")
    assert keep_list == parse_keep_list(done.stdout.encode())
    # A pass adds the first, the second only folds constants, and the third is fused away.
    assert {"fused_conv2d", "subtract"} <= keep_list.names
    assert "batch_norm" not in keep_list.names
    assert len(keep_list.names) < 20 < 1000 < report["registered"]

    (tmp_path / "fewer.txt").write_text("\n".join(keep_list.names - {"pool2d"}))
    done = opvet("trace", model, "--keep", "fewer.txt")
    assert done.returncode == 1
    assert "pool2d" in done.stderr.partition("verification failed")[2]
    assert parse_keep_list(done.stdout.encode()).names == keep_list.names


@pytest.mark.parametrize(("saved_by", "run_by"), [("3.3.1", "3.3.1"), ("2.6.2", "2.6.2"), ("2.6.2", "3.0.0")])
def test_several_models_are_bit_identical_on_one_list(saved, paddle_python, saved_by, run_by):
    models = [saved(saved_by) / name for name in ("mobilenet", "resnet", "lstm", "noisy")]
    result = trace(models, python=paddle_python(run_by), verify=True)
    assert result.verification.passed, result.verification.message
    assert result.keep_list.paddle == run_by
    assert {"rnn", "pool2d", "uniform"} <= result.keep_list.names
    assert len(result.keep_list.names) < 35


@pytest.mark.parametrize("version", ["3.3.1", "2.6.2"])
def test_the_list_covers_the_branch_that_the_sample_did_not_take(saved, paddle_python, negative, version):
    model, python = saved(version) / "branching", paddle_python(version)
    traced = trace(model, python=python)
    assert reasons(traced)["cos", "CPU"] == "in a branch or loop"
    other = trace(model, python=python, inputs={"x": negative}, keep=traced.keep_list)
    assert other.verification.passed, other.verification.message
    assert other.models[next(iter(other.models))] == {"x": "float32[2, 4]"}


def test_kernel_list_warns_of_what_cmake_cannot_see(opvet, saved):
    model = saved("3.3.1") / "branching.pdiparams"
    done = opvet("trace", model, "--format", "kernel-list", "--no-onednn", "--shape", "x=3x4")
    assert done.returncode == 0
    assert {"sin", "cos"} < set(done.stdout.strip().split(";"))
    assert "onednn" not in done.stdout
    assert "cannot see cos (CPU)" in done.stderr


@pytest.mark.parametrize(
    ("program", "weights", "version"),
    [
        ("__model__", None, "2.6.2"),
        ("__model__", None, "3.3.1"),
        ("__model__", "__params__", "3.0.0"),
        ("model", "params", "3.3.1"),
        ("my net.pdmodel", "my net.pdparams", "3.3.1"),
    ],
)
def test_a_model_is_traced_as_it_is_shipped(saved, paddle_python, tmp_path, program, weights, version):
    folder = tmp_path / "my model"
    if weights is None:
        shutil.copytree(saved("2.6.2") / "separate", folder)
    else:
        folder.mkdir()
        shutil.copy(saved("2.6.2") / "branching.pdmodel", folder / program)
        shutil.copy(saved("2.6.2") / "branching.pdiparams", folder / weights)
    (folder / "infer_cfg.yml").write_text("\nmode: paddle\n")
    result = trace(folder, python=paddle_python(version))
    assert list(result.models) == [str(folder / program)]
    assert {"load" if weights is None else "load_combine", "sin", "cos"} <= result.keep_list.names
    guessed = [warning for warning in result.warnings if "the only weights beside it" in warning]
    assert len(guessed) == (weights == "my net.pdparams")


def test_weights_that_cannot_be_told_apart_are_named_by_the_user(opvet, saved, tmp_path):
    shutil.copy(saved("3.3.1") / "lstm.json", tmp_path)
    shutil.copy(saved("3.3.1") / "lstm.pdiparams", tmp_path / "best.pdiparams")
    shutil.copy(saved("3.3.1") / "branching.pdiparams", tmp_path / "other.pdiparams")
    assert "any of best.pdiparams, other.pdiparams" in opvet("trace", ".").stderr
    wrong = opvet("trace", ".", "--params", "other.pdiparams")
    assert "holds 2 of 11 tensors" in wrong.stderr
    right = opvet("trace", ".", "--params", "best.pdiparams")
    assert (right.returncode, right.stderr) == (0, "")


@pytest.mark.parametrize(
    ("version", "spoil", "message"),
    [
        ("3.3.1", Path.unlink, "its weights are missing; give"),
        ("2.6.2", Path.unlink, "its weights are missing; give"),
        ("3.3.1", lambda path: path.write_bytes(b""), "is empty"),
        ("3.3.1", lambda path: path.write_text("version https://git-lfs"), "git lfs pull"),
        ("3.3.1", lambda path: path.write_bytes(pickle.dumps({"w": 1})), "checkpoint for training"),
        ("3.3.1", lambda path: os.truncate(path, path.stat().st_size - 4), "holds 1 of 2 tensors"),
    ],
)
def test_a_model_without_its_weights_is_an_error(saved, paddle_python, tmp_path, version, spoil, message):
    # The other model's weights must not be taken in their place.
    for path in (*saved(version).glob("branching.*"), *saved(version).glob("lstm.*")):
        shutil.copy(path, tmp_path)
    spoil(tmp_path / "branching.pdiparams")
    with pytest.raises(OpvetError, match=message):
        trace(tmp_path / "branching", python=paddle_python(version))


def test_a_missing_file_of_separate_weights_is_named(saved, tmp_path):
    folder = shutil.copytree(saved("2.6.2") / "separate", tmp_path / "model")
    [weight] = folder.glob("*.w_0")
    weight.unlink()
    with pytest.raises(OpvetError, match=f"weights are missing: {weight.name}"):
        trace(folder)


def test_an_input_that_does_not_fit_is_named(saved):
    with pytest.raises(OpvetError, match=r"input x has shape \[-1, 4\], which \[2, 5\] does not fit"):
        trace(saved("3.3.1") / "branching", shapes={"x": (2, 5)})


def test_an_old_paddle_refuses_a_new_model(saved, paddle_python):
    with pytest.raises(OpvetError, match=r"needs Paddle 3\.0 or later"):
        trace(saved("3.3.1") / "lstm", python=paddle_python("2.6.2"))


def test_a_check_that_cannot_run_is_an_error(saved, monkeypatch):
    model = saved("3.3.1") / "noisy"
    with pytest.raises(OpvetError, match=r"no result in 0\.05 seconds"):
        trace(model, timeout=0.05)
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(OpvetError, match="needs a C"):
        trace(model, keep=parse_keep_list(b"add"))
