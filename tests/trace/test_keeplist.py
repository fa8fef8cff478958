import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet import OpvetError
from opvet.prune.keeplist import MAX_BYTES, KeepList, KeptKernel, parse_keep_list, read_keep_list

names = st.from_regex(r"[a-z][a-z0-9_]{0,12}", fullmatch=True)
kernels = st.builds(
    KeptKernel,
    names,
    st.sampled_from([None, "CPU", "ONEDNN"]),
    st.sampled_from([None, "ALL_LAYOUT"]),
    st.sampled_from([(), ("float32", "int64")]),
)


@pytest.mark.parametrize(
    "content",
    [
        b"conv2d\nrelu\n",
        b"\xef\xbb\xbfconv2d\r\n\r\n  relu  \r\nconv2d",
        b"conv2d\rrelu # last\r",
        "# 卷积\nconv2d // 激活\nrelu".encode("gbk"),
        "conv2d\r\nrelu\r\n".encode("utf-16"),
        "conv2d\uff0crelu".encode(),
        b'-DKERNEL_LIST="conv2d;relu"',
        b"- conv2d\n- relu\n",
        b'"conv2d", "relu",',
        b'["conv2d", "relu"]',
        b'{"version": 1, "kernels": [{"name": "conv2d"}, "relu"]}',
    ],
)
def test_a_typed_list_reads_the_same_however_it_was_saved(content):
    assert parse_keep_list(content).kernels == (KeptKernel("conv2d"), KeptKernel("relu"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"# nothing\n", "names no kernel"),
        (b"relu\npd_op.conv2d", "line 2: 'pd_op.conv2d' is not a kernel name"),
        (b"\x00\x01", "is not text"),
        (b'{"version": 1,', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"version": 2, "other": []}', "upgrade opvet"),
        (b'{"version": 1, "findings": []}', "is not a keep-list"),
        (b'[{"name": "relu", "dtypes": "float32"}]', '"dtypes" must be a list'),
        (b'[{"name": "relu", "backend": 1}]', '"backend" must be a string'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_list_is_refused_with_its_cause(content, message):
    with pytest.raises(OpvetError, match=message):
        parse_keep_list(content)


def test_a_missing_or_huge_file_is_refused(tmp_path):
    path = tmp_path / "keep list.txt"
    with pytest.raises(OpvetError, match="cannot read"):
        read_keep_list(path)
    path.write_bytes(b" " * (MAX_BYTES + 1))
    with pytest.raises(OpvetError, match="over 16 MiB"):
        read_keep_list(path)


@given(st.lists(kernels, min_size=1, unique=True))
def test_json_round_trips(kept):
    keep_list = KeepList(tuple(kept), "3.3.1")
    assert parse_keep_list(json.dumps(keep_list.to_json()).encode()) == keep_list


@given(st.lists(st.tuples(names, st.sampled_from(["\n", "\r\n", ", ", ";", "\t", " # a, b\n"])), min_size=1))
def test_any_separator_gives_the_typed_names(parts):
    text = "".join(name + separator for name, separator in parts)
    assert parse_keep_list(text.encode()).names == {name for name, _ in parts}


@given(st.binary() | st.text('{}[]":,1 versionkl').map(str.encode))
def test_any_bytes_give_kernels_or_a_clear_error(content):
    try:
        assert parse_keep_list(content).kernels
    except OpvetError as error:
        assert "the keep-list" in str(error)
