"""Generated programs build, and print the same, after a fix."""

import random
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.audit import audit, fix
from opvet.source.patch import Edit, apply_edits, inverse_edits, moved_edit, moved_lines, written_lines

PRELUDE = """\
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <vector>
struct DenseTensor { int64_t n; int64_t numel() const { return n; } };
static void Show(long long v) { printf("%lld ", v); }
static void Kind(int) { printf("int "); }
static void Kind(unsigned) { printf("unsigned "); }
static void Kind(long) { printf("long "); }
static void Kind(unsigned long) { printf("ulong "); }
template <typename T> void Size(T) { printf("%zu ", sizeof(T)); }
template <typename T> T DivUp(T a, T b) { return (a + b - 1) / b; }
struct Index { unsigned x; };
#define NAMED(v) printf(#v "=%lld ", (long long)(v))
"""
TYPES = ["int", "int", "int", "int32_t", "unsigned", "uint32_t"]
STATEMENTS = [
    "Show({e});",
    "Show({e});",
    "Show({e} < {e});",
    "Show({v} == {e});",
    "Show(({e}) * 0.5 * 4);",
    "{type} {new} = {e};",
    "{type} {new} = {e};",
    "{type} {new}({e});",
    "int64_t {new} = {e};",
    "auto {new} = {e};",
    "float {new}f = {e}; Show({new}f); int {new} = 1;",
    "int {new}a = {e}, {new} = {e}, *{new}p = &{new}a; Show(*{new}p);",
    "{v} = {e};",
    "{v} += {e};",
    "{v} -= {e};",
    "{v} /= 2;",
    "--{v};",
    "if ({e} > {e}) Show(1); else Show({v});",
    "{{ int steps = 0; for ({type} i = 0; i < {v} && steps < 9; ++i) ++steps; Show(steps); }}",
    "{{ int steps = 0; for ({type} i = {v}; i <= {v} && steps < 20; --i) ++steps; Show(steps); }}",
    "{{ int {v} = 2; Kind({v}); }}",
    "Show(std::min({v}, {v} + 1));",
    "Show(std::max<int>({e}, 3));",
    "Show(DivUp({v}, {v} * {v} + 1));",
    'printf("%d ", static_cast<int>({e}));',
    "Show(static_cast<unsigned>({e}));",
    "Show(Helper{id}({e}));",
    "{{ int out = 0; Set{id}({e}, &out); Show(out); }}",
    "{{ int cells[2] = {{0, 0}}; cells[1] = {e}; Show(cells[1]); }}",
    "{{ auto get = [&]() {{ return {e}; }}; Show(get()); }}",
    "{{ auto add = [&](int by) {{ {v} += by; }}; add(2); }}",
    "{{ const auto& same = {v}; ++{v}; Show(same); }}",
    "{{ std::vector<int64_t> list; list.push_back({e}); Show(list[0]); }}",
    "Kind({e});",
    "Size({e});",
    "Show(sizeof({v}));",
    "NAMED({v} * {v});",
]


class Program:
    """One line: a few helpers, and a function that narrows a count and then does things with it."""

    def __init__(self, rng, number):
        self.rng, self.id, self.variables = rng, number, ["n"]

    def expression(self, depth=0):
        pick, deeper = self.rng.choice, lambda: self.expression(depth + 1)
        if depth == 2 or self.rng.random() < 0.35:
            return pick([*self.variables, *self.variables, "k", "u", "at.x", "3", "7", "2u"])
        forms = [
            lambda: f"({deeper()} {pick('++--**')} {deeper()})",
            lambda: f"({deeper()} {pick('++--**')} {deeper()})",
            lambda: f"({deeper()} {pick('/%')} {pick(['3', '4u', 'at.x', '256'])})",
            lambda: f"({deeper()} {pick(['&', '>>', '|', '^'])} {pick(['1', '3'])})",
            lambda: f"({deeper()} < {deeper()} ? {deeper()} : {deeper()})",
            lambda: f"({pick('-~')}{deeper()})",
        ]
        return pick(forms)()

    def statement(self):
        template, name = self.rng.choice(STATEMENTS), f"v{len(self.variables)}"
        code = re.sub(r"(?<!\{)\{e\}", lambda _: self.expression(), template)
        code = code.format(
            v=self.rng.choice(self.variables), type=self.rng.choice(TYPES), new=name, id=self.id
        )
        if "{new}" in template:
            self.variables.append(name)
        return code

    def code(self):
        pick = self.rng.choice
        body = " ".join(self.statement() for _ in range(self.rng.randint(1, 4)))
        return (
            f"static {pick(TYPES)} Helper{self.id}({pick(TYPES)} a) {{ return a {pick('+-*/')} 5; }} "
            f"static void Set{self.id}({pick(TYPES)} a, int* out) {{ *out = a * 2; }} "
            f"void Case{self.id}(const DenseTensor& x, int k, unsigned u, Index at) {{ "
            f"{pick(TYPES)} n = x.numel(); {body} {' '.join(f'Show({v});' for v in self.variables)} }}"
        )


