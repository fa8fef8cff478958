"""From a failure to its place in a tree."""

import codecs
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest
from failures import failure, program
from hypothesis import given
from hypothesis import strategies as st
from registry.trees import backward_op, op, write

from opvet.errors import OpvetError
from opvet.probe.engine.migration import failure_of_format_1
from opvet.probe.model.call import Call, TensorSpec
from opvet.probe.model.case import Trial
from opvet.probe.model.failure import Place
from opvet.probe.model.program import RESIZED, Amp, Program, Static
from opvet.probe.triage.locations import locations_of, source_tree
from opvet.probe.worker.checks.large_tensor import LargeTensor
from opvet.probe.worker.checks.unused_output import UnusedOutput
from opvet.registry.python_functions import python_spot

KERNELS = "paddle/phi/kernels"
TREE = {
    f"{KERNELS}/cpu/blend_kernel.cc": """
        #include "paddle/phi/kernels/impl/blend_impl.h"
        PD_REGISTER_KERNEL(blend, CPU, ALL_LAYOUT, phi::BlendKernel, float) {}
        PD_REGISTER_KERNEL(blend_grad, CPU, ALL_LAYOUT, phi::BlendGradKernel, float) {}
    """,
    f"{KERNELS}/impl/blend_impl.h": """
        namespace phi {
        // void BlendKernel(int in_a_comment) {}
        template <typename T, typename Context>
        void BlendKernel(const Context& ctx, const DenseTensor& x, DenseTensor* out) {
          for (int i = 0; i < 3; ++i) out->data<T>()[i] = 0;
        }
        template <typename T>
        void Scan(const T* values) { for (;;) {} }
        template <typename T, typename Context>
        void BlendGradKernel(const Context& ctx, const DenseTensor& x, DenseTensor* dx) {
          for (int i = 0; i < 3; ++i) Scan<T>(x.data<T>());
          Copy(ctx, x, dx);
        }
        }
    """,
    f"{KERNELS}/gpu/blend_kernel.cu": """
        template <typename T, typename Context> void BlendKernel(const Context& ctx) { for (;;) {} }
        PD_REGISTER_KERNEL(blend, GPU, ALL_LAYOUT, BlendKernel, float) {}
    """,
    f"{KERNELS}/onednn/blend_kernel.cc": """
        template <typename T, typename Context> void BlendKernel(const Context& ctx) { for (;;) {} }
        PD_REGISTER_KERNEL(blend, OneDNN, ONEDNN, BlendKernel, float, phi::dtype::bfloat16) {}
    """,
    f"{KERNELS}/cpu/wave_kernel.cc": """
        #include "paddle/phi/kernels/funcs/waves.h"
        #define DEFINE_KERNEL(name, functor_class) \\
          template <typename T, typename Context> void name##Kernel(const Context& ctx) { \\
            funcs::functor_class<T> functor; Apply<T>(ctx, functor); }
        DEFINE_KERNEL(Ripple, RippleFunctor)
        DEFINE_KERNEL(Wave, WaveFunctor)
        PD_REGISTER_KERNEL(wave, CPU, ALL_LAYOUT, WaveKernel, float) {}
    """,
    f"{KERNELS}/funcs/elementwise_base.h": "void CommonForwardBroadcastCPU(const CPUContext& ctx) {}",
    f"{KERNELS}/funcs/waves.h": """
        template <typename T> struct WaveFunctor { T operator()(T x) { return x; } };
        template <typename T> struct WaveFunctor<ComplexType<T>> { T operator()(T x) { return -x; } };
    """,
    f"{KERNELS}/fold_kernel.cc": """
        template <typename T, typename Context> void FoldRawKernel(const Context& ctx, bool all);
        template <typename T, typename Context> void FoldKernel(const Context& ctx) {
          FoldRawKernel<T>(ctx, true);
        }
        PD_REGISTER_KERNEL(fold, CPU, ALL_LAYOUT, FoldKernel, float) {}
        PD_REGISTER_KERNEL(fold, GPU, ALL_LAYOUT, FoldKernel, float) {}
    """,
    **{
        f"{KERNELS}/{name}": "template <typename T> void FoldRawKernel(bool all) { for (;;) {} }"
        for name in ("cpu/fold_kernel.cc", "gpu/fold_kernel.cu", "sparse/cpu/fold_kernel.cc")
    },
    f"{KERNELS}/cpu/sieve_kernel.cc": """
        template <typename T> static void sieve_rows(T* out) { for (;;) {} }
        template <typename T, typename Context> void SieveKernel(const Context& ctx, DenseTensor* out) {
          sieve_rows<T>(ctx.template Alloc<T>(out));
        }
        PD_REGISTER_KERNEL(sieve, CPU, ALL_LAYOUT, SieveKernel, float) {}
    """,
    f"{KERNELS}/cpu/pack_kernel.cc": """
        template <typename T> void PackHelper(DenseTensor* out) { for (;;) {} }
        template <typename T, typename Context> void PackKernel(DenseTensor* out) { PackHelper<T>(out); }
        PD_REGISTER_KERNEL(pack, CPU, ALL_LAYOUT, PackKernel, float) {}
    """,
    f"{KERNELS}/stride/peel_kernel.cc": """
        template <typename Context> void PeelKernel(const Context& ctx) { for (;;) {} }
        PD_REGISTER_KERNEL_FOR_ALL_DTYPE(peel, CPU, STRIDED, PeelKernel) {}
    """,
    f"{KERNELS}/stride/fold_kernel.cc": """
        template <typename Context> void FoldStridedKernel(const Context& ctx) { for (;;) {} }
        PD_REGISTER_KERNEL_FOR_ALL_DTYPE(fold, CPU, STRIDED, FoldStridedKernel) {}
    """,
    "paddle/phi/infermeta/unary.cc": """
        void OtherInferMeta(const MetaTensor& x) { PADDLE_THROW("The other op takes no such input at all."); }
        void BlendInferMeta(const MetaTensor& x, MetaTensor* out) {
          PADDLE_ENFORCE_GT(x.dims().size(), 2, errors::InvalidArgument(
              "The input of blend needs three axes, "
              "but it has %d of them.", x.dims().size()));
        }
    """,
    "paddle/phi/ops/yaml/ops.yaml": op(
        "blend", args="Tensor x, Tensor y", infer_meta="{func : BlendInferMeta}"
    )
    + op("wave", backward="wave_grad"),
    "paddle/phi/ops/yaml/backward.yaml": backward_op("blend_grad") + backward_op("wave_grad", "scale"),
    "paddle/fluid/primitive/rule/vjp/details.h": "template <typename T>\nvoid blend_grad(const Tensor& x) {}",
    "paddle/fluid/primitive/composite/composite.h": "template <typename T>\nTensor blend_decomp(Tensor x) {}",
    "paddle/fluid/pybind/eager_method.cc": """
        template <typename T> static PyObject* tensor_peek(T* unused) { return nullptr; }
        static PyObject* tensor_peek(TensorObject* self) { return nullptr; }
        static PyObject* tensor__getitem_dygraph(TensorObject* self) { return nullptr; }
        PyMethodDef methods[] = {
            {"_peek", (PyCFunction)(void (*)())tensor_peek, METH_VARARGS, nullptr},
            {"_getitem_dygraph",
             (PyCFunction)(void (*)())tensor__getitem_dygraph, METH_VARARGS, nullptr}};
    """,
    "paddle/fluid/eager/auto_code_generator/generator/codegen_utils.py": """
        ops_to_fill_zero_for_empty_grads = {
            "split_grad",
        }
    """,
    "python/paddle/tensor/mix.py": '''
        @overload
        def mix(x): ...

        @decorated
        def mix(x):
            """Mixes."""
            raise ValueError("no")
    ''',
}
BLEND, WAVE, FOLD = map(program, ("paddle.blend", "paddle.wave", "paddle.fold"))
UNSTRIDED = program("paddle.fold", flags=(("FLAGS_use_stride_kernel", False),))
DIES = {"kind": "signal", "stage": "backward", "fault": "dies in backward", "happened": "SIGSEGV"}
REFUSAL = "ValueError: (InvalidArgument) {} (at paddle/phi/infermeta/unary.cc:2)"


