import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from registry.trees import declare, define, op, register, snapshot, write

from opvet.audit import audit, fix
from opvet.registry.tree import read_tree

RULE, BOTH = "missing-amp-dtype", ["missing-amp-dtype", "missing-grad-dtype"]
GPU = "paddle/phi/kernels/gpu"
OPS, FORWARD, BACKWARD = "paddle/phi/ops/yaml/ops.yaml", f"{GPU}/put.cu", f"{GPU}/put_grad.cu"
HALF, BRAIN = "phi::dtype::float16", "phi::dtype::bfloat16"
ALL = f"float, {HALF}, {BRAIN}"


def gpu(name, dtypes="float", body=""):
    return register(name, "GPU", dtypes, body)


def by_build(test, first, second):
    return f"#if {test}\n{first}#else\n{second}#endif\n"


PUT, PUT_GRAD = gpu("put"), gpu("put_grad")


def tree(root, forward=PUT, backward=PUT_GRAD, others=()):
    return write(
        root, {OPS: op("put", inplace="(x -> out)"), FORWARD: forward, BACKWARD: backward, **dict(others)}
    )


def mend(*paths, rules=(RULE,)):
    fix(paths, rules=rules, cache=False).write()
    assert not fix(paths, rules=rules, cache=False).changes


def remarks(*paths):
    return [found.details["fix"] for found in audit(paths, rules=[RULE], cache=False).findings]


@pytest.mark.parametrize("parts", [["."], [GPU], [FORWARD, BACKWARD]])
def test_forward_and_backward_gain_the_dtypes_together(tmp_path, parts):
    tree(tmp_path, register("put") + gpu("put"))
    assert remarks(tmp_path)[0].startswith("adds float16 and bfloat16 to put and put_grad;")
    mend(*(tmp_path / part for part in parts))
    assert (tmp_path / FORWARD).read_text() == register("put") + gpu("put", ALL)
    assert (tmp_path / BACKWARD).read_text() == gpu("put_grad", ALL)


def test_neither_changes_unless_both_are_audited(tmp_path):
    assert remarks(tree(tmp_path) / FORWARD) == [
        f"by hand, because put_grad must change too, and {BACKWARD} is not audited"
    ]


@pytest.mark.parametrize(
    ("second", "expected"), [("float, double", f"float, double, {HALF}, {BRAIN}"), ("float", "float")]
)
def test_a_higher_gradient_follows_if_it_has_kept_up(tmp_path, second, expected):
    mend(tree(tmp_path, backward=gpu("put_grad", "float, double") + gpu("put_double_grad", second)))
    assert (tmp_path / BACKWARD).read_text().endswith(gpu("put_double_grad", expected))


def test_an_older_operators_second_kernel_shares_its_gradient(tmp_path):
    operator = """
        DECLARE_INPLACE_OP_INFERER(PutInferer, {"X", "Out"});
        REGISTER_OPERATOR(put, ops::PutInferer);
        KernelSignature Mapping(const Context& ctx) {
          return KernelSignature("put_tensor", {});
        }
        PD_REGISTER_ARG_MAPPING_FN(put, phi::Mapping);
    """
    mend(
        write(tmp_path, {"paddle/fluid/put_op.cc": operator, FORWARD: gpu("put_tensor"), BACKWARD: PUT_GRAD})
    )
    assert (tmp_path / BACKWARD).read_text() == gpu("put_grad", ALL)


def test_each_builds_own_list_gains_them(tmp_path):
    def lists(name, dtypes):
        return by_build("defined(PADDLE_WITH_HIP)", gpu(name, dtypes), gpu(name, f"double, {dtypes}"))

    mend(tree(tmp_path, backward=lists("put_grad", "float")))
    assert (tmp_path / BACKWARD).read_text() == lists("put_grad", ALL)


@pytest.mark.parametrize("outer", ["defined(PADDLE_WITH_CUDA)", "1"])
def test_the_list_for_an_older_toolkit_stays(tmp_path, outer):
    def lists(name, dtypes):
        return by_build("CUDA_VERSION >= 11000", gpu(name, dtypes), gpu(name, f"float, {HALF}"))

    def files(dtypes):
        return [f"#if {outer}\n{lists(name, dtypes)}#endif\n" for name in ("put", "put_grad")]

    mend(tree(tmp_path, *files(f"float, {HALF}")))
    assert [(tmp_path / name).read_text() for name in (FORWARD, BACKWARD)] == files(ALL)


