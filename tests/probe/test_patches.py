"""Kernel sources of our own, swapped into the real build one after another."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from probing import FIXTURES, commit_all

from opvet import OpvetError
from opvet.findings import Format, render
from opvet.probe import compare, probe, show
from opvet.probe import report as stored_report

HEADER, KERNEL, HELPER = "rrelu_grad_kernel.h", "cpu/rrelu_grad_kernel.cc", "funcs/slope.cc"
OPTIONS = {"checks": ["grad-dtype", "gradient"], "jobs": 1}
SOUND_LINE = "    result[i] = static_cast<T>(slopes[i] *"
FAULTY_LINE = "    result[i] = static_cast<T>(slopes.data()[i + 1] *"  # no tensor, so no guard page sees it


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def copy_of_kernels(folder):
    return Path(shutil.copytree(FIXTURES / "patch", folder / "my tree")) / "paddle/phi/kernels"


def messages(report, verdict):
    return [finding["message"] for finding in report.summary["patch"][verdict]]


class Story:
    """The plain build, a patch with a fault, the mended patch, and one with a wrong slope."""

    def __init__(self, folder):
        self.kernels, self.out = copy_of_kernels(folder), folder / "out"
        options = {**OPTIONS, "out": self.out}
        self.plain = probe(kernels=["rrelu_g*"], **options)
        options["with_files"] = [self.kernels / KERNEL, self.kernels / HELPER]
        edit(self.kernels / HEADER, SOUND_LINE, FAULTY_LINE)
        self.faulty = probe(sanitize=True, **options)
        edit(self.kernels / HEADER, FAULTY_LINE, SOUND_LINE)
        self.mended = probe(sanitize=True, **options)
        edit(self.kernels / HELPER, "? 1 :", "? 2 :")
        self.wrong = probe(**options)


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    return Story(tmp_path_factory.mktemp("story"))


def test_a_backward_kernel_selects_its_api(story):
    assert list(story.plain.summary["matrix"]) == ["paddle.nn.functional.rrelu"]
    kernels = story.plain.summary["kernels"]
    assert (kernels["registered"], kernels["reached"], kernels["unreached"]) == (1, 1, [])
    (finding,) = story.plain.findings
    assert "rrelu_grad" in finding.details["happened"]
    assert "patch" not in story.plain.summary


def test_the_sanitizer_gives_the_faulty_line_of_an_edited_header(story):
    (finding,) = story.faulty.findings
    first = finding.locations[0]
    lines = (story.kernels / HEADER).read_text().splitlines()
    assert Path(first.path).resolve() == (story.kernels / HEADER).resolve()
    assert lines[first.line - 1].startswith(SOUND_LINE)
    assert first.source.startswith(FAULTY_LINE.strip())
    assert "RReluGradKernel" in first.label
    assert "heap-buffer-overflow" in finding.details["happened"]
    assert finding.impact == "memory"
    assert story.faulty.summary["patch"]["ran"] == ["rrelu_grad"]


def test_a_fault_that_only_the_sanitizer_sees_is_neither_fixed_nor_blamed_on_the_patch(story):
    assert messages(story.faulty, "undecided") == [story.faulty.findings[0].message]
    assert messages(story.faulty, "fixed") == messages(story.faulty, "broke") == []


def test_the_mended_patch_fixes_its_own_fault_and_the_builds_missing_dtype(story):
    assert story.mended.findings == ()
    fixed = {finding["id"] for finding in story.mended.summary["patch"]["fixed"]}
    assert fixed == {story.plain.findings[0].id, story.faulty.findings[0].id}
    assert "2 fixed" in render(story.mended, Format.TEXT)
    assert len(json.loads(render(story.mended, Format.JSON))["summary"]["patch"]["earlier"]) == 2


def test_a_stored_trial_keeps_its_verdicts(story):
    assert stored_report(story.mended.summary["run"]).summary["patch"] == story.mended.summary["patch"]
    issue = show(story.faulty.findings[0].id, run=story.out, form="issue")
    assert "Paddle 3.3.1 with `rrelu_grad_kernel.cc`, slope.cc, commit" in issue
    assert "Paddle 3.3.1, commit" in show(story.plain.findings[0].id, run=story.out, form="issue")


def test_an_edit_of_a_helper_source_breaks_the_gradient(story):
    (broken,) = messages(story.wrong, "broke")
    assert "wrong" in broken
    (finding,) = story.wrong.findings
    assert (finding.message, finding.locations[0].label) == (broken, "RReluGradKernel")  # with no `source`


def test_a_changed_source_that_a_trial_leaves_out_is_a_gap(story, tmp_path):
    tree = story.kernels.parents[2]
    commit_all(tree)
    (story.kernels / "cpu/trace.cc").write_text("PD_REGISTER_KERNEL(trace, CPU, ALL_LAYOUT, Trace, float) {}")
    edit(story.kernels / HELPER, "? 2 :", "? 1 :")
    out = shutil.copytree(story.out, tmp_path / "out")
    report = probe(
        changed="HEAD", with_files=[story.kernels / KERNEL, story.kernels / HELPER], out=out, **OPTIONS
    )
    (left_out,) = report.summary["patch"]["changed_but_left_out"]
    assert Path(left_out).name == "trace.cc"
    assert left_out in [gap.path for gap in report.gaps]
    fixed = {finding["id"] for finding in report.summary["patch"]["fixed"]}
    assert fixed == {story.plain.findings[0].id, story.wrong.findings[0].id}
    # The first sanitized trial still counts, after others have come between.
    assert messages(report, "undecided") == [story.faulty.findings[0].message]
    assert report.summary["patch"]["newly_not_run"] == {}


def test_compare_runs_a_trial_with_its_patch_or_not_at_all(story, tmp_path):
    plain, mended = story.plain.summary["run"], shutil.copy(story.mended.summary["run"], tmp_path)
    with contextlib.closing(sqlite3.connect(mended)) as run, run:
        run.execute("DELETE FROM cases")  # so that each has to be run now
    comparison = compare(plain, mended)
    assert [finding.id for finding in comparison.fixed] == [story.plain.findings[0].id]
    assert comparison.new == "3.3.1 with rrelu_grad_kernel.cc, slope.cc"
    shutil.rmtree(story.out / "kernels")
    (finding,) = compare(plain, mended).undecided
    assert "is gone" in finding.details[f"on {comparison.new}"]


def test_a_patch_that_refuses_what_the_build_accepts_breaks_it(tmp_path):
    report = probe(
        ["paddle.nextafter"], with_files=[FIXTURES / "refusing_kernel.cc"], out=tmp_path, **OPTIONS
    )
    (broken,) = report.summary["patch"]["broke"]
    assert "This is not supported" in broken["details"]["happened"]
    assert report.summary["patch"]["not_replaced"] == {"nextafter": ["float64"]}


def test_a_patch_that_only_hides_a_defect_has_not_fixed_it(tmp_path):
    options = {"checks": ["gradient"], "jobs": 1, "out": tmp_path}
    (crash,) = probe(["paddle.nn.functional.nll_loss"], **options).findings
    report = probe(["paddle.nn.functional.nll_loss"], with_files=[FIXTURES / "hiding_kernel.cc"], **options)
    patch = report.summary["patch"]
    assert (patch["fixed"], [finding["id"] for finding in patch["undecided"]]) == ([], [crash.id])
    assert "No label can be ignored" in render(report, Format.TEXT)
    assert any(crash.short_id in gap.reason for gap in report.gaps)
    assert any("not finite" in reason for reason in patch["newly_not_run"])


def test_a_swapped_kernel_that_no_case_runs_exits_2(opvet):
    patch = FIXTURES / "refusing_kernel.cc"
    result = opvet("probe", "--with", patch, "--api", "paddle.abs", "--check", "gradient", "--jobs", "1")
    assert result.returncode == 2
    assert "no case ran the swapped nextafter" in result.stderr


def test_a_kernel_with_other_arguments_than_the_builds_is_refused(tmp_path):
    source = Path(shutil.copy(FIXTURES / "refusing_kernel.cc", tmp_path))
    edit(source, "const phi::DenseTensor& y", "float y")
    with pytest.raises(OpvetError, match="nextafter takes other arguments"):
        probe(with_files=[source], out=tmp_path, **OPTIONS)


def test_a_file_that_does_not_compile_exits_2_with_the_compilers_message(opvet, tmp_path):
    kernels = copy_of_kernels(tmp_path)
    edit(kernels / HELPER, ": noise;", ": nose;")
    result = opvet("probe", "--with", kernels / HELPER)
    assert result.returncode == 2
    assert "slope.cc:3" in result.stderr
    assert "nose" in result.stderr


def test_a_helper_needs_its_kernel_and_a_kernel_its_helper(tmp_path):
    kernels = copy_of_kernels(tmp_path)
    with pytest.raises(OpvetError, match="registers no kernel"):
        probe(with_files=[kernels / HELPER], out=tmp_path)
    with pytest.raises(OpvetError, match=r"(?s)does not link.*phi::SlopeAt"):
        probe(with_files=[kernels / KERNEL], out=tmp_path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sanitize": True}, "give one with --with"),
        ({"with_files": ["gone.cc"]}, "is not a file"),
        ({"with_files": [FIXTURES / "parity.py"]}, "is not a C"),
        ({"with_files": [FIXTURES / "patch/paddle/phi/kernels" / HEADER]}, "is a header"),
        ({"with_files": [FIXTURES / "refusing_kernel.cc"], "shard": (1, 2)}, "--scheduler or --shard"),
    ],
)
def test_bad_options_are_refused(options, words, tmp_path):
    with pytest.raises(OpvetError, match=words):
        probe(out=tmp_path, **options)
