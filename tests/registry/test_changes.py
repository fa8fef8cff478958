"""Which kernels a diff reaches, in a small git repository laid out like Paddle's."""

import shutil
import subprocess
from pathlib import Path

import pytest
from registry.trees import backward_op, declare, define, kernel, op, register, write

from opvet import OpvetError
from opvet.registry.changes import Changes, changed_kernels

K = "paddle/phi/kernels"
SHAPES = "paddle/phi/infermeta/unary.cc"
OPS = "paddle/phi/ops/yaml/ops.yaml"
RULES = "paddle/fluid/primitive/rule/vjp/details.h"


def source(*headers, code):
    return "".join(f'#include "{K}/{header}"\n' for header in headers) + code


def helpers(code):
    return f"namespace phi {{\nnamespace funcs {{\n{code}\n}}\n}}\n"


WINDOWS = """
template <typename Context, typename P> class Window { public: void operator()(const Context& c); };
template <typename Context, typename P> class WindowGrad { public: void operator()(const Context& c); };
struct Largest { void Step(float x) { best = 10; } float best; };
struct Mean { void Step(float x) { sum = 11; } float sum; };
"""
WINDOW_CODE = """
static int Start(int i) { return i * 20; }
template <typename P> class Window<DEVICE, P> {
  public: void operator()(const DEVICE& c) { P().Step(Start(21)); } };
template <typename P> class WindowGrad<DEVICE, P> { public: void operator()(const DEVICE& c) { Start(22); } };
template class Window<DEVICE, Largest>;
template class Window<DEVICE, Mean>;
"""
WAVES = """
#define SCALE 30
enum Mode { kFast = 31, kExact };
template <typename T> struct Wave { T bias = 32; };
template <typename T> struct SineFunctor : Wave<T> { T operator()(T x) { return x * 33; } };
template <typename T> struct CosineFunctor : Wave<T> { T operator()(T x) { return SCALE * x - -x; } };
template <typename T> struct StepFunctor { T operator()(T x) { return Pick("up hill", kExact); } };
#ifdef PADDLE_WITH_CUDA
template <typename T> struct FastSine { T operator()(T x) { return 34; } };
#endif
"""
WAVE_KERNELS = """
#define DEFINE_WAVE(name) template <typename T, typename C> \\
  void name##Kernel(const C& c) { Apply(c, funcs::name##Functor<T>(), 40); }
namespace phi {
DEFINE_WAVE(Sine)
DEFINE_WAVE(Cosine)
DEFINE_WAVE(Step)
}
#define REGISTER_WAVE(name, function) PD_REGISTER_KERNEL(name, CPU, ALL_LAYOUT, phi::function, float) {}
REGISTER_WAVE(sine, SineKernel)
REGISTER_WAVE(cosine, CosineKernel)
PD_REGISTER_KERNEL(step, CPU, ALL_LAYOUT, phi::StepKernel, int) {}
"""
ALGEBRA = (
    "template <typename Context> class Algebra { public:\n"
    + "".join(f"  void Spare{number}() const;\n" for number in range(8))
    + """  void Dot() const { Run(50); }
  void Solve() const;
  int threads = 51;
};
template <typename Context> void Algebra<Context>::Solve() const { Run(52); }
template <typename Context> Algebra<Context> GetAlgebra(const Context& c) { return {}; }
"""
)
TWO_HEADS = helpers("""
#ifdef PADDLE_WITH_HIP
void Infer(Handle hip,
#else
void Infer(Handle cuda,
#endif
           int size) { Run(64); }
""")
POOLS = define("pool", "funcs::Window<C, funcs::Largest>()(c);") + define(
    "average", "funcs::Window<C, funcs::Mean>()(c);"
)
FILES = {
    f"{K}/funcs/window.h": helpers(WINDOWS),
    f"{K}/funcs/window.cc": source(
        "funcs/window.h", code=helpers(WINDOW_CODE.replace("DEVICE", "CPUContext"))
    ),
    f"{K}/funcs/window.cu": source(
        "funcs/window.h", code=helpers(WINDOW_CODE.replace("DEVICE", "GPUContext"))
    ),
    f"{K}/impl/pool.h": source("funcs/window.h", code=POOLS),
    f"{K}/cpu/pool.cc": source("impl/pool.h", code=register("pool") + register("average")),
    f"{K}/gpu/pool.cu": source("impl/pool.h", code=register("pool", "GPU")),
    f"{K}/cpu/pool grad.cc": source(
        "funcs/window.h", code=kernel("pool_grad", "funcs::WindowGrad<C, T>()(c);")
    ),
    f"{K}/funcs/wave.h": "#include <cmath>\n" + helpers(WAVES),
    f"{K}/cpu/wave.cc": source("funcs/wave.h", code=WAVE_KERNELS),
    f"{K}/gpu/wave.cu": source("funcs/wave.h", code=kernel("sine", "funcs::FastSine<T>()(1);", "GPU")),
    f"{K}/funcs/algebra.h": helpers(ALGEBRA),
    f"{K}/cpu/dot.cc": source("funcs/algebra.h", code=kernel("dot", "funcs::GetAlgebra(c).Dot();")),
    f"{K}/cpu/solve.cc": source("funcs/algebra.h", code=kernel("solve", "funcs::GetAlgebra(c).Solve();")),
    f"{K}/fill.h": declare("fill"),
    f"{K}/cpu/fill.cc": kernel("fill", "Run(60);"),
    f"{K}/gpu/fill.cu": source("fill.h", code=kernel("fill", "Run(61);", "GPU")),
    f"{K}/onednn/fill.cc": source("fill.h", code=kernel("fill", "Run(62);", "OneDNN")),
    f"{K}/cpu/pad.cc": source("fill.h", code=kernel("pad", "FillKernel<T>(c); Start(0);")),
    f"{K}/xpu/host.cc": source("fill.h", code=kernel("host", "FillKernel<T, CPUContext>(Host());", "XPU")),
    f"{K}/sparse/fill.cc": source(
        "fill.h", code=f"namespace phi {{ {define('fill').replace('phi', 'sparse')} }}\n"
    )
    + "PD_REGISTER_KERNEL(fill_coo, CPU, ALL_LAYOUT, phi::sparse::FillKernel, float) {}\n",
    "paddle/phi/core/tensor.h": "namespace phi { int Rank(); }\n",
    "paddle/phi/core/tensor.cc": source(
        "fill.h", code="namespace phi { int Rank() { FillKernel<int>(70); } }\n"
    ),
    f"{K}/cpu/rank.cc": '#include "paddle/phi/core/tensor.h"\n' + kernel("rank", "Rank();"),
    SHAPES: "namespace phi {\nint Extent() { return 80; }\nvoid PoolInferMeta() { Extent(); }\n"
    "void DotInferMeta() { Run(81); }\n}\n",
    OPS: op("pool", infer_meta="{func: PoolInferMeta}")
    + op("inner", "dot", args="Tensor x, int axis = 0", infer_meta="{func: DotInferMeta}"),
    "paddle/phi/ops/yaml/backward.yaml": backward_op("pool_grad"),
    RULES: "template <typename T> void pool_grad() { Run(90); }\n",
    "paddle/phi/core/kernel_factory.h": "namespace phi { void Select(); }\n",
    "paddle/phi/core/kernel_factory.cc": '#include "op_list.h"\n'
    "namespace phi { void Select() { Listed(); } }\n",
    "paddle/phi/core/op_list.h": 'namespace phi { bool Listed() { return Has("pool"); } }\n',
    f"{K}/cpu/visit.cc": '#include "paddle/phi/core/kernel_factory.h"\n' + kernel("visit", "Select();"),
    f"{K}/gpu/lstm.cu": TWO_HEADS
    + kernel("lstm", "Infer(funcs::Handle(), 63);", "GPU")
    + kernel("gru", "", "GPU"),
    ".gitignore": "build/\n",
}
POOL_USERS = {"pool": "CPU", "average": "CPU"}
WAVE_USERS = {"sine": "CPU", "cosine": "CPU", "step": "CPU"}


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def commit():
    git("add", ".")
    git("commit", "-m", "Work")


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "my tree", FILES))
    git("init", "-b", "main")
    commit()


