"""Each kind of text file opens as editors and shells save it."""

import json
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from permissions import needs_root

from opvet import OpvetError
from opvet.files import decode_text, write_atomically
from opvet.findings import Baseline
from opvet.probe.calls import read_calls
from opvet.prune.keeplist import read_keep_list
from opvet.registry.ops import read_ops
from opvet.registry.pylists import read_lists
from opvet.source.ignores import is_ignored, rules_in
from opvet.target.database import CompileDatabase

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]
ENTRY = {"id": "a", "rule": "int32-loop", "severity": "error", "reason": "很小"}
BASELINE = json.dumps({"version": 1, "accepted": [ENTRY]}, ensure_ascii=False, indent=1)


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding):
        (tmp_path / "ops.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
        return tmp_path / "ops.yaml"

    return save


@pytest.mark.parametrize("encoding", [*UNICODE, "gbk"])
def test_a_comment_in_any_encoding_is_passed_over(saved, encoding):
    assert read_keep_list(saved("# 注释\nrelu\n", encoding)).names == {"relu"}
    assert read_lists(saved("# 注释\nOPS = ['relu']\n", encoding)) == {"OPS": {"relu": 2}}
    [op] = read_ops([saved("# 注释\n- op : relu\n", encoding)])
    assert (op.name, op.line) == ("relu", 2)
    [line] = read_calls(saved("# 注释\npaddle.abs(1, )\n", encoding))
    assert (line.call.api, line.number) == ("paddle.abs", 2)
    ignores = saved("# 注释\nbuild/\n", encoding)
    rules = rules_in(ignores.parent, ignores.name)
    assert [is_ignored(f"{ignores.parent}/{name}/", rules) for name in ("build", "src")] == [True, False]


@pytest.mark.parametrize("encoding", UNICODE)
def test_json_keeps_its_text(saved, encoding):
    assert Baseline.read(saved(BASELINE, encoding)).entries == (ENTRY,)
    [command] = CompileDatabase(
        saved('[{"directory": ".", "file": "池.cc", "command": "c++"}]', encoding)
    ).commands
    assert command.source.name == "池.cc"


def test_a_baseline_is_refused_where_a_rewrite_would_lose_its_text(saved):
    with pytest.raises(OpvetError, match="save it as UTF-8"):
        Baseline.read(saved(BASELINE, "gbk"))


LINES = st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff")), max_size=4)


@given(
    lines=LINES,
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]),
    mark=st.sampled_from(["", "\ufeff"]),
)
def test_unicode_text_comes_back_whole(lines, newline, encoding, mark):
    lines = ["# ", *lines]  # without a byte order mark, the first characters must be ASCII
    assert decode_text((mark + newline.join(lines)).encode(encoding), "strict") == "\n".join(lines)


@given(st.sampled_from([b"", b"\xff\xfe", b"\xef\xbb\xbf", b"\0\0", b"a\0"]), st.binary(max_size=20))
def test_no_bytes_stop_the_decoder(start, rest):
    assert "\r" not in decode_text(start + rest)


@needs_root
def test_a_replaced_file_keeps_its_owner(tmp_path):
    path = tmp_path / "keep.json"
    path.write_text("old")
    os.chown(path, 4321, 8765)
    path.chmod(0o640)
    write_atomically(path, b"new")
    status = path.stat()
    assert (path.read_text(), status.st_uid, status.st_gid, status.st_mode) == ("new", 4321, 8765, 0o100640)


@needs_root
def test_another_users_file_is_overwritten_and_stays_theirs():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        path = Path(folder, "keep.json")
        path.write_text("old")
        path.chmod(0o666)
        os.seteuid(4321)
        try:
            write_atomically(path, b"new")
        finally:
            os.seteuid(0)
        assert (path.read_text(), path.stat().st_uid, list(Path(folder).iterdir())) == ("new", 0, [path])