@pytest.fixture(scope="module", params=["plain", "windows", "gbk"])
def tree(request, tmp_path_factory):
    def content(name, text):
        comment = "// 内核\n" if name.endswith((".cc", ".cu", ".h")) else "# 内核\n"
        text = textwrap.dedent(text)
        if request.param == "gbk":
            return comment.encode("gbk") + text.encode()
        if request.param == "windows":
            return codecs.BOM_UTF8 + text.lstrip().replace("\n", "\r\n").encode()
        return text.encode()

    root = tmp_path_factory.mktemp("a tree with spaces")
    return write(root, {name: content(name, text) for name, text in TREE.items()})


def located(tree, failed, device="cpu"):
    """Each location as its label and file, once its text has been held against that file."""
    (locations,) = locations_of([failed], tree, device)
    for each in locations:
        lines = Path(each.path).read_bytes().decode("utf-8-sig", "replace").split("\n")
        assert each.source == lines[each.line - 1].rstrip()
    return [(each.label, "/".join(Path(each.path).parts[-2:])) for each in locations]


def labels(tree, failed):
    return [label for label, _ in located(tree, failed)]


def first_line(tree, failed):
    return locations_of([failed], tree, "cpu")[0][0].source.strip()


def test_a_kernel_is_followed_into_its_header_and_then_comes_its_registration(tree):
    assert located(tree, failure(BLEND, "blend")) == [
        ("BlendKernel", "impl/blend_impl.h"),
        ("registration of blend", "cpu/blend_kernel.cc"),
    ]
    assert first_line(tree, failure(BLEND, "blend")).startswith("void BlendKernel(const Context& ctx")


