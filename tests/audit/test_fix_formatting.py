"""Changed lines, through the real clang-format."""

import shutil

import pytest

from opvet.audit.fixes.formatting import formatted

pytestmark = pytest.mark.skipif(not shutil.which("clang-format"), reason="clang-format is not installed")

STYLE = "BasedOnStyle: Google\nColumnLimit: 40\nDerivePointerAlignment: false\n"
FILE = b"int   untouched ;\n\nvoid f() {\n  %s\n}\n\nint   too ;\n"
BEFORE = FILE % b"int count = rows * columns;"
AFTER = FILE % b"int64_t count = static_cast<int64_t>(rows) * columns;"
TIDY = FILE % b"int64_t count =\n      static_cast<int64_t>(rows) *\n      columns;"


@pytest.fixture
def style(tmp_path):
    (tmp_path / ".clang-format").write_text(STYLE)
    return tmp_path / ".clang-format"


def format_one(folder, before, after, name="my kernels/a.cu"):
    (path := folder / name).parent.mkdir(exist_ok=True)
    contents, notes = formatted({str(path): (before, after)})
    return contents[str(path)], notes


def test_only_the_changed_lines_are_formatted(style):
    assert format_one(style.parent, BEFORE, AFTER) == (TIDY, [])


def test_nothing_is_formatted_without_a_style_or_outside_sources(tmp_path):
    assert format_one(tmp_path, BEFORE, AFTER) == (AFTER, [])
    (tmp_path / ".clang-format").write_text(STYLE)
    assert format_one(tmp_path, BEFORE, AFTER, "ops.yaml") == (AFTER, [])
    assert format_one(tmp_path, b"int a;\n" + AFTER, AFTER) == (AFTER, [])


@pytest.mark.parametrize("extra", ["", "DeriveLineEnding: false\nUseCRLF: false\n"])
def test_line_ends_a_byte_order_mark_and_gbk_stay(style, extra):
    style.write_text(STYLE + extra)

    def saved(content):
        return b"\xef\xbb\xbf" + (b"// \xd6\xd0\xce\xc4\n" + content).replace(b"\n", b"\r\n")

    assert format_one(style.parent, saved(BEFORE), saved(AFTER)) == (saved(TIDY), [])


def test_includes_are_never_sorted(style):
    after = b"#include <vector>\n#include <cstdint>\n#include <array>\n"
    assert format_one(style.parent, b"#include <vector>\n#include <array>\n", after) == (after, [])


def test_a_missing_program_gives_one_note(style, monkeypatch):
    monkeypatch.setenv("CLANG_FORMAT", "no-such-formatter")
    paths = [str(style.with_name(name)) for name in ("a.cc", "b.cc")]
    contents, [note] = formatted(dict.fromkeys(paths, (BEFORE, AFTER)))
    assert contents == dict.fromkeys(paths, AFTER)
    assert "2 files are not formatted" in note
    assert "no-such-formatter is not installed" in note


def test_a_style_that_the_program_refuses_gives_a_note(style):
    style.write_text("NoSuchOption: 1\n")
    content, [note] = format_one(style.parent, BEFORE, AFTER)
    assert (content, "NoSuchOption" in note) == (AFTER, True)
