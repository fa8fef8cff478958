import math
import os
import random
import threading
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet import OpvetError
from opvet.probe.calls import BadLine, CallLine, format_call, parse_line, read_calls, with_valid_values
from opvet.probe.calls.parser import LONGEST_LINE
from opvet.probe.model.call import DTYPES, Call, CurrentPlace, DType, TensorSpec
from opvet.probe.model.codec import dumps, loads

LINES = [
    'paddle.gather(Tensor([8, 2],"float32"), index=Tensor([3],"int64"), axis=-1, name=None, )',
    'paddle.Tensor.__setitem__(Tensor([2, 3],"complex64"), tuple(Ellipsis,slice(None,-1,2),), '
    "complex(nan,-math.inf), )",
    'paddle.einsum("ij, jk->(ik)=", list[list[Tensor([],"bool"),],tuple(),], '
    "dtype=Dtype(bfloat16), eps=1e-05, )",
    'paddle.split(Tensor([4, 6],"int32"), list[2,Tensor([1],"int32"),-1,], axis=Tensor([1],"int64"), )',
]


@pytest.mark.parametrize("line", LINES)
def test_a_line_is_written_back_as_it_was(line):
    assert format_call(parse_line(line)) == line


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('Tensor([2, 0],"uint16")', TensorSpec((2, 0), "bfloat16")),
        ("Tensor(paddle.Size([3]), 'int8')", TensorSpec((3,), "int8")),
        ('Tensor(paddle.Size([2]),"bool",place=Place(gpu:0))', TensorSpec((2,), "bool")),
        (
            'Tensor([2, 3],"bool",is_contiguous=False,strides=[1, 2])',
            TensorSpec((2, 3), "bool", strides=(1, 2)),
        ),
        ("Place(gpu:1)", CurrentPlace()),
        ("VarType(float16)", DType("float16")),
        ("type(numpy.bool_)", DType("bool")),
        ("type(int)", DType("int64")),
        ("-math.inf", -math.inf),
        ("1.", 1.0),
        ("1e+30-2.5j", 1e30 - 2.5j),
        ("[1, -2]", [1, -2]),
        ('"True"', "True"),
        ("True", True),
    ],
)
def test_each_spelling_of_a_value(text, value):
    [parsed] = parse_line(f"paddle.f({text})  # a remark").args
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('os.remove("x")', "expected a call"),
        ("ops.py:f(1)", "expected a call"),
        ('paddle.abs(open("x", "w"))', "column 12: expected a value"),
        ('paddle.abs(Tensor([len("a")],"float32"))', "expected Tensor"),
        ('paddle.abs(Tensor([-1],"float32"))', "expected Tensor"),
        ('paddle.abs(Tensor([1,,2],"float32"))', "expected a shape"),
        ('paddle.abs(Tensor([2],"float8_e5m2"))', "float8_e5m2 is not supported"),
        ('paddle.abs(Tensor([2, 3],"bool",strides=[1]))', "one stride for each axis"),
        ('paddle.abs(Tensor([2],"bool",strides=[-1]))', "expected Tensor"),
        ("paddle.abs(Dtype(load))", "load is not supported"),
        ('paddle.abs(Tensor([4294967296, 0, 4294967296],"bool"))', "size is over the limit"),
        (f'paddle.abs(Tensor({[1] * 33},"bool"))', "rank is over the limit"),
        ("paddle.abs(" + "list[" * 17, "nested deeper"),
        ("paddle.abs(1 + 1)", "expected ','"),
        ("paddle.abs(list[1,), )", "expected a value"),
        ("paddle.abs(1, ", "at the end"),
        ("paddle.abs(1, )paddle.abs(2, )", "expected the end"),
        ("paddle.abs(x=1, 2)", "expected name=value"),
        ("paddle.abs(x=1, x=2)", "repeated"),
        ("paddle.abs(slice(0.5,1,1))", "integers or None"),
        ('paddle.abs("\x1b[2J")', "control character"),
    ],
)
def test_a_bad_line_is_refused_with_its_reason(line, reason):
    with pytest.raises(OpvetError, match=reason):
        parse_line(line)


