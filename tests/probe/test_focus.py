"""Choosing APIs by their kernels, and kernels by a diff."""

import json

import pytest
from probing import commit_all

from opvet import OpvetError
from opvet.probe import merge, probe
from opvet.probe.engine import launchers

OPTIONS = {"checks": ["gradient"], "jobs": 1}
KERNEL = """\
template <typename T, typename Context>
void {function}(const Context& context) {{ work({value}); }}
PD_REGISTER_KERNEL({name}, {backend}, ALL_LAYOUT, {function}, float) {{}}
"""
KERNELS = {"cpu/trace.cc": "trace", "gpu/flip.cu": "flip", "cpu/novel.cc": "novel"}


def write_kernel(tree, file, value):
    path, name = tree / "paddle/phi/kernels" / file, KERNELS[file]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(KERNEL.format(name=name, function=name.title(), backend=file[:3].upper(), value=value))


@pytest.fixture
def tree(tmp_path):
    for file in KERNELS:
        write_kernel(tmp_path / "tree", file, 1)
    commit_all(tmp_path / "tree")
    return tmp_path / "tree"


def test_shards_of_a_choice_of_kernels_merge(tmp_path, monkeypatch):
    """`p_norm` lies below several Python APIs, and no check takes a second gradient."""
    monkeypatch.setattr(launchers, "MOST_APIS", 3)
    kernels = ["p_norm", "pool2d_double_grad"]
    shards = [probe(kernels=kernels, shard=(n, 2), out=tmp_path / str(n), **OPTIONS) for n in (1, 2)]
    report = merge([tmp_path / "1", tmp_path / "2"], out=tmp_path / "whole")
    summary = report.summary["kernels"]
    assert (summary["registered"], summary["reached"], summary["unreached"]) == (2, 1, ["pool2d_double_grad"])
    assert [shard.summary["kernels"]["unreached"] for shard in shards] == [["pool2d_double_grad"]] * 2
    assert "no case reaches the kernel pool2d_double_grad" in [gap.reason for gap in report.gaps]
    assert len(report.summary["matrix"]) == 3
    apis = {*report.summary["matrix"], *summary["apis_left_out"]}
    assert {"paddle.linalg.norm", "paddle.nn.functional.normalize"} <= apis
    assert any("left out" in line for line in report.summary_lines)


def test_a_kernel_that_the_chosen_checks_never_launch_is_not_reached(tmp_path):
    """`large-shape` runs no backward step."""
    with pytest.raises(OpvetError, match="no case reaches: trace_grad"):
        probe(["paddle.tra*"], kernels=["trace_grad"], checks=["large-shape"], jobs=1, out=tmp_path)


def test_a_misspelt_kernel_gets_a_suggestion(opvet):
    result = opvet("probe", "--kernel", "layernorm_grad", "--check", "gradient", "--jobs", "1")
    assert result.returncode == 2
    assert "did you mean layer_norm_grad" in result.stderr


def test_a_diff_probes_its_kernels_and_names_the_rest(tree, opvet, tmp_path):
    for file in KERNELS:
        write_kernel(tree, file, 2)
    options = ["--check", "gradient", "--jobs", "1", "--format", "json", "--out", tmp_path / "out"]
    result = opvet("probe", "--changed", "HEAD", "--fail-on-unchecked", *options, cwd=tree / "paddle/phi")
    report = json.loads(result.stdout)
    assert result.returncode == 2
    assert "paddle.trace" in report["summary"]["matrix"]
    assert "paddle.flip" not in report["summary"]["matrix"]
    reasons = [gap["reason"] for gap in report["gaps"]]
    assert "the changed kernel novel is not in this build" in reasons
    assert "the kernel flip changed only for GPU" in reasons


def test_a_diff_with_no_kernel_is_fine_and_one_for_another_device_is_not(tree, tmp_path):
    report = probe(changed="HEAD", source=tree, out=tmp_path, **OPTIONS)
    assert not (report.findings or report.gaps or report.nothing_checked)
    assert "the changes since HEAD touch no kernel" in report.summary_lines
    write_kernel(tree, "cpu/trace.cc", 2)
    lines = probe(changed="HEAD", source=tree, out=tmp_path, **OPTIONS).summary_lines
    assert "the build was probed as it is installed" in lines[-1]
    write_kernel(tree, "cpu/trace.cc", 1)
    write_kernel(tree, "gpu/flip.cu", 2)
    with pytest.raises(OpvetError, match=r"only for another device: flip \(GPU\)"):
        probe(changed="HEAD", source=tree, out=tmp_path, **OPTIONS)


def test_a_diff_needs_a_tree(opvet):
    result = opvet("probe", "--changed", "HEAD")
    assert result.returncode == 2
    assert "needs a Paddle tree" in result.stderr
