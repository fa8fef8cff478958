import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from registry.trees import register, write

from opvet.prune import KeepList, KeptKernel, prune
from opvet.registry import kernels
from opvet.registry.declarations import declaration, patterns

BOTH = (
    "#define BOTH(n) PD_REGISTER_KERNEL(n##_grad, CPU, ALL_LAYOUT, G, float) {} \\\n"
    '  PD_REGISTER_KERNEL(n##_x, CPU, ALL_LAYOUT, F, float, int) { f("}"); }\n'
)
FILLERS = [
    "// 梯度 淺\n",
    "/* } ) \n */\n",
    'const char* s = "PD_REGISTER_KERNEL(";\n',
    "#pragma x\n",
    "void f() {}  \n",
]
SHAPES = [
    "PD_REGISTER_KERNEL({0}, CPU, ALL_LAYOUT, F, float) {{}}\n",
    "  PD_REGISTER_KERNEL(\n    {0},  // )\n    GPU, ALL_LAYOUT, F, int) {{\n  if (a) {{ b('}}'); }}\n}};\n",
    "PD_REGISTER_KERNEL({0}, GPU, ALL_LAYOUT, F,\n#if A\n  int,\n#endif\n  float) {{}}\n",
    'PD_BUILD_PHI_KERNEL({0}, npu, ALL_LAYOUT, F, float) {{ g("核"); }}\n',
]
PIECES = st.lists(
    st.tuples(st.sampled_from(FILLERS), st.sampled_from(SHAPES), st.booleans(), st.booleans()), max_size=5
)