def test_the_device_and_the_dtype_choose_the_kernel(tree):
    assert located(tree, failure(BLEND, "blend"), "gpu:1")[0] == ("BlendKernel", "gpu/blend_kernel.cu")
    assert located(tree, failure(BLEND, "blend"), "xpu") == []
    cast = program("paddle.blend", static=Static(), amp=Amp("O2", "bfloat16"))
    assert located(tree, failure(cast, "blend"))[0] == ("BlendKernel", "onednn/blend_kernel.cc")


def test_a_kernel_that_only_forwards_gives_way_to_its_devices_helper(tree):
    assert located(tree, failure(UNSTRIDED, "fold"))[0] == ("FoldRawKernel", "cpu/fold_kernel.cc")
    assert located(tree, failure(FOLD, "fold"), "gpu")[0] == ("FoldRawKernel", "gpu/fold_kernel.cu")


def test_eager_mode_takes_the_stride_kernel(tree):
    assert located(tree, failure(FOLD, "fold"))[0] == ("FoldStridedKernel", "stride/fold_kernel.cc")


def test_a_stride_kernel_is_no_place_for_a_call_that_did_not_run_it(tree):
    assert labels(tree, failure(program("paddle.peel"), "peel"))[0] == "PeelKernel"
    assert labels(tree, failure(program("paddle.peel", flags=UNSTRIDED.flags), "peel")) == []


def test_a_wrong_value_of_a_macros_kernel_is_its_functors(tree):
    assert "struct WaveFunctor {" in first_line(tree, failure(WAVE, "wave"))
    on_complex = program("paddle.wave", TensorSpec((2,), "complex64"))
    assert "WaveFunctor<ComplexType<T>>" in first_line(tree, failure(on_complex, "wave"))
    on_empty = program("paddle.wave", TensorSpec((0,), "float32"))
    assert first_line(tree, failure(on_empty, "wave")) == "DEFINE_KERNEL(Wave, WaveFunctor)"


def test_a_crash_is_in_the_innermost_frame_that_is_the_operators_own(tree):
    in_helper = failure(BLEND, "blend_grad", stack=("phi::BlendGradKernel", "phi::Scan"), **DIES)
    in_shared = failure(BLEND, "blend_grad", stack=("phi::BlendGradKernel", "phi::Copy"), **DIES)
    assert located(tree, in_helper)[0][0] == "Scan"
    assert located(tree, in_shared)[0][0] == "BlendGradKernel"


def test_an_unused_output_that_kills_needs_zeros(tree):
    unused = failure(BLEND, "blend_grad", check=UnusedOutput(0), frame="phi::BlendGradKernel", **DIES)
    assert labels(tree, unused)[:2] == ["ops_to_fill_zero_for_empty_grads", "BlendGradKernel"]
    wrong = failure(BLEND, "blend_grad", check=UnusedOutput(0), stage="gradients")
    assert labels(tree, wrong)[0] == "BlendGradKernel"


def test_a_kernel_with_no_loop_gives_way_to_its_helper_that_has_one(tree):
    sieve, dies = program("paddle.sieve"), {**DIES, "stage": "forward"}
    assert labels(tree, failure(sieve, "sieve"))[0] == "sieve_rows"
    assert labels(tree, failure(sieve, "sieve", **dies))[0] == "sieve_rows"
    assert labels(tree, failure(sieve, "sieve", needs_poison=True))[0] == "SieveKernel"


def test_an_empty_input_is_for_the_kernel_and_not_its_helper(tree):
    empty, dies = program("paddle.pack", TensorSpec((0,), "float32")), {**DIES, "stage": "forward"}
    assert labels(tree, failure(program("paddle.pack"), "pack"))[0] == "PackHelper"
    assert labels(tree, failure(empty, "pack"))[0] == "PackKernel"
    assert labels(tree, failure(empty, "pack", stack=("phi::PackHelper",), **dies))[0] == "PackKernel"