@pytest.mark.parametrize("filler", ["9", " ", "9.", "a", "a.", '"', "Tensor([1", "1e1", "list[", ","])
def test_a_long_run_of_one_thing_is_refused(filler):
    for start in ("paddle.", "paddle.f(", "paddle.f(Tensor(["):
        with pytest.raises(OpvetError):
            parse_line(start + filler * (LONGEST_LINE // len(filler) - 20))


bounds = st.none() | st.integers()
leaves = st.one_of(
    bounds,
    st.sampled_from([True, False, ..., CurrentPlace()]),
    st.floats(),
    st.complex_numbers(),
    st.text(st.characters(categories=["L", "N", "P", "Sm"], exclude_characters="'")),
    st.builds(slice, bounds, bounds, bounds),
    st.builds(DType, st.sampled_from(DTYPES)),
    st.builds(TensorSpec, st.lists(st.integers(0, 999), max_size=5).map(tuple), st.sampled_from(DTYPES)),
    st.lists(st.tuples(st.integers(1, 99), st.integers(0, 2**40)), min_size=1, max_size=4).map(
        lambda axes: TensorSpec(
            tuple(size for size, _ in axes), "int8", strides=tuple(step for _, step in axes)
        )
    ),
)
values = st.recursive(leaves, lambda inner: st.lists(inner) | st.lists(inner).map(tuple), max_leaves=8)


@given(st.lists(values, max_size=4), st.dictionaries(st.sampled_from(["x", "list", "nan", "Tensor"]), values))
def test_any_call_survives_writing_and_parsing(args, kwargs):
    call = Call("paddle.nn.f", tuple(args), kwargs)
    assert dumps(parse_line(format_call(call))) == dumps(call)


def test_what_the_format_cannot_hold_is_not_written():
    with pytest.raises(OpvetError, match="no way to write"):
        format_call(Call("paddle.f", ("a\nb",)))


def test_fuzzed_lines_give_a_call_or_a_reason():
    chance = random.Random(0)
    parsed = 0
    for _ in range(20_000):
        line, donor = chance.choices(LINES, k=2)
        for _ in range(chance.randint(1, 3)):
            at, start = chance.randrange(len(line) + 1), chance.randrange(len(donor))
            graft = chance.choice(
                ["", donor[start : start + chance.randint(1, 12)], chr(chance.randrange(0x700))]
            )
            line = line[:at] + graft + line[at + chance.randint(0, 4) :]
        try:
            call = with_valid_values(parse_line(line))
        except OpvetError:
            continue
        parsed += 1
        assert format_call(parse_line(format_call(call))) == format_call(loads(dumps(call)))
    assert 1_000 < parsed < 19_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_bad_lines_are_numbered_and_the_rest_are_read(tmp_path, encoding, newline):
    lines = [LINES[0], "", "# 注释", "nonsense", " " * 3 * LONGEST_LINE + LINES[0], f"  {LINES[1]}"]
    (tmp_path / "my calls.txt").write_bytes(newline.join(lines).encode(encoding))
    read = list(read_calls(tmp_path / "my calls.txt"))
    assert [(line.number, type(line)) for line in read] == [
        (1, CallLine),
        (4, BadLine),
        (5, BadLine),
        (6, CallLine),
    ]
    assert "over the limit" in read[2].reason


def test_a_file_that_is_missing_or_binary_is_refused(tmp_path):
    with pytest.raises(OpvetError, match="No such file"):
        next(read_calls(tmp_path / "calls.txt"))
    (tmp_path / "calls.gz").write_bytes(b"\x1f\x8b\x08\x00")
    with pytest.raises(OpvetError, match="unpack it"):
        next(read_calls(tmp_path / "calls.gz"))


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=["\n".join(LINES)], daemon=True).start()
    assert [line.number for line in read_calls(tmp_path / "pipe")] == [1, 2, 3, 4]


def test_memory_does_not_grow_with_the_file(tmp_path):
    def peak(count):
        with (tmp_path / "calls.txt").open("w") as file:
            file.writelines(f'paddle.f{n}(Tensor([{n}, 2],"float32"), )\n' for n in range(count))
        tracemalloc.start()
        assert sum(isinstance(line, CallLine) for line in read_calls(tmp_path / "calls.txt")) == count
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(10_000) < peak(1_000) + 2**20