@given(PIECES, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-8-sig", "gbk"]))
def test_edits_touch_only_the_planned_registrations(tmp_path_factory, pieces, newline, encoding):
    before = after = register("first")
    for number, (filler, shape, is_backward, is_guarded) in enumerate(pieces):
        call = shape.format(f"k{number}" + "_grad" * is_backward)
        opening, closing = ("#ifdef G\n", "#endif\n") if is_guarded else ("", "")
        before += filler + opening + call + closing
        after += filler + opening + call * (not is_backward) + closing
    before, after = (text.replace("\n", newline).encode(encoding) for text in (before, after))
    tree = write(tmp_path_factory.mktemp("tree"), {"k.cc": before})
    plan = prune(tree, write=True, verify=True)
    assert ((tree / "k.cc").read_bytes(), plan.verification.problems) == (after, ())


@given(
    st.lists(st.sampled_from(["float", "double", "int", "bool"]), min_size=1, unique=True),
    st.sampled_from([", ", ",\r\n      ", ","]),
)
def test_narrowing_deletes_only_the_dtypes(tmp_path_factory, types, separator):
    def source(listed):
        words = ["f", "CPU", "ALL_LAYOUT", "F", *listed]
        return f"PD_REGISTER_KERNEL({separator.join(words)}) {{ int x; }}".encode()

    tree = write(
        tmp_path_factory.mktemp("tree"),
        {"k.cc": source([*types, "int64_t"][::-1]), "l.cc": source(["int64_t", *types][::-1])},
    )
    prune(tree, dtypes=["float32", "int64"], write=True)
    kept = [name for name in types if name == "float"]
    assert [(tree / name).read_bytes() for name in ("k.cc", "l.cc")] == [
        source(["int64_t", *kept]),
        source([*kept, "int64_t"]),
    ]


def rewritten(tmp_path, source, name="k.cc", **options):
    files = {name: source, "cmake/phi.cmake": ""}
    assert prune(write(tmp_path, files), write=True, verify=True, **options).verification.problems == ()
    assert prune(tmp_path, **options).files == ()
    return (tmp_path / name).read_text()


def test_a_wrapper_for_both_directions_is_written_out(tmp_path):
    assert rewritten(tmp_path, BOTH + "BOTH(a)  // why\n", dtypes=["int32"]) == (
        BOTH + 'PD_REGISTER_KERNEL(a_x, CPU, ALL_LAYOUT, F, int) { f("}"); }  // why\n'
    )


def test_each_definition_of_a_wrapper_is_written_out_under_its_test(tmp_path):
    rewritten(
        tmp_path, f"#ifdef A\n{BOTH}#else\n{BOTH.replace('int', 'bool')}#endif\nint x; BOTH(a) int y;\n"
    )
    found = [(kernel.name, kernel.dtypes[0], kernel.condition) for kernel in kernels(tmp_path).kernels]
    assert found == [("a_x", "int32", "defined(A)"), ("a_x", "bool", "!defined(A)")]


def two_heads(first, second):
    return f"#if A\n{register(first)[:-2]}\n#else\n{register(second)[:-2]}\n#endif\n  body();\n}}\n"


def test_two_heads_go_with_their_one_body(tmp_path):
    assert (
        rewritten(tmp_path, register("a") + two_heads("b_grad", "b_grad"))
        == register("a") + "#if A\n#else\n#endif\n"
    )


def test_a_head_that_shares_a_kept_body_stays(tmp_path):
    assert rewritten(tmp_path, two_heads("b_grad", "b")) == two_heads("b_grad", "b")


def test_a_registration_that_ends_inside_a_branch_stays(tmp_path):
    source = "PD_REGISTER_KERNEL(a_grad, CPU, ALL_LAYOUT, F,\n#if A\nint) {}\n#else\nfloat) {}\n#endif\n"
    assert rewritten(tmp_path, source) == source


WRAPPER = "#define R(name) PD_REGISTER_KERNEL(name, CPU, ALL_LAYOUT, F, float) {}\n"


@pytest.mark.parametrize(
    ("source", "declared"),
    [
        (register("a_grad") + register("a"), "a"),
        ("// Licence\n\n" + register("a_grad") + WRAPPER + "R(b)\n", "b"),
        (register("a_grad") + "// " + register("old") + register("b"), "b"),
        (register("a_grad") + f"#ifdef GPU\n{register('b', 'GPU')}#endif\n" + register("c"), "c"),
        (register("a_grad") + f"#if A\n{register('b')}#else\n{register('b')}#endif\n", "b"),
        (register("a_grad") + f"#ifdef GPU\n{register('b', 'GPU')}#endif\n", "a_grad"),
        (register("a_grad") + WRAPPER + "R(b_grad)\nREGISTER_OPERATOR(a, Op);\n", None),
        ("// " + register("a_grad") + register("a_grad"), None),
    ],
)
def test_cmake_still_declares_a_kernel_that_exists(tmp_path, source, declared):
    found = declaration(patterns("k.cc")[0], rewritten(tmp_path, source))
    assert (found and found.key[0]) == declared


def test_a_second_prune_replaces_the_hint_for_cmake(tmp_path):
    rewritten(tmp_path, register("a_grad") + WRAPPER + "R(b)\nR(c)\n")
    prune(tmp_path, keep=KeepList((KeptKernel("c"),)), write=True)
    hint = "// CMake declares this file by its first match: PD_REGISTER_KERNEL(c, CPU, ALL_LAYOUT, ...)\n\n"
    assert (tmp_path / "k.cc").read_text() == hint + WRAPPER + "R(c)\n"


def test_git_applies_the_diff(tmp_path):
    mixed = ("// 梯度\n" + register("a_grad") + register("a")).replace("\n", "\r\n").encode("gbk")
    files = {"my dir/a.cc": mixed, "b.cu": register("b_grad").strip()}
    plan = prune(write(tmp_path, files))
    subprocess.run(["git", "apply", "-"], input=plan.diff(), cwd=tmp_path, check=True)
    assert [(tmp_path / change.name).read_bytes() for change in plan.files] == [c.after for c in plan.files]
    assert len(plan.files) == 2


def test_narrowing_keeps_a_shape_function(tmp_path):
    source = "PD_BUILD_NEW_PHI_KERNEL(f, npu, ALL_LAYOUT, F, InferShape, float, int) {}\n"
    assert rewritten(tmp_path, source, dtypes=["int32"]) == source.replace("float, ", "")
