import json

import pytest
from registry.trees import backward_op, declare, define, kernel, op, register, snapshot, write

from opvet import OpvetError
from opvet.prune import KeepList, KeptKernel, prune
from opvet.registry import kernels

CALL = "BGradKernel<T, C>(c);"


@pytest.fixture
def pruned(tmp_path):
    """Prunes for real, and checks that the result is the plan and that a second run changes nothing."""

    def run(files, keep=None, **options):
        listed = keep and KeepList(tuple(KeptKernel(*entry.split(":")) for entry in keep))
        plan = prune(write(tmp_path, files), keep=listed, write=True, verify=True, **options)
        assert plan.verification.problems == ()
        assert prune(tmp_path, keep=listed, **options).files == ()
        return plan

    return run


def reasons(plan):
    return {kept.kernel.name: kept.reason for kept in plan.kept}


def keys(plan):
    return {f"{kept.kernel.name}:{kept.kernel.backend}" for kept in plan.kept}


def test_only_purely_backward_kernels_go(pruned):
    names = ["a_grad", "a", "embedding_grad", "grad_add", "adam_dense_param_sparse_grad", "push", "a_grad_sr"]
    plan = pruned(
        {
            "paddle/phi/ops/yaml/ops.yaml": op("embedding_grad_dense", "embedding_grad"),
            "paddle/phi/ops/yaml/backward.yaml": backward_op("embedding_grad") + backward_op("push"),
            "paddle/phi/kernels/k.cc": "".join(map(register, names)),
            "paddle/phi/kernels/array_grad_kernel.cc": register("to_array"),
            "test/k.cc": register("test_grad"),
        }
    )
    assert [removed.name for removed in plan.removed] == ["a_grad", "push", "a_grad_sr"]
    assert reasons(plan)["to_array"].startswith("in doubt")


@pytest.mark.parametrize(
    "files",
    [
        {"a.cc": '#include "b.h"\n' + kernel("a", CALL)},
        {"a.cc": declare("b_grad") + kernel("a", "auto f = &::phi::BGradKernel<T, C>;")},
        {"a.cc": "namespace p = phi;\n" + declare("b_grad") + kernel("a", "return p::BGradKernel<T>(c);")},
        {"a.cc": '#include "impl.h"\n' + register("a"), "impl.h": '#include "b.h"\n' + define("a", CALL)},
        {
            "a.cc": '#include "b.h"\n#include "help.h"\n' + kernel("a", "Helper<T>().Run(c);"),
            "help.h": "namespace phi { template <class T> struct Helper { void Run(C c) { "
            + CALL
            + " } }; }",
        },
        {
            "a.cc": '#include "m.h"\n' + kernel("a", "RUN(B)"),
            "m.h": '#include "b.h"\n#define RUN(name) name##GradKernel<T, C>(c);',
        },
        {
            "a.cc": '#include "m.h"\nnamespace phi { MAKE(A, BGrad) }\n' + register("a"),
            "m.h": '#include "b.h"\n'
            "#define MAKE(a, b) template <class T> void a##Kernel() { b##Kernel<T>(); }",
        },
        {"a.cc": kernel("a"), "pass.cc": '#include "b.h"\nvoid Pass() { phi::BGradKernel<float>(cpu); }'},
        {"a.cc": '#include "b.h"\nstatic void Unused() { phi::BGradKernel<float>(cpu); }\n' + kernel("a")},
        {"a.cc": kernel("a"), "main.cc": "PD_DECLARE_KERNEL(b_grad, CPU, ALL_LAYOUT);"},
        {"a.cc": kernel("a", 'Factory().SelectKernelOrThrowError("b_grad", key);')},
        {
            "a.cc": '#include "b.h"\n#if A\n#include "impl.h"\n#endif\n' + kernel("a", CALL),
            "impl.h": define("b_grad"),
        },
        {"a.cc": '#include "b.h"\n' + kernel("a", "\n#if A\nif (a) {\n#else\nif (b) {\n#endif\n}" + CALL)},
    ],
)
def test_what_kept_code_needs_stays(pruned, files):
    callee = {
        "b.h": declare("b_grad") + declare("c_grad"),
        "b.cc": '#include "b.h"\n' + kernel("b_grad", "CGradKernel<T, C>(c);"),
    }
    plan = pruned({**files, **callee, "c.cc": kernel("c_grad") + kernel("d_grad")})
    assert reasons(plan).keys() == {"a", "b_grad", "c_grad"}
    assert "b_grad uses CGradKernel" in reasons(plan)["c_grad"]


@pytest.mark.parametrize(
    "caller",
    [
        kernel("a", f"/* {CALL} */"),
        kernel("a", "c.BGradKernel(); other::BGradKernel<T>(c);"),
        kernel("a") + kernel("a_grad", CALL),
        kernel("a", CALL, backend="GPU"),
        '#include "impl.h"\n' + kernel("a", CALL),
    ],
)
def test_what_it_does_not_need_goes(pruned, caller):
    files = {"a.cc": declare("b_grad") + caller, "impl.h": define("b_grad"), "b.cc": kernel("b_grad")}
    assert reasons(pruned(files)).keys() == {"a"}


def test_a_gpu_kernel_can_need_a_cpu_one(pruned):
    caller = declare("b_grad") + kernel("a", "BGradKernel<T, CPUContext>(host);", backend="GPU")
    callee = kernel("b_grad") + register("b_grad", "XPU")
    assert keys(pruned({"a.cu": caller, "b.cc": callee})) == {"a:GPU", "b_grad:CPU"}


