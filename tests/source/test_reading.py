import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.source.file import SourceFile
from opvet.source.function import Scopes
from opvet.source.integers import integer_type
from opvet.source.syntax import parse_type, split_template
from opvet.source.tree import SourceTree

PIECES = [
    "a",
    "int f(x)",
    "{",
    "}",
    "(",
    ")",
    ";",
    "<",
    ">",
    '"',
    "'",
    "/*",
    "*/",
    "//",
    "\\",
    "\n",
    "\r\n",
    "\xd6",
    " ",
]
PIECES += [
    "\n#if A\n",
    "\n#if 0\n",
    "\n#else\n",
    "\n#endif\n",
    "\n#define a(x) x##x\n",
    "template",
    "struct s",
    'R"(',
]
SOUP = st.lists(st.sampled_from(PIECES), max_size=40).map(lambda parts: "".join(parts).encode("latin-1"))


@pytest.fixture
def scope_of(tmp_path):
    def read(code, **headers):
        for name, text in headers.items():
            (tmp_path / f"{name}.h").write_text(text)
        (tmp_path / "main.cu").write_text(code)
        return Scopes(SourceTree(tmp_path)).scope(str(tmp_path / "main.cu"))

    return read


@given(SOUP)
def test_masking_only_blanks(content):
    text = SourceFile("a.cc", content).text
    assert len(text) == len(content)
    assert all(new in (chr(old), " ", '"', "\n") for old, new in zip(content, text, strict=True))


@given(SOUP)
def test_declarations_lie_within_the_file(content):
    file = SourceFile("a.cc", content)
    assert all(0 <= each.start <= each.end <= len(content) for each in file.declarations)
    assert all(0 <= start < end <= len(content) for start, end, _ in file.unread)


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b'a "/* }" b // c\nd /* " */ e', 'a " " b d e'),
        (b"a // b \\\n c\nd", "a d"),
        (b"a // \x81\\\nb", "a b"),
        (b"n = 1'000'000; c = '{';", "n = 1'000'000; c = \" \";"),
        (b'R"x( )" } )x" a', 'R" " a'),
        (b"#if A\na;\n#else\nb;\n#endif\n", "a; b;"),
        (b"#if 0\na;\n#else\nb;\n#endif\n", "b;"),
        (b"#ifdef PADDLE_WITH_HIP\nhip(\n#else\ncuda(\n#endif\nx);", "cuda( x);"),
    ],
)
def test_what_is_masked(content, code):
    assert SourceFile("a.cc", content).text.split() == code.split()


def test_outline():
    code = b"""namespace a::b { PD_REGISTER_KERNEL(k, GPU, F, float) { kernel->Set(); }
    template <typename T, int N = (2 > 1)> struct Box final : public Base<T> {
     public:
      Box(int n) : n_{n}, m_(0) {}
      T operator()(int i = {}) const;
      using Index = int;
      int n_, m_[2] = {0, 1};
    };
    template <> void Box<int>::Run(std::map<int, int> m) {}
    template class Box<float>;
    __global__ void __launch_bounds__(256) Kernel() {} }"""
    file = SourceFile("a.cu", code)
    assert [(each.kind, each.owner, each.name, bool(each.body)) for each in file.declarations] == [
        ("function", "", "PD_REGISTER_KERNEL", True),
        ("record", "", "Box", False),
        ("function", "Box", "Box", True),
        ("function", "Box", "operator()", False),
        ("alias", "Box", "Index", False),
        ("variable", "Box", "n_", False),
        ("variable", "Box", "m_", False),
        ("function", "Box", "Run", True),
        ("function", "", "Kernel", True),
    ]
    assert (file.declarations[1].bases, file.declarations[1].namespace, file.unread) == (
        ("Base",),
        "a::b",
        [],
    )


def test_a_body_as_nodes(scope_of):
    [function] = scope_of(
        "HOSTDEVICE int f(const T* p UNUSED) { K<T><<<g, 2>>>(p[0]); return (int)p->n(); }"
    ).functions
    assert repr(function.body) == (
        "(block { (launch K (name K) (list ( (name g) (number 2)) (index (name p) (number 0))) "
        "(return (cast (call n (member n (name p))))))"
    )
    assert (function.on_device, function.parameters[0].type.pointers, function.unread()) == (True, 1, [])


def test_macros_expand_and_code_is_traced_back(scope_of):
    header = "#define GLUE(a, b) a##b\n#define CALL(f, ...) GLUE(f, Impl)(#f, __VA_ARGS__)"
    [function] = scope_of('#include "m.h"\nvoid f() {\n  CALL(Run,\n       x, y);\n}', m=header).functions
    [call] = function.body.children
    assert function.source(call) == 'RunImpl (" ", x, y)'
    text, last = call.call_arguments[0], call.call_arguments[-1]
    assert (function.site(text).line, function.span(text.start, text.end)) == (3, None)
    start, end = function.span(last.start, last.end)
    assert (function.site(last).line, function.file.content[start:end]) == (4, b"y")


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("unsigned", (32, False)),
        ("long long int", (64, True)),
        ("std::size_t", (64, False)),
        ("ns::outer_t", (32, False)),
        ("typename Traits::index_t", (64, True)),
        ("Either", (64, True)),
        ("Traits", None),
        ("float", None),
        ("Unheard", None),
    ],
)
def test_integer_types(scope_of, spelling, expected):
    header = """typedef uint32_t inner_t; namespace ns { using outer_t = inner_t; }
    struct Some { using index_t = int64_t; };
    #ifdef A
    using Either = int;
    #else
    using Either = long;
    #endif"""
    [function] = scope_of('#include "t.h"\ntemplate <class Traits> void f() {}', t=header).functions
    found = integer_type(parse_type(spelling), function, {"Traits": None})
    assert (found and found[:2]) == expected


def test_callees_are_found_through_includes_that_form_a_cycle(scope_of):
    headers = {
        "a": '#include "b.h"\nvoid g(int);',
        "b": '#include "a.h"\nvoid g(int, int = 0) {}\nvoid g() {}',
    }
    [function] = scope_of(
        '#include "a.h"\nvoid f() { g(1); }', unrelated="void g(int) {}", **headers
    ).functions
    callees = function.callees(function.body.children[0])
    assert [(callee.path[-3:], callee.has_body) for callee in callees] == [("b.h", True), ("a.h", False)]


def test_a_call_leads_to_the_lambda_of_that_name(scope_of):
    launch, caller = scope_of(
        "auto launch_all = [](int n, int m) {};\nvoid f() { launch_all(1, 2); }"
    ).functions
    assert caller.callees(caller.body.children[0]) == [launch]
    assert [parameter.text for parameter in launch.parameters] == ["n", "m"]


NAMES = st.sampled_from(["int", "a::B", "(1 > 2)", "f(x, y)"])
TYPES = st.recursive(
    NAMES, lambda inner: st.lists(inner, min_size=1, max_size=3).map(lambda a: f"T<{', '.join(a)}>")
)


@given(st.lists(TYPES, max_size=4))
def test_template_arguments_split_at_the_top_level(arguments):
    assert split_template(f"ns::F< {' , '.join(arguments)} >") == ("ns::F", tuple(arguments))