def test_under_amp_a_wrong_dtype_is_the_registrations_and_several_kernels_have_no_place(tree):
    cast = program("paddle.blend", static=Static(), amp=Amp("O2", "float16"))
    said = "ValueError: The type of data we are trying to retrieve (float32) does not match"
    raises = {"kind": "raises", "stage": "run", "happened": said}
    assert labels(tree, failure(cast, "blend", **raises)) == ["registration of blend", "BlendKernel"]
    assert labels(tree, failure(cast, "blend", "wave", **raises)) == []
    registered = program("paddle.blend", static=Static(), amp=Amp("O2", "bfloat16"))
    assert labels(tree, failure(registered, "blend", **raises))[0] == "BlendKernel"


@pytest.mark.parametrize(
    ("decomposed", "kernel", "rules"),
    [
        ("backward", "blend_grad", ["blend_grad"]),
        ("all", "blend_grad", ["blend_decomp"]),
        ("all", "wave", []),  # the tree has a kernel, but no rule
    ],
)
def test_a_decomposed_program_points_to_its_rule(tree, decomposed, kernel, rules):
    failed = failure(program("paddle.blend", static=Static(decomposed=decomposed)), kernel)
    assert labels(tree, failed) == rules


def test_a_wrong_shape_is_the_inferences_only_where_it_was_declared(tree):
    declared = failure(program("paddle.blend", static=Static(runs=False)), "blend", happened="shape [2]")
    assert located(tree, declared)[0][0] == "BlendInferMeta"
    eager = {"happened": "shape [2]"}
    assert located(tree, failure(BLEND, "blend", misinferred=True, **eager))[0][0] == "BlendInferMeta"
    assert located(tree, failure(BLEND, "blend", **eager))[0][0] == "BlendKernel"


def test_sizes_that_do_not_match_are_for_the_inference_to_refuse(tree):
    dies = {**DIES, "stage": "forward", "when": RESIZED}
    assert labels(tree, failure(BLEND, "blend", **dies))[:2] == ["BlendInferMeta", "BlendKernel"]
    assert located(tree, failure(WAVE, "wave", **dies))[0][0] == "WaveKernel"


def test_an_empty_input_that_does_not_fit_the_others_is_for_forward_to_refuse(tree):
    def emptied(*shapes):
        call = Call("paddle.blend", tuple(TensorSpec(shape, "float32") for shape in shapes))
        return failure(Program(replace(call, dimensions=(((0, 0), (1, 0)),))), "blend_grad", **DIES)

    assert labels(tree, emptied((2,), (0,)))[0] == "BlendInferMeta"
    assert labels(tree, emptied((0,), (0,)))[0] == "BlendGradKernel"


def test_an_error_is_found_by_its_words_and_not_by_its_line(tree):
    def raised(message):
        return failure(BLEND, "blend", kind="raises", stage="forward", happened=REFUSAL.format(message))

    known = raised("The input of blend needs three axes, but it has 2 of them.")
    assert located(tree, known)[0][0] == "BlendInferMeta"
    assert first_line(tree, known) == '"The input of blend needs three axes, "'
    for message in ("A newer release has added this check.", "The other op takes no such input at all."):
        assert located(tree, raised(message))[0][0] == "BlendKernel"


def test_a_missing_dtype_is_the_registrations(tree):
    said = (
        "RuntimeError: The kernel with key (CPU, Any(L), float16) of kernel `blend_grad` is not registered."
    )
    failed = failure(BLEND, "blend_grad", kind="raises", stage="backward", happened=said)
    assert labels(tree, failed) == ["registration of blend_grad", "BlendGradKernel"]


def test_a_gradient_that_no_grad_kernel_made_is_the_yamls(tree):
    failed = failure(WAVE, "scale", stage="gradients", launched=("wave",))
    assert located(tree, failed) == [("definition of wave_grad", "yaml/backward.yaml")]
    refused = failure(WAVE, "blend", kind="raises", stage="backward", launched=("wave",))
    assert labels(tree, refused)[:2] == ["definition of wave_grad", "BlendKernel"]
    on_empty = replace(refused, trial=Trial(program("paddle.wave", TensorSpec((0,), "float32"))))
    assert labels(tree, on_empty)[0] == "BlendKernel"


def test_a_huge_broadcast_is_the_shared_loops(tree):
    assert labels(tree, failure(BLEND, "blend", check=LargeTensor("broadcast"))) == [
        "CommonForwardBroadcastCPU"
    ]
    assert labels(tree, failure(BLEND, "blend", check=LargeTensor("batch")))[0] == "BlendKernel"
    assert located(tree, failure(BLEND, "blend", check=LargeTensor("broadcast")), "gpu") == []
    product = Program(replace(BLEND.call, dimensions=(((0, 1), (1, 0)),)))
    assert labels(tree, failure(product, "blend", check=LargeTensor("broadcast")))[0] == "BlendKernel"