def from_root(name):
    return name if name.startswith("paddle/") else f"{K}/{name}"


def edit(name, old, new):
    path = Path(from_root(name))
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def reached(revision="HEAD", tree="."):
    return {
        name: " ".join(sorted(found)) for name, found in changed_kernels(Path(tree), revision).kernels.items()
    }


REACHING = {
    "a functor defined in another source": ("funcs/window.cc", "21", "0", POOL_USERS),
    "its twin for the GPU": ("funcs/window.cu", "21", "0", {"pool": "GPU"}),
    "a private helper": ("funcs/window.cc", "20", "0", POOL_USERS | {"pool_grad": "CPU"}),
    "a method that generic code calls": ("funcs/window.h", "10", "0", {"pool": "CPU GPU"}),
    "a deleted instantiation": (
        "funcs/window.cc",
        "template class Window<CPUContext, Mean>;",
        "",
        POOL_USERS,
    ),
    "one functor of many, by a pasted name": ("funcs/wave.h", "33", "0", {"sine": "CPU"}),
    "a base class": ("funcs/wave.h", "32", "0", {"sine": "CPU", "cosine": "CPU"}),
    "a macro's value": ("funcs/wave.h", "30", "0", {"cosine": "CPU"}),
    "an enumerator": ("funcs/wave.h", "31", "0", {"step": "CPU"}),
    "space inside a string": ("funcs/wave.h", "up hill", "up  hill", {"step": "CPU"}),
    "space that parts two operators": ("funcs/wave.h", "- -x", "--x", {"cosine": "CPU"}),
    "an #if": ("funcs/wave.h", "#ifdef PADDLE_WITH_CUDA", "#ifdef __NVCC__", {"sine": "GPU"}),
    "an include": ("funcs/wave.h", "<cmath>", "<math.h>", WAVE_USERS | {"sine": "CPU GPU"}),
    "a using directive": (
        "cpu/pad.cc",
        "namespace phi {",
        "using namespace x;\nnamespace phi {",
        {"pad": "CPU"},
    ),
    "a macro that makes kernels": ("cpu/wave.cc", "40", "0", WAVE_USERS),
    "a macro that registers": ("cpu/wave.cc", "float", "float, double", {"sine": "CPU", "cosine": "CPU"}),
    "a new dtype": ("cpu/wave.cc", "int)", "int, bool)", {"step": "CPU"}),
    "a registration's body": ("gpu/pool.cu", "{}", "{ kernel->InputAt(0); }", {"pool": "GPU"}),
    "a deleted registration": ("cpu/pool.cc", register("average"), "", {"average": "CPU"}),
    "a method of a large class": ("funcs/algebra.h", "50", "0", {"dot": "CPU"}),
    "one defined outside it": ("funcs/algebra.h", "52", "0", {"solve": "CPU"}),
    "its field": ("funcs/algebra.h", "51", "0", {"dot": "CPU", "solve": "CPU"}),
    "a called kernel": ("cpu/fill.cc", "Run(60);", "", {"fill": "CPU", "pad": "CPU", "host": "XPU"}),
    "one that only other devices call": ("gpu/fill.cu", "61", "0", {"fill": "GPU"}),
    "a kernel after a function with two heads": ("gpu/lstm.cu", "63", "0", {"lstm": "GPU"}),
    "a helper that its argument's namespace finds": ("gpu/lstm.cu", "64", "0", {"lstm": "GPU"}),
    "the core": ("paddle/phi/core/tensor.cc", "70", "0", {"rank": "CPU"}),
    "shape inference": (SHAPES, "81", "0", {"dot": "CPU"}),
    "its helper": (SHAPES, "80", "0", {"pool": "CPU GPU"}),
    "a composite rule": (RULES, "90", "0", {"pool_grad": "CPU"}),
    "an op's entry": (OPS, "axis = 0", "axis = 1", {"dot": "CPU"}),
}
SILENT = {
    "a device's list of ops": ("paddle/phi/core/op_list.h", "pool", "pad"),
    "an include of the core": ("paddle/phi/core/tensor.cc", "namespace", "#include <set>\nnamespace"),
    "a comment": ("funcs/wave.h", "x * 33;", "x * 33; // or 34 }\n"),
    "layout": ("funcs/wave.h", "x * 33", "x*\n\t33"),
    "code that no build has": ("funcs/wave.h", "#ifdef", "#if 0\nstruct StepFunctor {};\n#endif\n#ifdef"),
    "an unused function and its include": (
        "funcs/wave.h",
        "<cmath>",
        "<cmath>\n#include <set>\nvoid New() {}",
    ),
    "a new method of a large class": ("funcs/algebra.h", "  int threads", "  void New() {}\n  int threads"),
}


