"""The empty rules in a tree that has ops YAML and shape inference."""

import subprocess

import pytest
from registry.trees import write

from opvet.audit import audit

RULES = ["wrong-empty-guard", "missing-empty-guard", "unwritten-output"]
KERNELS, INFERENCE = "paddle/phi/kernels", "paddle/phi/infermeta/unary.cc"
OPS, BACKWARD = "paddle/phi/ops/yaml/ops.yaml", "paddle/phi/ops/yaml/backward.yaml"
REGISTRATION = "PD_REGISTER_KERNEL(work, CPU, ALL_LAYOUT, phi::RunKernel, float) {}\n"
NOT_EMPTY = "PADDLE_ENFORCE_GT(a.numel(), 0, why);"
BY_COUNT, BY_ROWS, BY_COLUMNS = (f"Use(1 / x.{size});" for size in ("numel()", "dims()[0]", "dims()[1]"))
RETURNS_FOR_X = "dev_ctx.template Alloc<T>(out); if (x.numel() == 0) return; "


def op(name="work", infer="ShapeInferMeta", more=""):
    return (
        f"- op : {name}\n  args : (Tensor first, Tensor second, int axis)\n  output : Tensor(result)\n"
        f"  kernel : {{func : work}}\n  infer_meta : {{func : {infer}}}\n{more}\n"
    )


def inference(body, name="ShapeInferMeta"):
    parameters = "const MetaTensor& a, const MetaTensor& b, int axis, MetaTensor* c, MetaConfig config"
    return f"void {name}({parameters}) {{ auto dims = a.dims(); {body} }}\n"


def kernel(body, second="other"):
    parameters = f"const DenseTensor& x, const DenseTensor& {second}, int axis, DenseTensor* out"
    return f"void RunKernel(const Context& dev_ctx, {parameters}) {{ {body} }}\n"


def tree(root, infers, runs, second="other"):
    """The YAML, the inference and the kernel each have their own names for the op and its tensors."""
    source = kernel(runs, second) + REGISTRATION
    return write(root, {OPS: op(), INFERENCE: inference(infers), f"{KERNELS}/cpu/run.cc": source})


def found(path, **options):
    report = audit([path], rules=RULES, **{"cache": False, "jobs": 1, **options})
    assert not report.summary["unparsed"]
    return [f"{finding.severity.value} {finding.rule}" for finding in report.findings]


@pytest.mark.parametrize(
    ("check", "work"),
    [
        (NOT_EMPTY, BY_COLUMNS),
        ("PADDLE_ENFORCE_NE(common::product(dims), 0, why);", BY_COUNT),
        ("if (a.numel() == 0) PADDLE_THROW(why);", BY_COUNT),
        ("PADDLE_ENFORCE_EQ(dims[1], 4, why);", BY_COLUMNS),
        ("PADDLE_ENFORCE_EQ(true, dims[0] != 0, why);", BY_ROWS),
        ("PADDLE_ENFORCE_EQ(dims.size(), 1, why); PADDLE_ENFORCE_NE(dims[0], 0, why);", BY_COUNT),
        ("for (int i = 0; i < dims.size(); ++i) PADDLE_ENFORCE(dims[i] == -1 || dims[i] > 0);", BY_COUNT),
        ("for (auto size : common::vectorize(dims)) PADDLE_ENFORCE_GT(size, 0, why);", BY_COUNT),
        ("for (int i = 0; i < 2; ++i) PADDLE_ENFORCE_NE(dims[i], 0, why);", BY_COLUMNS),
        (f"if (config.is_runtime) {NOT_EMPTY}", BY_COUNT),
        (f"if (!config.is_runtime) return; {NOT_EMPTY}", BY_COUNT),
        (f"{NOT_EMPTY} c->share_meta(a);", "Use(1 / out->numel());"),
        ("c->set_dims(common::make_ddim({3}));", "Use(1 / out->numel());"),
    ],
)
def test_what_inference_refuses_is_not_reported(tmp_path, check, work):
    assert not found(tree(tmp_path, check, work))
    assert found(tree(tmp_path, "", work)) == ["warning missing-empty-guard"]


