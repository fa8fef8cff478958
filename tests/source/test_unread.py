"""Every function body is analysed, or listed as not checked."""

import importlib.util
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from source.planted import defect, planted_copy, tally

from opvet.audit import audit
from opvet.source.files import find_sources

# Each `@` stands for a defect.
FUNCTIONS = [
    "void Plain(const DenseTensor& x) {@}",
    "template <int V> std::enable_if_t<(V > 0) && Traits<V>::ok> Guarded(const DenseTensor& x) {@}",
    "template <int V, bool Small = V < 4> void Compared(const DenseTensor& x) {@}",
    "template <class T> std::enable_if_t<is_real<T>{}, int> Braced(T x) {@}",
    "std::function<void(int)> Returned(const DenseTensor& x) {@}",
    "void (*Pointer(const DenseTensor& x))(int) {@}",
    "decltype(auto) Deduced(const DenseTensor& x) noexcept(true) {@}",
    "auto Trailing(const DenseTensor& x) -> decltype(Box<int>{1}.get()) {@}",
    "template <class T> requires std::integral<T> && (sizeof(T) > 1)\nvoid Constrained(T x) {@}",
    "template <class T> requires(sizeof(T) > 1) void Bracketed(T x) {@}",
    "template <class T> requires requires(T a) { a + a; } void Twice(T x) {@}",
    "template <class T> void After(T x) requires requires { T::value; } {@}",
    "template <class T> void Last(T x) requires (sizeof(T) > 1) {@}",
    "void Tried(const DenseTensor& x) try {@} catch (const Error& e) {\n@} catch (...) {\n@}",
    "bool operator<(const Box& x, const Box& y) {@}",
    "Stream& operator<<(Stream& out, const Box<int>& x) {@}",
    "[[nodiscard]] static UNKNOWN_DECORATION int Decorated(const DenseTensor& x) {@}",
    "void Defaulted(const DenseTensor& x, Box b = {1, 2}, Call c = [](Tensor x) {@}) {\n@}",
    "void Declared(Call c = [](Tensor x) {@});",
    "static inline auto lambda = [](const DenseTensor& x) mutable -> int {@};",
    "static inline auto generic = []<class T>(const T& x) {@};",
    "static inline bool called = [] {@}();",
    "static inline Table table = {{1, [](Tensor x) {@}},\n{2, [](Tensor x) {@}}};",
    "static inline Call call{[&x = shared] {@}};",
    "void Outer(Tensor x) { struct Local { int Get() { return 0; }\nvoid Run(Tensor x) {@} } one;\n@}",
    "void Arrow() { Run([&]() -> struct Box* { if (a) {} @ return box; }); }",
    "\n#define DROP(...)\nvoid Dropped(Tensor x) { DROP([this, x] {@}); }",
    "DEFINE_OP(name) {@}",
    "Instantiate(a) Instantiate(b) struct Later { void Run(Tensor x) {@} };",
    "DEFINE_OP(name)(const DenseTensor& x) {@}",
    "DEFINE_OP(name, {@});",
    "REGISTER_OP(name).Run([](const DenseTensor& x) {@});",
    "PD_REGISTER_KERNEL(name, CPU, ALL_LAYOUT, Kernel, float) {@}",
    "\n#define DEFINE(name) static Tensor name##Kernel(const Tensor& x) {@}\n",
    "\n#define FUNCTOR(name) struct name { void operator()(Tensor x) const {@} }\n",
    "\n#ifdef __HIPCC__\nvoid Hip(Tensor x) {@}\nHIP(a)\n#else\nvoid Cuda(Tensor x) {@}\nCUDA(a)\n#endif\n",
    "\n#if NEW\nvoid Split(int64_t a) {\n#else\nvoid Split(int a) {\n#endif\n@}",
]
MEMBERS = [
    "Box(const DenseTensor& x) : a_{1}, b_(2), c_{Pair{1, 2}} {@}",
    "Box(const DenseTensor& x) try : a_{1} {@} catch (...) {\n@}",
    "explicit(true) Box(Tensor x, int) {@}",
    "~Box() override {@}",
    "operator std::vector<int>() const {@}",
    "int operator[](Tensor x) const & {@}",
    "friend void Swap(Box& x, Box& y) {@}",
    "std::function<void(Tensor)> field = [this](Tensor x) {@};",
    "private: virtual void Hidden(Tensor x) final {@}",
]
WITHOUT_CODE = [
    "enum class Mode : int { kA = (1), kB };",
    "constexpr int kTable[2][2] = {{1, 2}, {3, 4}};",
    "template <class T> concept Addable = requires(T a) { a + a; };",
    "typedef struct { int a; } Pair;",
    "DECLARE_FLAG(a)",
    'const char* text = R"x(void f() { ")x";',
]
NAMESPACES = ["namespace a::b {%s}", 'extern "C" {%s}', "PUSH_WARNINGS inline namespace v1 {%s}"]
RECORDS = [
    "struct Box {%s};",
    "template <class T> class API(1) Box<T, if_t<(1 > 0)>> final : public BASE(T) {%s} one;",
    "static union alignas(8) {%s} one;",
]
DAMAGE = ["/*", '"', 'R"(', "{", "}", "(", "\n#if A\n", "\n#else\n", "\n#endif\n", "@@"]


