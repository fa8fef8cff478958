"""Properties of the lexer, the expander and the outliner, on generated text."""

import re
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from opvet.source.lexer import lex
from opvet.source.macros import Expander, expand, parse_macro
from opvet.source.origins import MappedText, Origin
from opvet.source.outline import statements

CODE = st.sampled_from(["a", "1'000", "{", ")", ";", "x / y", "\n"])
NOISE = st.lists(st.sampled_from(["{", "(", "/*", "//", "#if", "'", "\xd6"]), max_size=4).map(" ".join)
COMMENTS = NOISE.map("/* {} */".format) | NOISE.map("// {} \\\n more\n".format)
LITERALS = (
    NOISE.map('"{} \\""'.format) | NOISE.map('R"x({} )"\n)x"'.format) | st.sampled_from(["'\"'", "'\\''"])
)


@given(st.lists(st.tuples(CODE, COMMENTS, LITERALS), max_size=6))
def test_the_lexer_keeps_the_code_and_nothing_else(parts):
    text = " ".join(piece for part in parts for piece in part)
    lexed = lex(text)
    assert len(lexed.code) == len(text)
    assert re.sub(r'R?" *"', "", lexed.code).split() == " ".join(code for code, _, _ in parts).split()
    assert [text[start:end] for start, end in lexed.comments] == [each.rstrip("\n") for _, each, _ in parts]
    assert lexed.unclosed == []


DEFINITIONS = [
    "ID(x) x",
    "TWICE(x) x + x",
    "SWAP(x, y) (y, x)",
    "CAT(x, y) x ## y",
    "STR(x) #x",
    "XSTR(x) STR(x)",
    "ALL(...) f(__VA_ARGS__)",
    "REST(x, ...) g(x, ##__VA_ARGS__)",
    "ONE 1",
    "ALIAS ID",
]
HEADER = "".join(f"#define {line}\n" for line in DEFINITIONS)
MACROS = {
    macro.name: macro for macro in (parse_macro(line, "m.h", HEADER.index(line)) for line in DEFINITIONS)
}
CALLS = st.recursive(
    st.sampled_from(["a", "ONE", "(a, b)", "CAT(O, NE)", '"ONE,"']),
    lambda inner: (
        st.builds(
            "{}({})".format, st.sampled_from(["ID", "TWICE", "STR", "XSTR", "ALL", "REST", "ALIAS"]), inner
        )
        | st.builds("{}({}, {})".format, st.sampled_from(["SWAP", "ALL"]), inner, inner)
        | st.builds("REST({}, ONE)".format, inner)
    ),
    max_leaves=4,
)


@settings(max_examples=10)
@given(st.lists(CALLS, min_size=10, max_size=20))
def test_the_expander_agrees_with_the_compiler(calls):
    source = HEADER + "\n".join(calls)
    theirs = subprocess.run(["g++", "-E", "-P", "-xc++", "-"], input=source, capture_output=True, text=True)
    ours = [expand(call, MACROS.get) for call in calls]
    assert [line.replace(" ", "") for line in ours] == theirs.stdout.replace(" ", "").split()


@given(CALLS.filter(lambda call: "STR" not in call))
def test_each_expanded_character_is_traced_to_where_it_was_written(call):
    result = Expander(MACROS.get).expand(MappedText([(call, Origin("a.cc", 0))]))
    files = {"a.cc": call, "m.h": HEADER}
    origins = map(result.origin, range(len(result.text)))
    assert "".join(files[path][offset] for path, offset, _ in origins) == result.text


TOKENS = ["a", "FOO", "Foo", "namespace", "struct", "enum", "template", "requires", "catch", "public:"]
TOKENS += [*"{}()[]<>;,=:"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(TOKENS), max_size=30).map(" ".join), st.booleans())
def test_the_outliner_leaves_nothing_out(code, members):
    between, position = [], 0
    for statement in statements(code, members=members):
        assert position <= statement.start < statement.end <= len(code)
        between.append(code[position : statement.start])
        position = statement.end
    assert not "".join([*between, code[position:]]).replace("public:", "").strip("; ")
