"""Exclude patterns and suppression comments, on generated input."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pathspec import GitIgnoreSpec

from opvet import OpvetError
from opvet.audit.config import _exclude_pattern
from opvet.audit.suppression import suppressions_by_line

SETTINGS = Path("/project/opvet.toml")
PARTS = st.lists(st.sampled_from(["gen", "third_party", "a.b", ".hidden", "卷积"]), min_size=1, max_size=3)


@given(
    parts=PARTS, start=st.sampled_from(["./", "/", "//", "././"]), joint=st.sampled_from(["/", "//", "/./"])
)
def test_each_spelling_of_a_folder_excludes_that_folder_alone(parts, start, joint):
    spec = GitIgnoreSpec.from_lines([_exclude_pattern(SETTINGS, start + joint.join(parts) + "/")])
    folder = "/".join(parts)
    assert spec.match_file(f"{folder}/k.cu")
    assert not spec.match_file(f"other/{folder}/k.cu")
    assert not spec.match_file(f"{folder}2/k.cu")


@given(st.lists(st.sampled_from(["gen", "*", ".", "..", "/", "/", "!", "\\"]), max_size=6).map("".join))
def test_a_pattern_is_refused_with_its_cause_or_is_in_its_final_form(written):
    try:
        pattern = _exclude_pattern(SETTINGS, written)
    except OpvetError as error:
        assert f"'{written}', which can never match: " in str(error)
    else:
        assert _exclude_pattern(SETTINGS, pattern) == pattern
        assert pattern.startswith("!") == written.startswith("!")
        assert "//" not in pattern and not {".", ".."} & set(pattern.removeprefix("!").split("/"))


@given(parts=PARTS, wrong=st.sampled_from(["../", "gen\\", "C:/", "~/"]))
def test_a_pattern_that_git_could_never_match_is_refused(parts, wrong):
    with pytest.raises(OpvetError, match="can never match"):
        _exclude_pattern(SETTINGS, wrong + "/".join(parts))


# Each line, whether it has code, and whether it has a suppression.
LINES = [
    ("", False, False),
    ("  // why", False, False),
    ("/* 注释 */", False, False),
    ("Run();", True, False),
    ('Log("// opvet: ignore[RULE]");', True, False),
    ("Run();  // opvet: ignore[RULE] why", True, True),
    ("/* opvet:ignore [RULE] */ Run('\"');", True, True),
    ("\t// opvet: ignore[RULE] why", False, True),
    ("/* opvet: ignore[ RULE, ] */", False, True),
]


@given(
    lines=st.lists(st.sampled_from(LINES), max_size=12),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "gbk"]),
)
def test_a_suppression_covers_the_first_line_of_code_from_its_own_on(lines, newline, encoding):
    numbered = list(enumerate(lines, 1))
    text = newline.join(line.replace("RULE", f"rule-{number}") for number, (line, _, _) in numbered)
    code_lines = [number for number, (_, has_code, _) in numbered if has_code]
    expected = [
        (next((line for line in code_lines if line >= number), number), number, (f"rule-{number}",))
        for number, (_, _, suppresses) in numbered
        if suppresses
    ]
    found = suppressions_by_line("k.cu", text.encode(encoding))
    assert [(line, each.site.line, each.rules) for line in found for each in found[line]] == expected
