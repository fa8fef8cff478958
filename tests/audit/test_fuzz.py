"""Damaged and hostile sources must give a report, never a crash or a hang."""

import random
import re

import pytest
from audit.marks import FIXTURES

from opvet.audit import audit, fix
from opvet.audit.api import INTERNAL_ERROR

SAMPLES = [
    path.read_bytes()
    for folder in ("int32", "runnable", "dispatch")
    for path in sorted((FIXTURES / folder).rglob("*.c[cu]"))
]
NOISE = (
    b'{ } ( ) [ ] < > <<< >>> ; , :: ? : " /* */ // \\ ## * & - ... = 0 1e99 0x 1<<70 \xff R"( () {}'.split()
)
NOISE += (
    b"' int auto if else for return struct using operator template< min max dim3 product x.dims()".split()
)
NOISE += [b"\n#if 0\n", b"\n#ifdef A\n", b"\n#else\n", b"\n#endif\n", b"\n#define n n+n\n", b"\n#define min("]


def mutated(generator):
    tokens = re.findall(rb"\w+|\s+|.", generator.choice(SAMPLES))
    words = [token for token in tokens if token[:1].isalpha()]
    for _ in range(generator.randint(1, 25)):
        at = generator.randrange(len(tokens) + 1)
        piece = generator.choice(
            [[], [generator.choice(NOISE)], [generator.choice(words)], tokens[at : at + 9] * 2]
        )
        tokens[at : at + generator.choice([0, 1, 1, 4])] = piece
    return b"".join(tokens)


def crashes(report):
    return [part for part in report.summary["unparsed"] if part["reason"].startswith(INTERNAL_ERROR)]


def write_mutants(folder, seed, count):
    generator = random.Random(seed)
    for number in range(count):
        (folder / f"{number}.{'cuh' if number % 3 else 'cu'}").write_bytes(mutated(generator))


@pytest.mark.parametrize("seed", range(3))
def test_mutated_kernels(tmp_path, seed):
    write_mutants(tmp_path, seed, 60)
    report = audit([tmp_path], rules=["int32-*"], jobs=1, cache=False)
    assert (report.summary["files"], crashes(report)) == (60, [])
    assert all(place.source for finding in report.findings for place in finding.locations[:1])


@pytest.mark.parametrize("dispatch", [False, True])
def test_fixing_mutated_kernels_comes_to_rest(tmp_path, dispatch):
    write_mutants(tmp_path, 7, 20)
    fix([tmp_path], rules=["int32-*"], jobs=1, dispatch=dispatch).write()
    assert not fix([tmp_path], rules=["int32-*"], jobs=1, dispatch=dispatch).changes


HOSTILE = {
    "macro bomb": "".join(f"#define M{n} {f'M{n + 1} ' * 20}\n" for n in range(40)) + "void f() { M0; }",
    "argument bomb": "#define D(x) x x x x\nvoid f() { " + "D(" * 200 + "a;" + ")" * 200 + " }",
    "macro loop": "#define A B\n#define B A\nvoid f() { int n = A; }",
    "alias loop": "using A = B; using B = A;\nvoid f(Tensor x) { A n = x.numel(); }",
    "base loop": "struct A : B {}; struct B : A {}; int q;\nvoid f(A a, Tensor x) { a.q = x.numel(); }",
    "call bomb": "".join(f"void f{n}(long n) {{ {f'f{n + 1}(n *= 3);' * 30} }}\n" for n in range(9)),
    "recursion": "int f(long n) { return g(n); } int g(long n) { return f(n * n); }",
    "squaring": "void f(int n) { " + "n = n * n;" * 500 + "int k = 3;" + "k = k * k;" * 500 + "}",
    "braces": "void f() " + "{" * 20_000 + "}" * 20_000,
    "namespaces": "namespace a {" * 20_000,
    "records": "struct a {" * 5_000 + "void f() {}",
    "conditionals": "#if A\n(\n#else\n" * 3_000 + "#endif\n" * 3_000,
    "angles": "template " + "<" * 20_000 + "> void f() {}",
    "long sum": "void f(int n) { int m = n" + " + n" * 20_000 + "; }",
    "long word": "a" * 200_000 + ";",
    "open strings": '"\n' * 50_000 + "/*" * 50_000,
    "includes itself": '#include "hostile.cu"\nvoid f() {}',
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_input(tmp_path, name):
    (tmp_path / "hostile.cu").write_text(HOSTILE[name])
    report = audit([tmp_path], rules=["int32-*"], cache=False)
    assert (report.summary["files"], crashes(report)) == (1, [])
