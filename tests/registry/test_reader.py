import pytest
from hypothesis import given
from hypothesis import strategies as st
from registry.trees import register, write

from opvet.registry import kernels
from opvet.registry.dtypes import CPP_TYPES


@pytest.fixture
def read(tmp_path):
    return lambda text, **others: kernels(write(tmp_path, {"k.cc": text, **others}))


def rows(registry, *fields):
    return [tuple(getattr(kernel, field) for field in fields) for kernel in registry.kernels]


@pytest.mark.parametrize(
    ("source", "backend"),
    [
        ("PD_REGISTER_KERNEL(f, GPU, ALL_LAYOUT, phi::F, float, phi::dtype::complex<double>) {}", "GPU"),
        ("PD_REGISTER_STRUCT_KERNEL(f, CPU, ALL_LAYOUT, ops::F, float, plat::complex< double >) {}", "CPU"),
        ("PD_REGISTER_PLUGIN_KERNEL(f, npu, ALL_LAYOUT, F, float, ::phi::complex128) {}", "npu"),
        ("PD_BUILD_PHI_KERNEL(f, mps, ALL_LAYOUT, F, float, phi::complex128) {}", "mps"),
        ("PD_CUSTOM_KERNEL_REGISTER (f, metax, ALL_LAYOUT, F, float, phi::complex128) {};", "metax"),
        (
            "using Z = phi::complex<double>;\nPD_REGISTER_BUILTIN_KERNEL(f,XPU,ALL_LAYOUT,F,float,Z){}",
            "XPU",
        ),
    ],
)
def test_typed_forms(read, source, backend):
    assert rows(read(source), "name", "backend", "dtypes") == [("f", backend, ("float32", "complex128"))]


def test_forms_for_every_dtype_and_backend(read):
    found = read("""
        PD_REGISTER_KERNEL_FOR_ALL_DTYPE(a, GPU, ALL_LAYOUT, phi::A<phi::GPUContext>) {}
        PD_REGISTER_KERNEL_FOR_ALL_BACKEND_DTYPE(b, STRIDED, phi::B) {}
        PD_REGISTER_KERNEL_FOR_ALL_BACKEND_DTYPE_EXCEPT_CUSTOM(c, ALL_LAYOUT, phi::C) {}
    """)
    assert [f"{name}:{backend}" for name, backend in rows(found, "name", "backend")] == (
        ["a:GPU", "b:CPU", "b:Custom", "b:GPU", "b:XPU", "c:CPU", "c:GPU", "c:XPU"]
    )
    assert all(kernel.all_dtypes and "bfloat16" in kernel.dtypes for kernel in found.kernels)
    assert rows(found, "layout", "condition")[4] == ("STRIDED", "defined(PADDLE_WITH_XPU)")


def test_custom_ops(read):
    found = read("""
        PD_BUILD_OP(my_grad).Inputs({"X"}).SetKernelFn(PD_KERNEL(Forward));
        PD_BUILD_GRAD_OP(my_grad)
            .Inputs({paddle::Grad("Out;")})
            .SetKernelFn(PD_KERNEL(Backward));
    """)
    assert rows(found, "name", "role", "function", "line") == [
        ("my_grad", "forward", "Forward", 2),
        ("my_grad_grad", "backward", "Backward", 3),
    ]


def test_wrappers_nest_paste_and_come_from_headers(read):
    header = """
        #ifndef WRAP_H
        #define WRAP_H
        #define REAL_TYPES float, double
        #define ONE(name, F, ...) PD_REGISTER_KERNEL(name, CPU, ALL_LAYOUT, phi::F##Kernel, \\
                                                     REAL_TYPES, ##__VA_ARGS__) {}
        #endif
    """
    source = """
        #include "wrap.h"
        #define both(name, F) ONE(name, F, int) /* a comment
           */ ONE(name##_grad, F##Grad)
        both(sin, Sin)
        #define EACH(apply) apply(a, A) apply(b, B)
        EACH(ONE)
    """
    assert rows(read(source, **{"wrap.h": header}), "name", "function", "dtypes", "line", "condition") == [
        ("a", "phi::AKernel", ("float32", "float64"), 7, ""),
        ("b", "phi::BKernel", ("float32", "float64"), 7, ""),
        ("sin", "phi::SinKernel", ("int32", "float32", "float64"), 5, ""),
        ("sin_grad", "phi::SinGradKernel", ("float32", "float64"), 5, ""),
    ]


def test_a_wrapper_has_the_definition_in_force(read):
    found = read("""
        #ifdef HIP
        #define R(n) PD_REGISTER_KERNEL(n, GPU, ALL_LAYOUT, F, float) {}
        #else
        #define R(n) PD_REGISTER_KERNEL(n, GPU, ALL_LAYOUT, F, double) {}
        #endif
        R(a)
        #ifdef HIP
        R(b)
        #endif
        #undef R
        #define R(n) PD_REGISTER_KERNEL(n, GPU, ALL_LAYOUT, F, int) {}
        R(c)
    """)
    assert rows(found, "name", "dtypes", "condition") == [
        ("a", ("float32",), "defined(HIP)"),
        ("a", ("float64",), "!defined(HIP)"),
        ("b", ("float32",), "defined(HIP)"),
        ("c", ("int32",), ""),
    ]