def test_a_wrappers_other_users_stay(tmp_path):
    wrapper = "#define GRAD(name) PD_REGISTER_KERNEL(name, GPU, ALL_LAYOUT, F, float) {}\n"
    mend(tree(tmp_path, backward=wrapper + "GRAD(put_grad)\nGRAD(sort_grad)\n"))
    written = f"PD_REGISTER_KERNEL(put_grad, GPU, ALL_LAYOUT, F, {ALL}) {{}}\nGRAD(sort_grad)\n"
    assert (tmp_path / BACKWARD).read_text() == wrapper + written


def test_a_kernel_that_it_calls_gains_them_or_that_dtype_is_left(tmp_path):
    forward = declare("blank") + define("put", "BlankKernel<T, C>(c);")
    blank = "paddle/phi/kernels/blank.cc"
    namesake = gpu("blank_sr").replace("BlankSr", "sr::Blank")
    tree(tmp_path, forward + gpu("put"), others={blank: gpu("blank", f"float, {HALF}") + namesake})
    assert "; bfloat16 by hand, because blank must change too" in remarks(tmp_path / GPU)[0]
    mend(tmp_path / GPU)
    assert (tmp_path / BACKWARD).read_text() == gpu("put_grad", f"float, {HALF}")
    mend(tmp_path)
    assert (tmp_path / blank).read_text() == gpu("blank", ALL) + namesake


PLATFORM = "namespace paddle { namespace platform { using bfloat16 = phi::dtype::bfloat16; } }\n"
ALIAS = "namespace plat = paddle::platform;\n"


@pytest.mark.parametrize(
    ("head", "own", "elsewhere", "expected"),
    [
        ("", "phi::float16", BRAIN, "phi::bfloat16"),
        ("", HALF, "phi::bfloat16", BRAIN),
        ('#include "half.h"\n' + ALIAS, "plat::float16", BRAIN, "plat::bfloat16"),
        (ALIAS, "plat::float16", BRAIN, BRAIN),
        (f"using float16 = {HALF};\n", "float16", "phi::bfloat16", "phi::bfloat16"),
        (f"using float16 = {HALF};\n", "float16", "bfloat16", BRAIN),
        (gpu("sort", "bfloat16"), "float16", BRAIN, "bfloat16"),
    ],
)
def test_the_spelling_is_the_files_own_if_it_is_declared(tmp_path, head, own, elsewhere, expected):
    others = {f"{GPU}/half.h": PLATFORM, f"{GPU}/max.cu": gpu("max", elsewhere)}
    mend(tree(tmp_path, head + gpu("put", f"float, {own}"), "", others))
    assert (tmp_path / FORWARD).read_text() == head + gpu("put", f"float, {own}, {expected}")


SIXTEEN = f"float, {HALF}"
FUNCTOR = "namespace phi { template <typename C, typename T> struct Sum { void operator()(); }; }\n"
SOLVER = "namespace phi { template <typename T> void solve(T*); template <> void solve<float>(float*) {} }\n"


