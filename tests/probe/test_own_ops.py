"""An op's example counts as it is given, and its author hears of all that was not checked."""

import json

import pytest
from probing import FIXTURES, findings, short, status

from opvet import OpvetError
from opvet.probe import CustomOp, assert_sound, probe

OPS = FIXTURES / "own_ops.py"
EXAMPLES = [
    "at_one_shape(float32[7, 300])",
    "at_one_value(float32([[0.5, 0.8125], [0.25, 0.1]]))",
    "past_a_block(float32[2, 3])",
    *(f"{name}(bfloat16[2, 3])" for name in ("coarse", "coarse_wrong", "coarse_nearly")),
    "naive_softplus(float32[2, 3])",
    "gated(float32[2, 16], float32[8], 8)",
    "rounds(float32([[0.7, 0.9, -0.1]]))",  # float32 and float64 fall on two sides of a jump
    "centre(float32[3, 4])",
    "rotates(float32[2, 3], int64[2](0, 4096))",
    "turns(float32[2, 3], int64[2](0, 30000))",
    "picks(float32[40, 2], int64[3](0, 39))",
    "segments(float32[5, 2], int64([0, 2, 5]))",
    "pair(float32[()])",
]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    checks = ["gradient", "reference", "special"]
    return probe(ops=[CustomOp(OPS, *EXAMPLES)], checks=checks, out=tmp_path_factory.mktemp("out"))


@pytest.mark.parametrize(
    ("name", "check", "words"),
    [
        ("at_one_shape", "gradient", "float32[7, 300]"),
        ("at_one_value", "gradient", "for element [0, 1]"),
        ("past_a_block", "gradient", "float32[2, 257]"),
        ("coarse_wrong", "gradient", "bfloat16["),
        ("coarse_nearly", "reference", "by finite differences of coarse_nearly_reference"),
        ("naive_softplus", "special", "by naive_softplus_reference"),
        ("rotates", "reference", "float32[2, 17]"),
        ("picks", "reference", "float32[9, 2]"),
        ("gated", "reference", "float32[2, 72], float32[36], width=36"),
    ],
)
def test_a_defect_is_found_where_alone_it_shows(report, name, check, words):
    (finding,) = findings(report, check, name)
    assert words in " ".join(finding.details.values())


@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("coarse", "gradient"),
        ("coarse", "reference"),
        ("rounds", "reference"),
        ("centre", "gradient"),
        ("segments", "gradient"),
        ("pair", "reference"),
        ("turns", "reference"),
    ],
)
def test_rounding_a_jump_and_a_saved_statistic_are_no_defects(report, name, check):
    assert status(report, check, name) == "passed"


def test_a_saved_statistic_is_a_gap(report):
    assert any(short(gap.api) == "centre" and "ignores output 1" in gap.reason for gap in report.gaps)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            ["--example", "coarse(float32[2, 3])"],
            "coarse(float32[2, 3]): it does not run: TypeError: a matrix",
        ),
        (["--example", "missing(float32[2])"], "has no function missing"),
        (["--example", "overwrites(float32[2])"], "can't use inplace strategy"),  # only with a gradient
        (["--reference", "broken"], "its reference does not run: broken raises NameError"),
    ],
)
def test_an_example_that_does_not_run_is_an_error_even_beside_one_that_does(opvet, arguments, words):
    result = opvet(
        "probe", "--op", OPS, "--example", "coarse(bfloat16[2, 3])", "--check", "empty", *arguments
    )
    assert result.returncode == 2
    assert words in result.stderr


def test_the_command_loads_an_op_from_the_users_folder(opvet, tmp_path):
    (tmp_path / "factor.txt").write_text("3")
    (tmp_path / "my op.py").write_text(
        "import types\n"
        "factor = int(open('factor.txt').read())\n"
        "ops = types.SimpleNamespace(twice=lambda x: x * factor)\n"
        "twice_reference = lambda x: 2 * x\n"
    )
    example = ["--example", "ops.twice(float32[2])", "--check", "reference", "--format", "json"]
    result = opvet("probe", "--op", "my op.py", *example)
    assert result.returncode == 1, result.stderr
    assert [each["message"] for each in json.loads(result.stdout)["findings"]] == [
        "twice gives a wrong result"
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--op", OPS], "give an example"),
        (["--example", "f(float32[2])"], "need --op"),
        (["abs"], "--script"),
    ],
)
def test_options_that_belong_together_are_asked_for(opvet, arguments, words):
    result = opvet("probe", *arguments)
    assert (result.returncode, words in result.stderr) == (2, True)


def test_an_approximation_passes_at_the_tolerance_that_its_author_gives(tmp_path):
    op = CustomOp(OPS, "coarse_nearly(bfloat16[2, 3])")
    assert not probe(ops=[op], checks=["reference"], tolerance=0.2, out=tmp_path, jobs=1).findings


def test_an_unreadable_argument_is_named():
    with pytest.raises(OpvetError, match=r"fp32\[4\] is no tensor"):
        CustomOp(OPS, "coarse(fp32[4])")


def test_a_reference_is_a_name():
    with pytest.raises(OpvetError, match="NAME or FILE"):
        CustomOp(OPS, "coarse(bfloat16[2, 3])", reference="np.sin(x)")
    with pytest.raises(TypeError, match="another process"):
        CustomOp(OPS, "coarse(bfloat16[2, 3])", reference=abs)


def test_assert_sound_warns_of_a_check_that_was_mostly_not_run():
    with pytest.warns(UserWarning, match="reference ran 0 of 1 case for centre") as caught:
        assert_sound(CustomOp(OPS, "centre(float32[3, 4])"), "reference", "inplace")
    assert "inplace" not in str(caught[0].message)
