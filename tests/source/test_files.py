import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.source.files import find_sources
from opvet.source.patch import Edit, apply_edits, unified_diff


def test_a_folder_gives_what_git_does_not_ignore(tmp_path):
    names = [
        "a.cc",
        "gen.h",
        "build/b.cc",
        "src/c.cu",
        "src/x.pb.h",
        "src/keep.pb.h",
        "src/gen.h",
        "src/own.h",
        "n.md",
    ]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    (tmp_path / ".gitignore").write_bytes(b"\xef\xbb\xbfbuild/\r\n*.pb.h\r\n/gen.h\r\n!\r\n")
    (tmp_path / "src/.gitignore").write_text("!keep.pb.h\n")
    (tmp_path / ".git/info/exclude").write_text("own.h\n")
    (tmp_path / "src/loop").symlink_to(tmp_path)

    def found(*paths):
        return [
            str(path.relative_to(tmp_path)) for path in find_sources(tmp_path / name for name in paths).files
        ]

    assert found(".") == ["a.cc", "src/c.cu", "src/gen.h", "src/keep.pb.h"]
    assert found("src", "src/c.cu") == ["src/c.cu", "src/gen.h", "src/keep.pb.h"]
    assert found("build", "gen.h") == ["build/b.cc", "gen.h"]


@given(st.lists(st.tuples(st.binary(min_size=1, max_size=4), st.binary(max_size=4), st.binary(max_size=4))))
def test_edits_touch_only_their_own_bytes(parts):
    content, expected, edits = b"", b"", []
    for kept, old, new in parts:
        edits.append(Edit("f", len(content + kept), len(content + kept + old), new))
        content, expected = content + kept + old, expected + kept + new
    assert apply_edits(content, edits[::-1] * 2) == expected


def test_overlapping_edits_are_refused():
    with pytest.raises(ValueError, match="overlaps"):
        apply_edits(b"abcd", [Edit("f", 0, 2, b""), Edit("f", 1, 3, b"")])


TEXT = st.lists(
    st.sampled_from([b"a", b"-- b", b"\n", b"\r\n", b"\r", b"\x0c", b"\xd6\xd0", b"\\", b" "])
).map(b"".join)


@given(before=TEXT, after=TEXT, name=st.sampled_from(["a.cc", "a b.cc", 'q"\\.cc', "\u6c60.cu", "t\tab.h"]))
def test_git_applies_every_diff(tmp_path_factory, before, after, name):
    folder = tmp_path_factory.mktemp("diff")
    (folder / name).write_bytes(before)
    if patch := unified_diff(name, before, after):
        subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch, cwd=folder, check=True)
    assert (folder / name).read_bytes() == after