def test_a_source_with_nothing_left_is_emptied(pruned, tmp_path):
    source = (
        '// Licence\n\n#include "heavy.h"\nconstexpr int kBlock = 4;\nstatic int Helper() { return 1; }\n'
    )
    plan = pruned({"a.cc": kernel("a"), "b.cc": source + kernel("b_grad")})
    assert (tmp_path / "b.cc").read_text().startswith("// Licence\n\n// Emptied by opvet prune")
    assert plan.source_bytes_after == sum(map(len, snapshot(tmp_path).values()))


@pytest.mark.parametrize(
    "code",
    [
        "int Shared(int x) { return x; }\n",
        "template <class T> void Box<T>::Open() {}\ntemplate struct Box<float>;\n",
        "REGISTER_OPERATOR(b_grad, Op);\n",
        'static Registrar registrar("b", &Make);\n',
        'extern "C" void InitPlugin() {}\n',
    ],
)
def test_a_source_that_others_need_loses_only_its_registrations(pruned, tmp_path, code):
    header = "int Shared(int x);\ntemplate <class T> struct Box { void Open(); };\n"
    caller = '#include "s.h"\n' + kernel("a", "Shared(1); Box<T>().Open();")
    plan = pruned({"s.h": header, "a.cc": caller, "b.cc": code + kernel("b_grad")})
    assert (tmp_path / "b.cc").read_text() == code + define("b_grad")
    assert plan.files[0].still_compiled


def test_a_helper_that_only_a_registration_instantiates_keeps_it_in_doubt(pruned):
    helper = "template <class T> void Helper(T x)"
    files = {
        "a.cc": f"{helper};\n" + kernel("a", "Helper(T());"),
        "b.cc": f"{helper} {{}}\n" + kernel("b_grad", "Helper(T());"),
    }
    assert reasons(pruned(files))["b_grad"].startswith("in doubt: a uses Helper")


def test_a_subfolder_is_pruned_with_its_callers_in_mind(tmp_path):
    files = {
        "paddle/phi/kernels/b.cc": kernel("b_grad") + kernel("c_grad"),
        "paddle/fluid/op.cc": declare("b_grad") + kernel("d_grad", CALL),
    }
    plan = prune(write(tmp_path, files) / "paddle/phi/kernels")
    assert ([change.name for change in plan.files], reasons(plan).keys()) == (["b.cc"], {"b_grad"})


def test_custom_ops(pruned, tmp_path):
    forward = 'PD_BUILD_OP(f).Inputs({"X"}).SetKernelFn(PD_KERNEL(F));\n'
    pruned(
        {
            "op.cc": forward
            + 'PD_BUILD_GRAD_OP(f)\n    .Inputs({Grad("Out")})\n    .SetKernelFn(PD_KERNEL(G));\n'
        }
    )
    assert (tmp_path / "op.cc").read_text() == forward


class TestKeepList:
    FILES = {  # noqa: RUF012
        "a.cc": declare("cast") + kernel("conv", "CastKernel<T, C>(c);", dtypes="float, double, int"),
        "b.cc": kernel("cast", dtypes="float, double") + register("cast", "GPU") + kernel("relu"),
        "c.cc": register("conv", "OneDNN") + register("conv", "GPU") + register("conv", "GPUDNN"),
    }

    def test_backends_of_the_list(self, pruned):
        assert keys(pruned(self.FILES, ["conv:ONEDNN"])) == {"conv:OneDNN", "conv:CPU", "cast:CPU"}

    def test_backend_option(self, pruned):
        assert keys(pruned(self.FILES, ["conv"], backends=["gpu"])) == {"conv:GPU", "conv:GPUDNN"}

    def test_dtypes_narrow_but_not_those_of_a_callee(self, pruned, tmp_path):
        plan = pruned(self.FILES, ["conv:CPU", "cast:CPU"], dtypes=["float64"])
        found = {each.name: each.dtypes for each in kernels(tmp_path).kernels}
        assert found == {"conv": ("float64",), "cast": ("float32", "float64")}
        assert plan.kept[0].dropped_dtypes == ("int32", "float32")

    def test_listed_dtypes(self, tmp_path):
        keep = KeepList((KeptKernel("conv", "CPU", "ALL_LAYOUT", ("int32",)),))
        write(tmp_path, self.FILES)
        assert len(prune(tmp_path, keep=keep).kept[0].kernel.dtypes) == 3
        assert prune(tmp_path, keep=keep, listed_dtypes=True).kept[0].kernel.dtypes == ("int32",)

    def test_unknown_names(self, pruned):
        with pytest.raises(OpvetError, match=r"rellu; did you mean relu\?"):
            pruned(self.FILES, ["rellu"])
        assert pruned(self.FILES, ["relu", "gone"], ignore_unknown=True).ignored == ("gone",)

    def test_options_that_would_lose_a_listed_kernel(self, pruned):
        with pytest.raises(OpvetError, match="leave nothing of the listed relu"):
            pruned(self.FILES, ["relu"], backends=["GPU"])


def test_the_command(tmp_path, opvet):
    before = snapshot(write(tmp_path, {"src/k.cc": register("a_grad") + register("a"), "keep.txt": "b"}))
    report = json.loads(opvet("prune", "src", "--format", "json").stdout)
    assert [(each["name"], each["path"], each["line"]) for each in report["removed"]] == [
        ("a_grad", "src/k.cc", 1)
    ]
    assert [(each["name"], each["reason"]) for each in report["kept"]] == [("a", "forward kernel")]
    assert "Remove from CPU:\n  a_grad\nKernels: 2 -> 1\n" in opvet("prune", "src").stdout
    assert opvet("prune", "src", "--keep", "keep.txt", "--write").returncode == 2
    assert opvet("prune", "src", "--diff", "--write").returncode == 2
    assert snapshot(tmp_path) == before
