import pytest
from registry.trees import backward_op, kernel, op, register, write

from opvet.audit import audit, fix

KERNELS = "paddle/phi/kernels"
OPS, BACKWARD = "paddle/phi/ops/yaml/ops.yaml", "paddle/phi/ops/yaml/backward.yaml"
HALF, BRAIN, COMPLEX = "phi::dtype::float16", "phi::dtype::bfloat16", "phi::dtype::complex<float>"


def findings(path, rule):
    return audit([path], rules=[rule], cache=False).findings


def messages(path, rule):
    return sorted(finding.message for finding in findings(path, rule))


class TestMissingGradDtype:
    @pytest.fixture
    def tree(self, tmp_path):
        files = {
            OPS: op("tile", backward="tile_grad"),
            BACKWARD: backward_op("tile_grad", "untile"),
            f"{KERNELS}/cpu/tile.cc": register("tile", dtypes=f"int, float, {HALF}, {COMPLEX}"),
            f"{KERNELS}/cpu/untile.cc": b"PD_REGISTER_KERNEL(untile,CPU,ALL_LAYOUT,F,\r\n    float) {}\r\n",
            f"{KERNELS}/gpu/tile.cu": register("tile", "GPU", "int, float") + register("untile", "GPU"),
        }
        return write(tmp_path, files)

    @pytest.mark.parametrize("part", [".", KERNELS, f"{KERNELS}/cpu/tile.cc", f"{KERNELS}/cpu/untile.cc"])
    def test_names_both_kernels_and_places(self, tree, part):
        (found,) = findings(tree / part, "missing-grad-dtype")
        assert found.message == "untile lacks float16 and complex64 on CPU, which tile has"
        assert [(kernel.name, kernel.backend) for kernel in found.kernels] == [
            ("untile", "CPU"),
            ("tile", "CPU"),
        ]
        assert [place.path.rpartition("/")[2] for place in found.locations] == ["untile.cc", "tile.cc"]

    def test_other_folders_are_silent(self, tree):
        assert not findings(tree / KERNELS / "gpu", "missing-grad-dtype")

    def test_the_fix(self, tree):
        fix([tree], rules=["missing-grad-dtype"]).write()
        added = f"float,\r\n    {HALF},\r\n    {COMPLEX}) {{}}\r\n"
        assert (tree / KERNELS / "cpu/untile.cc").read_bytes().endswith(added.encode())
        assert not findings(tree, "missing-grad-dtype")

    def test_the_fix_leaves_a_wrappers_other_users_alone(self, tmp_path):
        wrapper = "#define GRAD(name) PD_REGISTER_KERNEL(name, CPU, ALL_LAYOUT, F, float) {}\n"
        forward = register("a", dtypes="float, double") + register("b")
        write(tmp_path, {"k.cc": wrapper + "GRAD(a_grad)\nGRAD(b_grad)\n" + forward})
        fix([tmp_path], rules=["missing-grad-dtype"]).write()
        written = "PD_REGISTER_KERNEL(a_grad, CPU, ALL_LAYOUT, F, float, double) {}\nGRAD(b_grad)\n"
        assert (tmp_path / "k.cc").read_text() == wrapper + written + forward

    @pytest.mark.parametrize(
        ("source", "expected"),
        [
            (register("f", "KPS", f"float, {HALF}") + register("f_grad", "GPU"), "float16 on GPU,"),
            (register("f", "npu", f"float, {HALF}") + register("f_grad", "npu"), "float16 on npu,"),
            (
                register("f", "GPU", f"float, {BRAIN}")
                + f"#ifdef PADDLE_WITH_HIP\n{register('f_grad', 'GPU')}#else\n"
                + f"{register('f_grad', 'GPU', f'float, {BRAIN}')}#endif",
                "bfloat16 on GPU in ROCm builds,",
            ),
            # Silent: only old toolkits lack it; a fall-back has it; no grad kernel; another dtype.
            (
                register("f", "GPU", f"float, {BRAIN}")
                + f"#if MY_VERSION >= 11000\n{register('f_grad', 'GPU', f'float, {BRAIN}')}#else\n"
                + f"{register('f_grad', 'GPU')}#endif",
                None,
            ),
            (
                register("f", "GPUDNN", "float, double")
                + register("f_grad", "GPUDNN")
                + register("f_grad", "GPU", "float, double"),
                None,
            ),
            (register("f", "XPU", f"float, {HALF}") + register("f_grad"), None),
            (register("fft_r2c", dtypes="float, double") + register("fft_r2c_grad", dtypes=COMPLEX), None),
            (
                register(
                    "f", dtypes=f"float, {COMPLEX}", body="kernel->OutputAt(0).SetDataType(ToComplex(t));"
                )
                + register("f_grad", dtypes=COMPLEX),
                None,
            ),
        ],
    )
    def test_backends_and_branches(self, tmp_path, source, expected):
        found = messages(write(tmp_path, {"k.cu": source}), "missing-grad-dtype")
        assert found == ([f"f_grad lacks {expected} which f has"] if expected else [])

    def test_a_real_output_does_not_excuse_a_gradient_that_the_input_selects(self, tmp_path):
        body = "kernel->OutputAt(0).SetDataType(phi::dtype::ToReal(kernel_key.dtype()));"
        files = {
            OPS: op("abs", backward="abs_grad"),
            BACKWARD: backward_op("abs_grad", data_type="x"),
            f"{KERNELS}/k.cc": register("abs", dtypes=f"float, {COMPLEX}", body=body) + register("abs_grad"),
        }
        assert len(findings(write(tmp_path, files), "missing-grad-dtype")) == 1

    def test_a_loose_file_is_not_confused_with_its_other_version(self, tmp_path):
        forward = register("f", dtypes="float, double")
        after = register("f_grad", dtypes="float, double")
        write(tmp_path, {"forward.cc": forward, "before.cc": register("f_grad"), "after.cc": after})
        assert len(findings(tmp_path / "before.cc", "missing-grad-dtype")) == 1
        assert not findings(tmp_path / "after.cc", "missing-grad-dtype")


