"""--device and eager AMP, on a real custom device whose memory is the host's."""

import importlib.util
import subprocess
from pathlib import Path

import pytest
from probing import FIXTURES, findings, python_op, status

from opvet.probe import probe


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    include = Path(importlib.util.find_spec("paddle").origin).parent / "include"
    flags = ["-std=c++17", "-shared", "-fPIC", "-DPADDLE_WITH_CUSTOM_DEVICE", f"-I{include}"]
    subprocess.run(["c++", *flags, FIXTURES / "host_device.cc", "-o", folder / "libhost.so"], check=True)
    op = python_op(*(f"{name}(float32[2, 3], float32[2, 3])" for name in ("widens_", "keeps_", "assigns_")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUSTOM_DEVICE_ROOT", str(folder))
        return probe(ops=[op], checks=["amp"], device="host", out=tmp_path_factory.mktemp("out"))


def test_an_in_place_op_that_casts_its_target_is_found(report):
    (finding,) = findings(report, "amp", "widens_")
    assert finding.message == "widens_ changes its target's dtype under AMP"
    assert "static" not in finding.details["call"]


def test_one_that_casts_its_value_passes(report):
    assert status(report, "amp", "keeps_") == "passed"


def test_eager_item_assignment_widens_a_float16_target_on_3_3_1(report):
    (finding,) = findings(report, "amp", "assigns_")
    assert (finding.details["happened"], finding.details["expected"]) == ("float32", "float16")


def test_the_summary_names_the_device_and_its_blind_spot(report):
    assert report.summary["device"] == "host"
    assert any("could not be poisoned" in line for line in report.summary_lines)