def enclosed(shells, parts):
    return st.builds(
        lambda shell, inside: shell % "\n".join(["", *inside, ""]), st.sampled_from(shells), parts
    )


CLASSES = enclosed(RECORDS, st.lists(st.sampled_from(FUNCTIONS + MEMBERS), max_size=3))
DECLARATIONS = st.recursive(
    st.sampled_from(FUNCTIONS + WITHOUT_CODE) | CLASSES,
    lambda inner: enclosed(NAMESPACES, st.lists(inner, max_size=3)),
    max_leaves=6,
)
FILES = st.lists(DECLARATIONS, min_size=1, max_size=4).map(lambda parts: "\n".join([FUNCTIONS[0], *parts]))


def with_defects(code):
    numbers = iter(range(code.count("@")))
    return re.sub("@", lambda _: defect(next(numbers)), code) + "\n"


def unparsed(folder, code):
    (folder / "a.cu").write_text(code)
    report = audit([folder], rules=["int32-*"], cache=False)
    return [(part["line"], part["end_line"], part["reason"]) for part in report.summary["unparsed"]]


@pytest.mark.parametrize("code", FUNCTIONS + [RECORDS[0] % member for member in MEMBERS])
def test_a_body_is_analysed_and_hides_no_other(tmp_path, code):
    code = f"namespace demo {{\n{code}\n{FUNCTIONS[0]}\n}}"
    (tmp_path / "a.cu").write_text(with_defects(code))
    assert tally(tmp_path) == (code.count("@"), 0, 0, [])


@pytest.mark.parametrize("code", WITHOUT_CODE)
def test_what_holds_no_code_is_not_listed(tmp_path, code):
    assert unparsed(tmp_path, f"{code}\nvoid f() {{}}\n") == []


@given(code=FILES)
def test_every_body_of_a_generated_file_is_analysed(tmp_path_factory, code):
    folder = tmp_path_factory.mktemp("generated")
    (folder / "a.cu").write_text(with_defects(code))
    assert tally(folder) == (code.count("@"), 0, 0, [])


@given(code=FILES, damage=st.sampled_from(DAMAGE), data=st.data())
def test_damage_that_loses_a_body_is_never_silent(tmp_path_factory, code, damage, data):
    folder, code = tmp_path_factory.mktemp("damaged"), with_defects(code)
    at = data.draw(st.sampled_from([match.start() for match in re.finditer("\n", code)]))
    listed = unparsed(folder, code[:at] + damage + code[at:])
    assert listed or not tally(folder).silent


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("/* open\nvoid f() {}\n", (2, 3, "a comment is never closed")),
        ('auto s = R"(open\nvoid f() {}\n', (2, 3, "a raw string is never closed")),
        ('void f() { g("open); h();\n); }\n', (2, 2, "a string is never closed")),
        ("#if A\nvoid f() {}\n", (2, 2, "an #if is never closed")),
        ("void f() {}\n#else\n", (3, 3, "an #else has no #if")),
        ("namespace a {\nvoid f() {\nvoid g() {}\n}\n", (3, 5, "a brace is never closed")),
        ("#define BEGIN(name) void name() {\n", (2, 2, "a macro that holds part of a function")),
        ("DEFINE(name, int n = 1; return n);\n", (2, 2, "statements as a macro's argument")),
        ("SUITE(a) {\nint f() { return 1; }\n}\n", (2, 4, "functions inside a macro's braces")),
        ("odd(a) namespace b {\nint f() { return 1; }\n}\n", (2, 4, "not understood as a function")),
        ("what is this {\nf();\n}\n", (2, 4, "not understood as a function")),
        ("TEST(Suite, Case) {\nf();\n}\n", (2, 4, "test code, which the int32 rules pass over")),
    ],
)
def test_what_is_not_analysed_is_listed(tmp_path, code, expected):
    assert expected in unparsed(tmp_path, f"void First() {{}}\n{code}")


@pytest.mark.parametrize(
    "code",
    [
        "int n = x.numel();\nUse(n);",
        "Use(static_cast<int>(x.numel()));\nRun();",
        "int n = Count();\nout[n] = 0;",
        "int n = Count();\nWork<T><<<n, 1>>>();",
        "case 1: Run();\nbreak;",
        "int n = Count();\nif (n) { Run(); }",
        "auto f = [&] { Run(); };\nLAUNCH(f, x.numel());",
    ],
)
def test_a_file_of_statements_is_listed(tmp_path, code):
    (tmp_path / "body.inc").write_text(code + "\n")
    [gap] = audit([tmp_path], rules=["int32-*"], cache=False).gaps
    assert (gap.line, gap.end_line, gap.reason) == (1, 2, "statements outside any function")


