"""--device and eager AMP, on a real custom device whose memory is the host's."""

import importlib.util
import subprocess
from pathlib import Path

import pytest
from probing import FIXTURES, findings, python_op, run_script, status

from opvet.probe import probe


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    include = Path(importlib.util.find_spec("paddle").origin).parent / "include"
    flags = ["-std=c++17", "-shared", "-fPIC", "-DPADDLE_WITH_CUSTOM_DEVICE", f"-I{include}"]
    subprocess.run(["c++", *flags, FIXTURES / "host_device.cc", "-o", folder / "libhost.so"], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUSTOM_DEVICE_ROOT", str(folder))
        yield "host"


@pytest.fixture(scope="module")
def report(device, tmp_path_factory):
    op = python_op(*(f"{name}(float32[2, 3], float32[2, 3])" for name in ("widens_", "keeps_", "assigns_")))
    return probe(ops=[op], checks=["amp"], device=device, out=tmp_path_factory.mktemp("out"))


def test_a_sticky_fault_is_blamed_on_its_own_case_and_on_no_later_one(device, tmp_path):
    op = python_op("sticks(int32[2])", "sound(int32[2])")
    report = probe(ops=[op], checks=["empty"], device=device, out=tmp_path)
    (finding,) = report.findings
    assert finding.message == "sticks causes a device error on an empty tensor"
    assert "CustomDevice error" in finding.details["happened"]
    assert status(report, "empty", "sound") == "passed"
    assert report.summary["cases"]["refused"] == 0
    assert 'paddle.set_device("host")' in Path(finding.repro).read_text()
    assert "CustomDevice error" in run_script(finding.repro).stderr


def test_an_in_place_op_that_casts_its_target_is_found(report):
    (finding,) = findings(report, "amp", "widens_")
    assert finding.message == "widens_ changes its target's dtype under AMP O1 float16"
    assert "static" not in finding.details["call"]


def test_one_that_casts_its_value_passes(report):
    assert status(report, "amp", "keeps_") == "passed"


def test_eager_item_assignment_widens_a_float16_target_on_3_3_1(report):
    (finding,) = findings(report, "amp", "assigns_")
    assert (finding.details["happened"], finding.details["expected"]) == ("float32", "float16")


def test_the_summary_names_the_device_and_its_blind_spot(report):
    assert report.summary["device"] == "host"
    assert any("could not be poisoned" in line for line in report.summary_lines)