@pytest.mark.parametrize("case", REACHING)
def test_a_change_reaches_its_kernels_and_no_others(case):
    name, old, new, expected = REACHING[case]
    edit(name, old, new)
    assert reached() == expected
    assert changed_kernels(Path(), "HEAD").unexplained == ()


@pytest.mark.parametrize("case", SILENT)
def test_a_change_reaches_nothing(case):
    edit(*SILENT[case])
    assert changed_kernels(Path(), "HEAD") == Changes({}, (from_root(SILENT[case][0]),))


@pytest.mark.parametrize(
    ("old", "new"),
    [("{ Apply", "{ \\\n Apply"), (", int)", ",\n   int /* more? */)")],
    ids=["macro", "registration"],
)
def test_a_change_of_layout_in_a_source_counts_only_where_there_is_no_other(old, new):
    edit("cpu/wave.cc", old, new)
    assert reached() == {"sine": "CPU", "cosine": "CPU", "step": "CPU"}
    with Path(K, "cpu/wave.cc").open("a") as file:
        file.write(kernel("fresh"))
    assert reached() == {"fresh": "CPU"}


def test_no_change_and_changes_to_other_files():
    assert changed_kernels(Path(), "HEAD") == Changes({}, ())
    edit(OPS, "- op : pool", "# Pools.\n- op  :  pool")
    write(Path(), {"README.md": "Paddle", "ci.yaml": "{", f"{K}/build/made.cc": kernel("made")})
    assert changed_kernels(Path(), "HEAD") == Changes({}, ())


