"""The audit's findings and fixes, attached to a probe's."""

import json
import shlex
from dataclasses import replace

import pytest
from registry.trees import backward_op, kernel, op, snapshot, write

from opvet.audit import attach, audit
from opvet.findings import Finding, KernelRef, Location, Report, Severity

FOLDER = "my tree/paddle/phi/kernels/cpu"
SPREAD = """\
template <typename T, typename Context>
void SpreadKernel(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
  int count = x.numel();
  int rows = x.numel() / x.dims()[1];
  T* values = dev_ctx.template Alloc<T>(out);
  for (int64_t i = 0; i < count; ++i) values[i] = rows;
}
template <typename T, typename Context>
void SoundKernel(const Context& dev_ctx, const DenseTensor& x, DenseTensor* out) {
  dev_ctx.template Alloc<T>(out);
}
PD_REGISTER_KERNEL(spread, CPU, ALL_LAYOUT, SpreadKernel, float) {}
PD_REGISTER_KERNEL(sound, CPU, ALL_LAYOUT, SoundKernel, float) {}
"""
LACKS = "RuntimeError: The kernel with key (CPU, Any(L), {}) of kernel `tile_grad` is not registered."


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        f"{FOLDER}/spread_kernel.cc": "// 内核\n".encode("gbk") + SPREAD.replace("\n", "\r\n").encode(),
        f"{FOLDER}/tile_kernel.cc": kernel("tile", dtypes="float, double"),
        f"{FOLDER}/tile_grad_kernel.cc": kernel("tile_grad"),
        "my tree/paddle/phi/ops/yaml/ops.yaml": op("tile", backward="tile_grad"),
        "my tree/paddle/phi/ops/yaml/backward.yaml": backward_op("tile_grad"),
    }
    return write(tmp_path, files) / "my tree"


def attached(tree, check, name, line, happened=""):
    probed = Finding("1", check, Severity.ERROR, "fails", checks=(check,), details={"happened": happened})
    location = Location(f"{FOLDER}/{name}_kernel.cc", line)
    probed = replace(probed, kernels=(KernelRef(name, "CPU"),), locations=(location,))
    report = attach(Report((probed,), {}), tree)
    assert attach(report, tree) == report
    assert report.findings[0].locations[0] == location
    return report.findings[0]


def test_a_missing_dtype_comes_with_the_command_that_adds_it(tree, opvet):
    before = snapshot(tree)
    found = attached(tree, "grad-dtype", "tile_grad", 5, LACKS.format("float64"))
    assert snapshot(tree) == before
    assert found.details["audit"].startswith("missing-grad-dtype: tile_grad lacks float64")
    assert opvet(*shlex.split(found.details["fix"])[1:]).returncode == 0
    assert "float, double" in (tree.parent / FOLDER / "tile_grad_kernel.cc").read_text()
    assert not audit([tree], rules=["missing-grad-dtype"]).findings


def test_the_commands_attach_the_fix_to_a_real_probe_and_to_its_stored_run(tree, opvet):
    write(tree.parent, {f"{FOLDER}/tile_kernel.cc": kernel("tile", dtypes="float, phi::dtype::float16")})
    selection = ["--api", "paddle.tile", "--check", "grad-dtype", "--format", "json", "--jobs", 1]
    (plain,) = json.loads(opvet("probe", *selection).stdout)["findings"]
    assert plain["locations"] == []
    assert "--rule missing-grad-dtype --fix" in opvet("show", plain["id"], "--source", tree).stdout
    (placed,) = json.loads(opvet("probe", *selection, "--source", tree).stdout)["findings"]
    assert placed["locations"][0]["path"] == f"{FOLDER}/tile_grad_kernel.cc"
    assert "--rule missing-grad-dtype --fix" in (tree.parent / "opvet-out/report.html").read_text()
    assert json.loads(opvet("report", "--format", "json").stdout)["findings"] == [placed]


def test_a_fix_for_another_dtype_is_not_offered(tree):
    found = attached(tree, "grad-dtype", "tile_grad", 5, LACKS.format("float16"))
    assert "fix" not in found.details
    assert found.details["audit"].startswith("1 unrelated finding")


def test_what_may_explain_the_finding_comes_first(tree):
    empty, large = (attached(tree, check, "spread", 3) for check in ("empty", "large-tensor"))
    assert [each.label for each in empty.locations[1:]] == ["audit: missing-empty-guard"]
    assert empty.details["audit"].endswith("in this code (int32-narrowing)")
    assert {each.label for each in large.locations[1:]} == {"audit: int32-narrowing"}
    assert large.details["fix"].endswith("--rule int32-narrowing --fix")


def test_unrelated_findings_are_counted_and_get_one_location(tree):
    found = attached(tree, "gradient", "spread", 3)
    assert (len(found.locations), "fix" in found.details) == (2, False)


def test_a_neighbouring_function_gains_nothing(tree):
    assert "audit" not in attached(tree, "empty", "spread", 10).details


def test_a_file_that_the_settings_exclude_gains_nothing(tree):
    (tree / "opvet.toml").write_text('exclude = ["*.cc"]\n')
    assert "audit" not in attached(tree, "empty", "spread", 3).details