def test_a_method_with_no_kernel_and_indexing_on_a_view_are_the_bindings(tree):
    peek = program("paddle.Tensor.peek")
    assert located(tree, failure(peek, method="_peek")) == [("tensor_peek", "pybind/eager_method.cc")]
    assert first_line(tree, failure(peek, method="_peek")).startswith("static")  # and not the template
    assert located(tree, failure(peek, method="_newer")) == []
    indexing = program("paddle.Tensor.__getitem__")
    assert located(tree, failure(indexing, "blend", when="on a view"))[0][0] == "tensor__getitem_dygraph"
    on_empty = program("paddle.Tensor.__getitem__", TensorSpec((0,), "float32"))
    assert labels(tree, failure(on_empty, "blend"))[0] == "tensor__getitem_dygraph"
    assert located(tree, failure(indexing, "blend_grad", **DIES))[0][0] == "BlendGradKernel"


def test_no_location_is_better_than_a_wrong_one(tree):
    dies = {**DIES, "stage": "run"}
    assert located(tree, failure(program("paddle.newer"), "newer", "blend", **dies)) == []
    assert located(tree, failure(program("paddle.both"), "blend", "wave", **dies)) == []
    assert located(tree, failure(program("ops.py:blend"), "blend")) == []


def test_a_python_place_moves_to_the_tree_by_its_function(tree):
    def placed(function, source):
        place = Place("/opt/paddle/site-packages/paddle/tensor/mix.py", 900, function, "traceback", source)
        return failure(program("paddle.mix"), places=(place,))

    assert located(tree, placed("mix", '  raise ValueError("no")')) == [("mix", "tensor/mix.py")]
    assert first_line(tree, placed("mix", '  raise ValueError("no")')) == 'raise ValueError("no")'
    assert first_line(tree, placed("mix", "raise Newer()")) == "def mix(x):"
    for given_tree in (tree, None):
        ((kept,),) = locations_of([placed("newer", "def newer():")], given_tree, "cpu")
        assert (kept.line, "site-packages" in kept.path) == (900, True)


def test_a_sanitizers_line_stays_first(tree):
    line = Place("/tmp/patched.cc", 7, "Patched", "sanitizer", "out[n] = 0;")
    (locations,) = locations_of([failure(BLEND, "blend", places=(line,))], tree, "cpu")
    assert [each.label for each in locations][:2] == ["Patched", "BlendKernel"]


def test_a_run_of_format_1_names_forward_kernels_for_a_gradient(tmp_path):
    stored = Path(__file__).parents[1] / "released/fixtures/failures-v1.jsonl"
    failures = list(map(failure_of_format_1, stored.read_text().splitlines()))
    source = "".join(
        f"void {function}() {{}}\nPD_REGISTER_KERNEL({name}, CPU, ALL_LAYOUT, {function}, float) {{}}\n"
        for name, function in [("elementwise_pow", "Forward"), ("elementwise_pow_grad", "Backward")]
    )
    found = locations_of(failures, write(tmp_path, {f"{KERNELS}/pow.cc": source}), "cpu")
    firsts = {each.api: places[0].label for each, places in zip(failures, found, strict=True) if places}
    assert firsts == {"paddle.pow": "Backward"}


def test_the_source_must_be_a_paddle_tree(tree, tmp_path):
    assert source_tree(tree / KERNELS) == tree.resolve()
    with pytest.raises(OpvetError, match="not a Paddle tree"):
        source_tree(tmp_path)


@given(
    st.sampled_from(sorted(TREE)), st.integers(0, 400), st.integers(0, 60), st.text('{}()<>";#\n', max_size=4)
)
def test_a_damaged_tree_gives_only_lines_that_it_has(tmp_path_factory, name, start, length, noise):
    text = textwrap.dedent(TREE[name])
    damaged = (text[:start] + noise + text[start + length :]).encode()
    root = write(tmp_path_factory.mktemp("damaged"), TREE | {name: damaged})
    raised = {"kind": "raises", "happened": REFUSAL.format("The input of blend needs three axes")}
    for failed in (failure(WAVE, "wave"), failure(UNSTRIDED, "fold"), failure(BLEND, "blend", **raised)):
        located(root, failed)
    spot = python_spot(root, "/site-packages/paddle/tensor/mix.py", "mix", "")
    assert spot is None or spot.source in spot.path.read_text()