@pytest.mark.parametrize(
    "code",
    [
        "ENTRY(add, 2)\nENTRY(neg, 1)",
        "void Run(int n);\nconstexpr int kBlock = Twice(64);\nextern int table[4];",
        "instantiate(float);\ntemplate void Run<float>(int n);",
        "auto f = [](Tensor x) { Use(x.numel()); };",
        "struct Features { int a; } features = {0};",
        "static int count = registry.size();\nvoid Run() {}",
    ],
)
def test_a_file_of_declarations_is_not_listed(tmp_path, code):
    (tmp_path / "table.inc").write_text(code + "\n")
    assert not audit([tmp_path], rules=["int32-*"], cache=False).gaps


@pytest.mark.parametrize(
    "call", ["REGISTER(a);", "static int r = ADD(a);", "TAKE(a, KERNEL);", "WRAP(a, [] { Run(); });"]
)
def test_a_lambda_that_a_macro_writes_outside_functions_is_analysed_at_the_call(tmp_path, call):
    (tmp_path / "macros.h").write_text(
        "#define KERNEL [](const Tensor& x) { int n = x.numel(); Use(n); }\n"
        "#define ADD(name) Add(#name, KERNEL)\n"
        "#define REGISTER(name) static int name##_added = ADD(name)\n"
        "#define WRAP(name, f) static auto name = [](Tensor x) { f(); int n = x.numel(); Use(n); }\n"
    )
    (tmp_path / "a.cc").write_text(f'#include "macros.h"\nnamespace a {{\n{call}\n}}\n')
    report = audit([tmp_path], rules=["int32-*"], cache=False)
    [finding] = report.findings
    assert (Path(finding.subject).name, finding.locations[0].line, report.gaps) == ("a.cc", 3, ())


def test_a_lambda_in_a_function_that_a_macro_defines_is_analysed_once(tmp_path):
    macro = "#define DEFINE(name) void name(Tensor x) { Run([&] { int n = x.numel(); Use(n); }); }"
    (tmp_path / "a.cc").write_text(f"{macro}\nDEFINE(A)\nDEFINE(B)\n")
    assert len(audit([tmp_path], rules=["int32-*"], cache=False).findings) == 1


def test_a_long_chain_of_macros_outside_functions_does_no_harm(tmp_path):
    chain = "".join(f"#define STEP{number} STEP{number + 1}\n" for number in range(5000))
    assert unparsed(tmp_path, f"{chain}int n = STEP0;\n") == []


def test_a_lambda_in_a_row_of_lower_case_macro_calls_is_analysed(tmp_path):
    (tmp_path / "a.cc").write_text(with_defects("add(a)\nadd(b, [](Tensor x) {@})\nint f() { return 0; }"))
    assert tally(tmp_path) == (1, 0, 0, [])


def test_a_quote_that_hides_nothing_is_not_listed(tmp_path):
    assert unparsed(tmp_path, '#if 0\n5" disks\n#endif\n#warning 5" disks\nvoid f() {}\n') == []


def test_an_else_that_holds_the_rest_of_the_file(tmp_path):
    arm = "void Run(const DenseTensor& x) {@}\n}\nnamespace other {\nvoid Other(Tensor x) {@}\n}\n"
    code = f"namespace phi {{\n#ifndef NEW\n{arm}#else\n{arm}#endif\n"
    assert unparsed(tmp_path, with_defects(code)) == []
    assert tally(tmp_path) == (4, 0, 0, [])


def test_a_file_of_tests_is_listed_and_is_no_failure(tmp_path, opvet):
    (tmp_path / "pool_test.cc").write_text(with_defects("void Helper(Tensor x) {@}\nTEST(Pool, Runs) {@}"))
    assert tally(tmp_path) == (0, 0, 2, [])
    assert opvet("audit", "pool_test.cc").returncode == 0


def test_a_file_that_is_all_comment_by_mistake_is_not_clean(tmp_path, opvet):
    (tmp_path / "a.cc").write_text(with_defects("/* open\nvoid f(Tensor x) {@}"))
    assert opvet("audit", "a.cc").returncode == 2


def test_real_headers_of_the_wheel(tmp_path):
    root = Path(importlib.util.find_spec("paddle").origin).parent / "include" / "paddle"
    found, excused, listed, silent = tally(planted_copy(find_sources([root]).files[::12], root, tmp_path))
    assert silent == []
    assert found > 20 * (excused + listed)
    assert found > 200