class TestMissingAmpDtype:
    def test_in_place_ops_by_yaml(self, tmp_path):
        in_place = {"inplace": "(x -> out)", "backward": "any_grad"}
        ops = [
            op("erf", **in_place),
            op("relu", **in_place),
            op("sort"),
            op("norm", args="Tensor x, Tensor mean", inplace="(mean -> mean_out)"),
            op("sgd_", "sgd", args="Tensor param, Tensor learning_rate", inplace="(param -> out)"),
            op("nop", inplace="(x -> out)"),
            op("put_", "put", args="Tensor input, Tensor value", inplace="(input -> out)"),
        ]
        source = "".join(register(name, "GPU") for name in ("erf", "sort", "norm", "sgd", "put"))
        source += kernel("nop", backend="GPU")
        source += (
            register("erf") + register("erf", "XPU") + register("relu", "GPU", f"float, {HALF}, {BRAIN}")
        )
        found = messages(write(tmp_path, {OPS: "".join(ops), f"{KERNELS}/k.cu": source}), "missing-amp-dtype")
        assert [message.partition(";")[0] for message in found] == [
            "erf lacks float16 and bfloat16 on GPU",
            "erf lacks float16 on XPU",
            "put lacks float16 and bfloat16 on GPU",
        ]

    @pytest.mark.parametrize(("yaml", "given"), [("ops.yaml", "src/k.cu"), ("../spec/my_ops.yaml", ".")])
    def test_ops_yaml_outside_a_paddle_tree(self, tmp_path, yaml, given):
        (tmp_path / "src").mkdir()
        files = {
            f"src/{yaml}": op("erf", inplace="(x -> out)"),
            "src/devops.yaml": "{ not: [ops",
            "src/k.cu": register("erf", "GPU", f"float, {HALF}"),
        }
        (found,) = messages(write(tmp_path, files) / given, "missing-amp-dtype")
        assert found.startswith("erf lacks bfloat16 on GPU")

    def test_in_place_ops_by_the_older_inferer(self, tmp_path):
        files = {
            "paddle/fluid/operators/set_value_op.cc": """
                DECLARE_INPLACE_OP_INFERER(SetValueInferer, {"Input", "Out"});
                REGISTER_OPERATOR(set_value, ops::Maker<A, B>, ops::SetValueInferer);
                REGISTER_OPERATOR(other, ops::Other);
            """,
            "paddle/phi/ops/compat/set_value_sig.cc": """
                KernelSignature Mapping(const Context& ctx) {
                  if (ctx.Has("Value")) return KernelSignature("set_tensor", {});
                  return KernelSignature("set_value", {});
                }
                PD_REGISTER_ARG_MAPPING_FN(set_value, phi::Mapping);
            """,
            f"{KERNELS}/k.cu": register("set_value", "GPU", f"float, {HALF}")
            + register("set_tensor", "GPU", f"float, {BRAIN}")
            + register("other", "GPU"),
        }
        found = messages(write(tmp_path, files) / KERNELS / "k.cu", "missing-amp-dtype")
        assert [message.partition(";")[0] for message in found] == [
            "set_tensor lacks float16 on GPU",
            "set_value lacks bfloat16 on GPU",
        ]

    def test_the_white_list_uses_older_names(self, tmp_path):
        files = {
            "python/paddle/amp/amp_lists.py": """
                WHITE_LIST = {'matmul_v2', 'conv2d'}
                FP16_WHITE_LIST = WHITE_LIST | {'attention'}
                BF16_WHITE_LIST = WHITE_LIST
            """,
            "paddle/phi/ops/yaml/op_compat.yaml": "- op : matmul (matmul_v2)\n",
            f"{KERNELS}/k.cu": "".join(
                register(n, "GPU", f"float, {HALF}") for n in ("matmul", "attention", "conv2d")
            )
            + register("conv2d", "GPUDNN", f"float, {HALF}, {BRAIN}"),
        }
        (found,) = findings(write(tmp_path, files), "missing-amp-dtype")
        assert found.message.startswith("matmul lacks bfloat16 on GPU; it is on AMP's white list")
        assert found.locations[1].line == 2

    def test_says_when_it_cannot_look(self, tmp_path):
        report = audit(
            [write(tmp_path, {"k.cu": register("f", "GPU")})], rules=["missing-amp-dtype"], cache=False
        )
        assert any("missing-amp-dtype did not run" in line for line in report.summary_lines)