def test_untracked_staged_and_committed_changes_all_count():
    edit("funcs/wave.h", "33", "0")
    commit()
    edit("funcs/algebra.h", "50", "0")
    git("add", ".")
    write(Path(K), {"cpu/新 的.cc": kernel("fresh")})
    assert reached("HEAD~") == {"sine": "CPU", "dot": "CPU", "fresh": "CPU"}
    assert reached() == {"dot": "CPU", "fresh": "CPU"}


def test_a_branch_does_not_answer_for_what_main_has_gained():
    git("branch", "topic")
    edit("funcs/wave.h", "33", "0")
    commit()
    git("switch", "topic")
    edit("funcs/algebra.h", "50", "0")
    assert reached("main") == {"dot": "CPU"}


def test_deleted_and_renamed_files():
    Path(K, "funcs/window.cu").unlink()
    Path(K, "cpu/dot.cc").unlink()
    Path(OPS).unlink()
    git("mv", f"{K}/cpu/solve.cc", f"{K}/cpu/solver.cc")
    assert reached() == {"pool": "GPU", "dot": "CPU", "solve": "CPU"}


def test_line_ends_and_encodings_hide_no_change_and_are_none():
    path, text = Path(K, "funcs/wave.h"), "// 正弦\n" + FILES[f"{K}/funcs/wave.h"]
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode("gbk"))
    assert reached() == {}
    path.write_bytes(path.read_bytes().replace(b"33", b"0"))
    assert reached() == {"sine": "CPU"}


def test_files_that_are_not_traced_or_cannot_be_read_are_unexplained():
    others = {
        f"{K}/cpu/dot.cc": FILES[f"{K}/cpu/dot.cc"].encode("utf-16"),
        f"{K}/cpu/odd.cc": kernel("odd") + register("odder", dtypes="Unheard"),
        "paddle/fluid/pybind/tensor.cc": "void Bind() {}",
        "test/cpp/fill_test.cc": kernel("toy"),
    }
    write(Path(), others)
    assert changed_kernels(Path(), "HEAD").unexplained == tuple(sorted(others))
    assert reached() == {"dot": "CPU", "odd": "CPU"}


def test_a_tree_inside_a_larger_repository():
    Path("vendor").mkdir()
    git("mv", "paddle", "vendor")
    commit()
    write(
        Path(), {"outside.cc": "int x;", f"vendor/{K}/cpu/fill.cc": kernel("fill"), "vendor/new.cc": "int y;"}
    )
    assert reached(tree="vendor") == {"fill": "CPU", "pad": "CPU", "host": "XPU"}
    assert changed_kernels(Path("vendor"), "HEAD").unexplained == ("new.cc",)


@pytest.mark.parametrize("revision", ["nowhere", "--all", "--output=written", "", "HEAD^{tree}", "^HEAD"])
def test_a_bad_revision_is_an_error(revision):
    with pytest.raises(OpvetError, match=r"--changed: .* is not a commit"):
        reached(revision)


def test_a_tree_that_git_cannot_speak_for_is_an_error(monkeypatch):
    with pytest.raises(OpvetError, match="is not the root of a Paddle tree"):
        reached(tree=K)
    with pytest.raises(OpvetError, match="git ignores"):
        reached(tree=write(Path("build"), FILES))
    shutil.rmtree(".git")
    with pytest.raises(OpvetError, match="not a git repository"):
        reached()
    monkeypatch.setenv("PATH", "")
    with pytest.raises(OpvetError, match="--changed needs git"):
        reached()