@pytest.mark.parametrize(
    ("check", "work"),
    [
        ("PADDLE_ENFORCE_GT(b.numel(), 0, why);", BY_COUNT),
        ("PADDLE_ENFORCE_GE(dims[0], 0, why);", BY_ROWS),
        ("PADDLE_ENFORCE_GT(dims.size(), 0, why);", BY_COUNT),
        ("PADDLE_ENFORCE_GT(dims[0], 0, why);", BY_COUNT),
        ("PADDLE_ENFORCE_GT(dims[0], 0, why);", BY_ROWS + BY_COLUMNS),
        ("PADDLE_ENFORCE_EQ(dims[0], b.dims()[0], why);", BY_ROWS),
        ("PADDLE_ENFORCE_EQ(dims[0] > 0 || axis == 1, true, why);", BY_ROWS),
        ("PADDLE_ENFORCE_GT(axis ? dims[0] : dims[1], 0, why);", BY_ROWS),
        ("int n = dims[0]; if (axis) n = dims[1]; PADDLE_ENFORCE_GT(n, 0, why);", BY_ROWS),
        ("for (int i = 1; i < dims.size(); ++i) PADDLE_ENFORCE_GT(dims[i], 0, why);", BY_ROWS),
        ("for (int i = 0; i < dims.size(); ++i) if (i != axis) PADDLE_ENFORCE_GT(dims[i], 0);", BY_ROWS),
        (f"if (axis == 1) {NOT_EMPTY}", BY_COUNT),
        (f"if (!config.is_runtime) {NOT_EMPTY}", BY_COUNT),
        ("if (a.numel() == 0) return; PADDLE_ENFORCE_GT(dims[0], 0, why);", BY_ROWS),
        (f"{NOT_EMPTY} c->set_dims({{dims[0], axis}});", "Use(1 / out->numel());"),
    ],
)
def test_what_inference_lets_through_is_reported(tmp_path, check, work):
    assert found(tree(tmp_path, check, work)) == ["warning missing-empty-guard"]


def test_a_check_of_an_axis_that_an_attribute_picks_leaves_a_note(tmp_path):
    root = tree(tmp_path, "PADDLE_ENFORCE_GT(dims[axis], 0, why);", "Use(1 / x.dims()[axis]);")
    assert found(root) == ["note missing-empty-guard"]


@pytest.mark.parametrize(
    ("shape", "outlasts_x"),
    [
        ("c->set_dims(common::make_ddim({}));", True),
        ("auto kept = vectorize(dims); kept.pop_back(); c->set_dims(make_ddim(kept));", True),
        ("auto all = vectorize(dims); c->set_dims(make_ddim({all.begin(), all.end() - 1}));", True),
        ("PADDLE_ENFORCE_EQ(dims[1], b.dims()[0], why); c->set_dims({dims[0], b.dims()[1]});", True),
        ("c->set_dims({dims[0] + axis});", True),
        ("c->set_dims(dims);", False),
        ("PADDLE_ENFORCE_EQ(dims[1], 4, why); c->set_dims({dims[0]});", False),
        ("c->set_dims(SomeShape(dims, axis));", False),
        (f"{NOT_EMPTY} c->set_dims(common::make_ddim({{}}));", False),
    ],
)
def test_a_result_that_has_elements_when_the_input_has_none(tmp_path, shape, outlasts_x):
    root = tree(tmp_path, shape, RETURNS_FOR_X + "Compute(x, out);")
    assert found(root) == (["error wrong-empty-guard"] if outlasts_x else [])


@pytest.mark.parametrize(
    ("shape", "is_empty_alone"),
    [
        ("dims[axis] = b.dims()[0]; c->set_dims(dims);", True),
        ("c->set_dims({-1});", True),
        ("PADDLE_ENFORCE_NE(b.dims()[0], 0, why); dims[axis] = b.dims()[0]; c->set_dims(dims);", False),
        ("c->share_dims(a);", False),
    ],
)
def test_a_result_that_is_empty_when_the_input_is_not(tmp_path, shape, is_empty_alone):
    root = tree(tmp_path, shape, RETURNS_FOR_X + "Work<<<out->numel(), 1>>>();")
    assert found(root) == (["error wrong-empty-guard"] if is_empty_alone else [])


def test_inputs_that_inference_gives_one_shape_are_empty_together(tmp_path):
    work = RETURNS_FOR_X + "Work<<<y.numel(), 1>>>();"
    assert found(tree(tmp_path, "", work, "y")) == ["error wrong-empty-guard"]
    assert not found(tree(tmp_path, "PADDLE_ENFORCE_EQ(dims, b.dims(), why);", work, "y"))


def test_updates_are_not_empty_alone_if_an_empty_index_is_refused(tmp_path):
    source = """
        void RunKernel(const DenseTensor& index, const DenseTensor& updates, DenseTensor* out) {
          dev_ctx.template Alloc<T>(out);
          if (updates.numel() == 0) return;
          Scatter(index, updates, out);
        }
    """
    for check, expected in (("", ["error wrong-empty-guard"]), (NOT_EMPTY, [])):
        assert (
            found(write(tree(tmp_path, check, ""), {f"{KERNELS}/cpu/run.cc": source + REGISTRATION}))
            == expected
        )


@pytest.mark.parametrize(
    ("yaml", "expected"),
    [
        (op(), ["error unwritten-output"]),
        (op(more="  inplace : (first -> result)"), ["error unwritten-output"]),
        (op("work_", more="  inplace : (first -> result)"), []),
        (op(more="  intermediate : result"), []),
    ],
)
def test_the_yaml_says_which_outputs_need_nothing(tmp_path, yaml, expected):
    root = tree(tmp_path, "", "if (x.numel() == 0) return; dev_ctx.template Alloc<T>(out);")
    assert found(write(root, {OPS: yaml})) == expected


