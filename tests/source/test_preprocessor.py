import itertools
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.source import conditions
from opvet.source.file import SourceFile
from opvet.source.lexer import mask
from opvet.source.macros import expand, parse_macro

DEFINITIONS = [
    "ID(x) x",
    "CAT(a, b) a ## b",
    "XCAT(a, b) CAT(a, b)",
    "STR(x) #x",
    "TWO one, two",
    "SELF SELF + 1",
    "LIST(first, ...) [first, ##__VA_ARGS__]",
    "APPLY(f, ...) f(__VA_ARGS__)",
    "ALIAS ID",
    "NONE() none",
]
MACROS = {macro.name: macro for macro in map(parse_macro, DEFINITIONS)}
CALLS = [
    "ID(ID(a))",
    "CAT(T, WO)",
    "XCAT(ID(a), b)",
    'STR(f("x"))',
    "LIST(a) LIST(a, TWO) LIST((a, b), c)",
    "APPLY(CAT, a, b)",
    "ALIAS(3) ID",
    'SELF NONE() "TWO"',
]


def test_expansion_agrees_with_the_compiler():
    source = "".join(f"#define {line}\n" for line in DEFINITIONS) + "@".join(CALLS)
    theirs = subprocess.run(["g++", "-E", "-P", "-xc++", "-"], input=source, capture_output=True, text=True)
    assert ["".join(expand(call, MACROS.get).split()) for call in CALLS] == "".join(
        theirs.stdout.split()
    ).split("@")


@given(st.text("/*\"'\\\n\r R()a1#\xff"))
def test_masking_keeps_every_offset(text):
    assert len(mask(text)) == len(text)


FORMULAS = st.recursive(
    st.sampled_from(["A", "B", "C", "0", "1"]),
    lambda inner: st.one_of(
        inner.map("!({})".format),
        st.tuples(inner, st.sampled_from(["&&", "||"]), inner).map(" ".join),
        inner.map("({})".format),
    ),
    max_leaves=6,
)
BUILDS = [dict(zip("ABC", values, strict=True)) for values in itertools.product([False, True], repeat=3)]


@given(FORMULAS, FORMULAS)
def test_tests_combine_as_in_logic(first, second):
    for build in BUILDS:
        one, other = (conditions.evaluate(test, build.get) for test in (first, second))
        assert conditions.evaluate(conditions.negate(first), build.get) is (not one)
        assert conditions.evaluate(conditions.conjoin([first, second]), build.get) is (one and other)
    assert conditions.implies([conditions.conjoin([first, second])], [first])
    assert conditions.implies([""], [first, conditions.negate(first)])


@pytest.mark.parametrize(
    ("test", "cuda", "rocm"),
    [
        ("defined(PADDLE_WITH_HIP)", False, True),
        ("!defined(PADDLE_WITH_HIP) && !CUDNN_VERSION_MIN(8, 1, 0)", False, False),
        ("CUDA_VERSION >= 11000", True, False),
        ("defined(PADDLE_WITH_XPU_KP)", False, False),
        ("defined(MY_OPTION)", None, None),
    ],
)
def test_current_gpu_builds(test, cuda, rocm):
    assert [conditions.in_build(test, build) for build in ("CUDA", "ROCm")] == [cuda, rocm]


@pytest.mark.parametrize(
    "code",
    [
        '#include /* why */ "x.h"',
        "# /* a */ include /* b\nc */ <x.h>",
        '#include \\\n  "x.h"',
        '/*/ a */\n#include "x.h"',
        '/* a */ #include "x.h"',
        '// a \\ b\n#include "x.h"',
        'auto s = R"(*/)";\n#include "x.h"',
    ],
)
def test_an_include_is_found_among_comments(code):
    assert [include.name for include in SourceFile("a.cc", code.encode()).includes] == ["x.h"]


@pytest.mark.parametrize(
    "code",
    [
        '/*/\n#include "x.h"\n*/',
        '/* a */ /*/\n#include "x.h"\n*/',
        '// a \\\n#include "x.h"',
        '// a \\\r\n#include "x.h"',
        '#define A \\\n#include "x.h"',
        'auto s = R"(/* a */\n#include "x.h"\n)";',
        '#include /* "x.h" */ NAME',
    ],
)
def test_what_only_looks_like_an_include_is_none(code):
    assert SourceFile("a.cc", code.encode()).includes == []


@pytest.mark.parametrize("before", ["u8", "case", "else", "a and", "L", "return", "= "])
@pytest.mark.parametrize("character", ['"', "{", "a", "\\'"])
def test_a_character_is_masked_whatever_word_it_touches(before, character):
    blank = " " * len(character)
    assert mask(f"{before}'{character}'; f('(');") == f'{before}"{blank}"; f(" ");'


@pytest.mark.parametrize(
    "number", ["1'000'000", "0xA'B'C", "0xff'ff'ff", "0b1'0'1", "1.5'5e1'0", "0x1p1'0'0"]
)
def test_a_digit_separator_starts_no_character(number):
    assert mask(f"f({number}, {number});") == f"f({number}, {number});"