def source(seed, count):
    rng = random.Random(seed)
    cases = [Program(rng, number).code() for number in range(count)]
    inputs = [(6, -4, 2), (0, 3, 9)]
    calls = [
        " ".join(f"Case{number}({{{n}}}, {k}, {u}, {{5}});" for n, k, u in inputs) + ' puts("");'
        for number in range(count)
    ]
    return "\n".join([PRELUDE + "\n".join(cases), "int main() {", *calls, "}", ""])


def run(path):
    """What each case prints, and the lines with undefined behaviour."""
    flags = ["-std=c++17", "-w", "-fsanitize=signed-integer-overflow"]
    built = subprocess.run(["g++", *flags, path, "-o", path.with_suffix("")], capture_output=True, text=True)
    assert built.returncode == 0, built.stderr[:2000]
    done = subprocess.run([path.with_suffix("")], capture_output=True, text=True, check=True)
    return done.stdout.splitlines(), {
        int(line) for line in re.findall(r"\.cc:(\d+):\d+: runtime", done.stderr)
    }


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
@pytest.mark.parametrize("seed", range(3))
def test_a_generated_program_builds_and_prints_the_same(tmp_path, seed):
    path, count, first = tmp_path / "cases.cc", 200, PRELUDE.count("\n")
    path.write_text(source(seed, count))
    cases = path.read_text().splitlines()[first:]
    before, undefined = run(path)
    patch = fix([path], rules=["int32-*"])
    patch.write()
    after, _ = run(path)
    assert patch.fixed > count / 5
    assert len(audit([path], rules=["int32-*"]).findings) == patch.left
    differing = [at for at in range(count) if before[at] != after[at] and first + at + 1 not in undefined]
    assert not [f"{cases[at]}\n{before[at]}\n{after[at]}" for at in differing]


@st.composite
def edited(draw):
    texts = st.lists(st.sampled_from([b"a", b"\n", b"\r\n"]), max_size=30).map(b"".join)
    content = draw(texts)
    cuts = sorted(draw(st.sets(st.integers(0, len(content)), max_size=8)))
    spans = [
        (start, draw(st.sampled_from([start, end])))
        for start, end in zip(cuts[::2], cuts[1::2], strict=False)
    ]
    return content, [Edit("f", start, end, draw(texts)) for start, end in spans]


@given(edited())
def test_inverse_edits_undo(case):
    content, edits = case
    assert apply_edits(apply_edits(content, edits), inverse_edits(content, edits)) == content


@given(edited())
def test_a_moved_edit_does_what_it_would_have_done(case):
    content, edits = case
    for edit in edits:
        others = [each for each in edits if each != edit]
        if moved := moved_edit(edit, others):
            assert apply_edits(apply_edits(content, others), [moved]) == apply_edits(content, edits)


@given(edited(), st.data())
def test_lines_are_followed_through_edits(case, data):
    content, edits = case
    at = data.draw(st.integers(0, len(content)))
    mark = Edit("f", at, at, b"!")
    if moved_edit(mark, edits):
        marked = apply_edits(content, [*edits, mark])
        line = marked.count(b"\n", 0, marked.index(b"!")) + 1
        assert written_lines(content, [*edits, mark])[mark] == range(line, line + 1)
        assert line in moved_lines(content, edits, content.count(b"\n", 0, at) + 1)