def test_a_kernel_may_take_selected_rows_for_one_of_the_ops_tensors(tmp_path):
    source = kernel(BY_COUNT).replace("DenseTensor& other", "SelectedRows& other") + REGISTRATION
    assert not found(write(tree(tmp_path, NOT_EMPTY, ""), {f"{KERNELS}/cpu/run.cc": source}))


def test_inference_is_followed_into_other_files(tmp_path):
    callee = inference(f"{NOT_EMPTY} c->set_dims(dims);", "SharedInferMeta")
    files = {
        INFERENCE: '#include "binary.h"\n' + inference("SharedInferMeta(b, a, axis, c, config);"),
        "paddle/phi/infermeta/binary.h": callee.partition(" {")[0] + ";\n",
        "paddle/phi/infermeta/binary.cc": callee,
    }
    assert not found(write(tree(tmp_path, "", "Use(1 / other.numel(), 1 / out->numel());"), files))
    assert found(write(tree(tmp_path, "", BY_COUNT), files))


@pytest.mark.parametrize(
    "yaml",
    [
        op(infer="ShapeInferMeta, param : [second, first, axis]"),
        op() + op("lenient", "OtherInferMeta"),
        op(infer="MissingInferMeta"),
        op().replace("Tensor second, ", ""),
        "- op : [",
        "",
    ],
)
def test_a_refusal_counts_only_if_it_holds_for_every_call_of_the_kernel(tmp_path, yaml):
    files = {OPS: yaml, INFERENCE: inference(NOT_EMPTY) + inference("", "OtherInferMeta")}
    assert found(write(tree(tmp_path, "", BY_COUNT), files)) == ["warning missing-empty-guard"]


@pytest.mark.parametrize(("check", "expected"), [(NOT_EMPTY, []), ("", ["warning missing-empty-guard"])])
def test_a_backward_kernel_gets_only_what_the_forward_op_accepted(tmp_path, check, expected):
    files = {
        BACKWARD: """
            - backward_op : work_grad
              forward : work (Tensor p, Tensor q, int axis) -> Tensor(r)
              args : (Tensor q, Tensor r_grad)
              output : Tensor(p_grad)
              kernel : {func : work_grad, param : [r_grad]}
        """,
        f"{KERNELS}/cpu/undo.cc": """
            void UndoKernel(const DenseTensor& dy, DenseTensor* dx) { Use(1 / dy.numel(), 1 / dx->numel()); }
            PD_REGISTER_KERNEL(work_grad, CPU, ALL_LAYOUT, phi::UndoKernel, float) {}
        """,
    }
    assert found(write(tree(tmp_path, f"{check} c->set_dims(dims);", ""), files)) == expected


@pytest.fixture
def in_header(tmp_path):
    """A kernel that is defined in a header, with an inference that calls another header."""
    files = {
        f"{KERNELS}/impl/run.h": kernel(BY_COUNT),
        f"{KERNELS}/impl/namesake.h": kernel(BY_COUNT),
        f"{KERNELS}/cpu/run.cc": f'#include "{KERNELS}/impl/run.h"\n{REGISTRATION}',
        INFERENCE: '#include "paddle/phi/core/checks.h"\n' + inference("Require(dims);"),
        "paddle/phi/core/checks.h": "void Require(const DDim& d) { PADDLE_ENFORCE_GT(product(d), 0); }\n",
    }
    return write(tree(tmp_path, "", ""), files)


def test_a_header_is_judged_by_the_files_that_register_it_however_it_is_named(in_header):
    assert not found(in_header / KERNELS / "impl/run.h")
    assert found(in_header / KERNELS / "impl/namesake.h") == ["warning missing-empty-guard"]
    assert found(in_header / KERNELS / "impl") == found(in_header) == ["warning missing-empty-guard"]


@pytest.mark.parametrize(
    "change",
    [
        {INFERENCE: inference("")},
        {"paddle/phi/core/checks.h": "void Require(const DDim& d) {}\n"},
        {OPS: op(infer="OtherInferMeta")},
        {"paddle/phi/ops/yaml/new/static_ops.yaml": op("lenient", "OtherInferMeta")},
        {f"{KERNELS}/cpu/run.cc": f'#include "{KERNELS}/impl/run.h"\n'},
    ],
)
def test_the_cache_notices_a_change_outside_the_audited_files(in_header, change):
    folder = in_header / KERNELS / "impl"
    assert len(found(folder, cache=True)) == 1
    assert audit([folder], rules=RULES).summary["cached"] == 2
    write(in_header, change)
    assert len(found(folder, cache=True)) == 2


def test_since_reports_what_a_looser_inference_lets_through(in_header):
    git = ["git", "-C", in_header, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "strict"]):
        subprocess.run([*git, *command], check=True)
    assert not found(in_header / KERNELS, since="HEAD")
    write(in_header, {INFERENCE: inference("")})
    assert found(in_header / KERNELS, since="HEAD") == ["warning missing-empty-guard"]


def test_a_broken_yaml_entry_does_not_hide_the_others(tmp_path):
    assert not found(write(tree(tmp_path, NOT_EMPTY, BY_COUNT), {OPS: "- op : broken\n  args : [\n" + op()}))