@pytest.mark.parametrize(
    ("forward", "backward", "reason"),
    [
        (register("put", "XPU"), "", "a kernel on XPU also needs the dtype in its vendor's library"),
        (register("put", "GPUDNN"), "", "cuDNN or MIOpen"),
        (register("put", "KPS"), "", "whose list also serves XPU"),
        (by_build("defined(PADDLE_WITH_HIP)", gpu("put"), gpu("put", ALL)), "", "seems deliberate"),
        (
            gpu("put"),
            by_build("defined(PADDLE_WITH_HIP)", gpu("put_grad"), gpu("put_grad", ALL)),
            "put_grad has float16 only under `#if !defined(PADDLE_WITH_HIP)`",
        ),
        (
            gpu("put", SIXTEEN),
            by_build("CUDNN_VERSION_MIN(8, 1, 0)", gpu("put_grad", ALL), gpu("put_grad", SIXTEEN)),
            "put_grad has a list for older toolkits",
        ),
        (gpu("put"), gpu("put_grad", "float\n#ifdef WIDE\n, double\n#endif\n"), "shares its registration"),
        (
            gpu("put"),
            f"#define TWO {gpu('put_grad').strip()} {gpu('sort_grad')}TWO\n",
            "put_grad shares its registration",
        ),
        (gpu("put", SIXTEEN, "if (type == DataType::FLOAT16) Widen();"), "", "none for bfloat16"),
        (FUNCTOR + define("put", "Sum<C, T>()();") + gpu("put"), "", "uses Sum, which is not instantiated"),
        (SOLVER + define("put", "solve<T>(0);") + gpu("put"), "", "uses solve, which is not instantiated"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_by_hand(tmp_path, forward, backward, reason):
    tree(tmp_path, forward, backward, {f"{GPU}/sum.cu": "template struct Sum<GPUContext, float>;\n"})
    (remark,) = remarks(tmp_path)
    assert remark.startswith("by hand, because ")
    assert reason in remark
    assert not fix([tmp_path], rules=[RULE], cache=False).changes


@pytest.mark.parametrize("test", ["defined(PADDLE_WITH_CUDA)", "CUDA_VERSION >= 11000"])
def test_a_helper_must_have_the_dtype_in_each_build_of_the_kernel(tmp_path, test):
    instances = f"template struct Sum<C, float>;\n#if {test}\ntemplate struct Sum<C, {BRAIN}>;\n#endif\n"
    for condition, start in [("1", "by hand"), (test, "adds")]:
        forward = (
            FUNCTOR + define("put", "Sum<C, T>()();") + f"#if {condition}\n{gpu('put', SIXTEEN)}#endif\n"
        )
        assert remarks(tree(tmp_path, forward, "", {f"{GPU}/sum.cu": instances}))[0].startswith(start)


def test_the_cache_notices_a_new_instantiation(tmp_path):
    forward = FUNCTOR + define("put", "Sum<C, T>()();") + gpu("put", SIXTEEN)
    for dtypes, is_fixed in [(["float"], False), (["float", BRAIN], True)]:
        instances = "".join(f"template struct Sum<GPUContext, {each}>;\n" for each in dtypes)
        tree(tmp_path, forward, "", {"paddle/phi/kernels/funcs/sum.cu": instances})
        assert bool(fix([tmp_path / FORWARD], rules=[RULE]).changes) == is_fixed


dtype_lists = st.sets(st.sampled_from(["int", "double", HALF, BRAIN])).flatmap(
    lambda others: st.permutations(["float", *sorted(others)])
)


@settings(max_examples=40)
@given(
    lists=st.tuples(dtype_lists, dtype_lists, dtype_lists),
    separator=st.sampled_from([",", ", ", ",\n    ", ",  // 半精度\n    "]),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "gbk"]),
    rules=st.sampled_from([[RULE], BOTH]),
)
def test_kernels_that_share_a_gradient_gain_each_dtype_once(
    tmp_path_factory, lists, separator, newline, encoding, rules
):
    names = ["put", "set", "put_grad"]
    files = {
        f"{GPU}/{name}.cu": f"// 算子\n{gpu(name, separator.join(dtypes))}".replace("\n", newline).encode(
            encoding
        )
        for name, dtypes in zip(names, lists, strict=True)
    }
    ops = "".join(op(name, inplace="(x -> out)", backward="put_grad") for name in names[:2])
    root = write(tmp_path_factory.mktemp("amp"), files | {OPS: ops + op("put_grad", key="backward_op")})

    def gaps():
        return {found.message for found in audit([root], rules=BOTH, cache=False).findings}

    had_gradient_gap = any("which" in message for message in gaps())
    mend(root, rules=rules)
    assert not [message for message in gaps() if "AMP" in message or not had_gradient_gap]
    for name, before in zip(names, lists, strict=True):
        (registration,) = read_tree(root).by_name[name]
        spelled = [each for each, _ in registration.types]
        assert spelled[: len(before)] == before
        assert len(spelled) == len(set(spelled))
    for name, before in files.items():
        after, kept = snapshot(root)[name], before.rindex(b") {}")
        assert after.startswith(before[:kept])
        assert after.endswith(before[kept:])
        assert after.count(b"\n") == after.count(newline.encode())