def test_branches_around_and_inside_a_registration(read):
    found = read("""
        #if A || B
        PD_REGISTER_KERNEL(two_heads, GPU, ALL_LAYOUT, F, float) {
        #elif C
        PD_REGISTER_KERNEL(two_heads, GPU, ALL_LAYOUT, F, double) {
        #endif
          if (x) { y(); }
        }
        PD_REGISTER_KERNEL(inside, GPU, ALL_LAYOUT, F,
        #if V >= 11
                           double,
        #endif
                           float) {}
        #if 0
        PD_REGISTER_KERNEL(dead, GPU, ALL_LAYOUT, F, float) {}
        #endif
    """)
    assert rows(found, "name", "dtypes", "condition") == [
        ("inside", ("float32", "float64"), "V >= 11"),
        ("inside", ("float32",), "!(V >= 11)"),
        ("two_heads", ("float32",), "A || B"),
        ("two_heads", ("float64",), "!(A || B) && C"),
    ]


def test_comments_and_strings_register_nothing(read):
    dead = register("dead").strip()
    source = f'// {dead}\n/* {dead} */ auto s = "{dead}"; auto r = R"(\n{dead})"; int n = 1\'000;\n'
    assert rows(read(source + register("live")), "name", "line") == [("live", 4)]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (register("f", dtypes="Mystery"), "Mystery is not a known dtype"),
        ("PD_REGISTER_KERNEL(f, CPU, ALL_LAYOUT, F, float", "never closed"),
        ("PD_REGISTER_KERNEL(f, CPU) {}", "its arguments are not"),
        ("PD_REGISTER_FANCY_KERNEL(f, F)", "not in the tree"),
        (register("f").encode("utf-16"), "UTF-16"),
        (
            "".join(f"#define M{n} M{n + 1} M{n + 1}\n" for n in range(40)) + register("f", dtypes="M0"),
            "expand to more than",
        ),
    ],
)
def test_what_cannot_be_read_is_listed(read, source, reason):
    found = read(source, **{"good.cc": register("good")})
    assert rows(found, "name") == [("good",)]
    assert [(unread.path.endswith("k.cc"), reason in unread.reason) for unread in found.unread] == [
        (True, True)
    ]


def test_build_folders_and_other_projects_are_skipped(read):
    others = {"build/CMakeCache.txt": "", "build/a.cc": register("a"), "third_party/b.cc": register("b")}
    assert rows(read(register("f"), **others), "name") == [("f",)]


GAPS = st.sampled_from(["", " ", "\n  ", " /* a, (b */ ", " // c)\n", " // 中文 淺\n"])


@given(
    dtypes=st.lists(st.sampled_from(sorted(CPP_TYPES)), min_size=1, unique=True),
    gap=GAPS,
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "gbk"]),
    blank_lines=st.integers(0, 3),
)
def test_layout_and_encoding_do_not_matter(tmp_path_factory, dtypes, gap, newline, encoding, blank_lines):
    words = ["f", "CPU", "ALL_LAYOUT", "phi::F", *(CPP_TYPES[dtype] for dtype in dtypes)]
    text = (
        "#ifdef X\n"
        + "\n" * blank_lines
        + f"PD_REGISTER_KERNEL({gap}{f',{gap}'.join(words)}){gap}{{}}\n#endif"
    )
    tree = write(tmp_path_factory.mktemp("tree"), {"a b.cc": text.replace("\n", newline).encode(encoding)})
    (found,) = kernels(tree).kernels
    assert (set(found.dtypes), found.line, found.condition) == (set(dtypes), blank_lines + 2, "defined(X)")


PIECES = [
    "PD_REGISTER_KERNEL",
    "W",
    "(",
    ")",
    "{",
    "}",
    ",",
    "a",
    "float",
    ";",
    ".",
    '"',
    "/*",
    "PD_BUILD_OP",
]
LINES = ["\n#if A\n", "\n#else\n", "\n#endif\n", "\n#define W(a) ", "\n#undef W\n", "\n", register("f")]


@given(st.lists(st.sampled_from(PIECES + LINES), max_size=25))
def test_broken_source_never_stops_the_listing(tmp_path_factory, pieces):
    tree = write(tmp_path_factory.mktemp("tree"), {"k.cc": " ".join(pieces), "good.cc": register("good")})
    assert "good" in {kernel.name for kernel in kernels(tree).kernels}


def test_a_new_phi_kernel_has_a_shape_function_before_its_dtypes(read):
    found = read("PD_BUILD_NEW_PHI_KERNEL(f, npu, ALL_LAYOUT, F, InferShape, float, int) {}")
    assert rows(found, "name", "backend", "function", "dtypes") == [("f", "npu", "F", ("int32", "float32"))]


@pytest.mark.parametrize(
    "definition",
    [
        "",
        "#ifndef PD_BUILD_STATIC_OP\n#define PD_BUILD_STATIC_OP(n) PD_BUILD_OP(static_op_##n)\n#endif\n",
    ],
)
def test_a_static_op_is_read_with_or_without_its_definition(read, definition):
    found = read(definition + 'PD_BUILD_STATIC_OP(f).Inputs({"x"}).SetKernelFn(PD_KERNEL(F));')
    assert rows(found, "name", "function", "condition") == [("static_op_f", "F", "")]


@pytest.mark.parametrize(
    "source",
    [
        "PD_BUILD_STATIC_GRAD_OP(f).SetKernelFn(PD_KERNEL(F));",
        "PD_BUILD_FUTURE_KERNEL(f, CPU, F) {}",
        "PD_REGISTER_OP(f);",
        "#define MINE(name) PD_BUILD_FUTURE_OP(name)\nMINE(f);",
        "/* never closed\n" + register("f"),
    ],
)
def test_what_only_looks_like_a_registration_is_listed(read, source):
    found = read(source, **{"good.cc": register("good") + "PD_REGISTER_INFER_META_FN(good, Infer);"})
    assert [unread.path.rpartition("/")[2] for unread in found.unread] == ["k.cc"]