class TestMissingCompositeRule:
    @pytest.fixture(params=[("rule/vjp", "gen.py"), ("decomp_rule/decomp_vjp", "decomp_vjp_gen.py")])
    def tree(self, request, tmp_path):
        folder, generator = request.param
        names = ["abs_grad", "square_grad", "swiglu_grad", "unlisted_grad", "unwritten_grad"]
        rules = ["abs_grad", "swiglu_grad", "unlisted_grad", "helper_grad"]
        files = {
            BACKWARD: "".join(map(backward_op, names)),
            "paddle/phi/ops/yaml/sparse_backward.yaml": backward_op("to_dense_grad"),
            f"paddle/fluid/primitive/{folder}/details.h": "// void square_grad() {}\n"
            + "".join(f"template <typename T>\nvoid {name}(const Tensor& x) {{}}\n" for name in rules),
            f"paddle/fluid/primitive/codegen/{generator}": """
                raise SystemExit("never run")
                PRIM_VJP = ['abs_grad', 'unwritten_grad']
                VJP_COMPS = PRIM_VJP + ['swiglu']
            """,
            f"{KERNELS}/square.cc": register("square_grad"),
            f"{KERNELS}/abs.cc": register("abs_grad"),
        }
        return write(tmp_path, files)

    @pytest.mark.parametrize("part", [".", "paddle/fluid/primitive"])
    def test_notes_and_errors(self, tree, part):
        found = findings(tree / part, "missing-composite-rule")
        assert sorted((finding.message.split()[0], finding.severity) for finding in found) == [
            ("square_grad", "note"),
            ("swiglu", "error"),
            ("unlisted_grad", "error"),
            ("unwritten_grad", "error"),
        ]

    def test_a_kernel_file_hears_only_of_its_own_op(self, tree):
        assert messages(tree / KERNELS / "square.cc", "missing-composite-rule") == [
            "square_grad has no composite rule"
        ]
        assert not findings(tree / KERNELS / "abs.cc", "missing-composite-rule")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a_grad", "a"], "drops this file, and with it a,"),
        (["a", "a_grad"], "keeps this file, and with it a_grad,"),
        (["a_grad_sr"], "keeps this file, and with it a_grad_sr,"),
        (["adam_dense_param_sparse_grad"], "drops this file"),
        (["a", "b", "grad_add"], None),
        (["a_grad", "a_double_grad", "a_grad_sr"], None),
    ],
)
def test_mixed_kernel_file(tmp_path, names, expected):
    found = messages(write(tmp_path, {"k.cc": "".join(map(register, names))}), "mixed-kernel-file")
    assert [expected in message for message in found] == [True] * bool(expected)
