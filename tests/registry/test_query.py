import json

import pytest
from registry.trees import backward_op, op, register, write

from opvet import OpvetError
from opvet.registry import kernels

YAML = (
    op("pad", backward="pad_grad")
    + op(
        "abs",
        "abs_coo{sparse_coo -> sparse_coo},\n           abs_csr {sparse_csr -> sparse_csr}",
        backward="abs_grad",
    )
    + op("estimator_grad")
    + op("loss", backward="loss_grad")
)
BACKWARD = (
    backward_op("pad_grad")
    + backward_op("pad_double_grad", "pad")
    + backward_op(
        "abs_grad", "abs_coo_grad{sparse_coo -> sparse_coo}, abs_csr_grad{sparse_csr -> sparse_csr}"
    )
    + backward_op("loss_grad", "push_loss")
)
NAMES = [
    "pad",
    "pad_grad",
    "abs_csr",
    "abs_coo_grad",
    "abs_csr_grad",
    "estimator_grad",
    "loss",
    "push_loss",
    "extra",
    "extra_grad",
]


@pytest.mark.parametrize(
    ("folder", "word"),
    [("paddle/phi/ops/yaml", "op"), ("paddle/phi/api/yaml", "op"), ("python/paddle/utils/code_gen", "api")],
)
def test_roles_and_links_come_from_the_yaml(tmp_path, folder, word):
    files = {
        f"{folder}/ops.yaml": YAML.replace("op :", f"{word} :"),
        f"{folder}/backward.yaml": BACKWARD.replace("_op :", f"_{word} :"),
        "paddle/phi/kernels/k.cc": "".join(map(register, NAMES)),
        "paddle/phi/kernels/array_grad_kernel.cc": register("to_array"),
    }
    found = kernels(write(tmp_path, files) / "paddle/phi/kernels").kernels
    assert {kernel.name: (kernel.role, kernel.role_from, *kernel.gradients) for kernel in found} == {
        "pad": ("both", "yaml", "pad_grad"),
        "pad_grad": ("backward", "yaml"),
        "abs_csr": ("forward", "yaml", "abs_csr_grad"),
        "abs_coo_grad": ("backward", "yaml"),
        "abs_csr_grad": ("backward", "yaml"),
        "estimator_grad": ("forward", "yaml"),
        "loss": ("forward", "yaml", "push_loss"),
        "push_loss": ("backward", "yaml"),
        "extra": ("forward", "name", "extra_grad"),
        "extra_grad": ("backward", "name"),
        "to_array": ("backward", "file"),
    }


def test_roles_from_names(tmp_path):
    backward = {"a_grad", "a_double_grad", "a_grad_grad", "cross_entropy_grad2", "a_grad_sr", "a_grad_raw"}
    forward = {"grad_add", "adagrad", "adam_dense_param_sparse_grad", "linear_param_grad_add", "gradient"}
    found = kernels(write(tmp_path, {"k.cc": "".join(map(register, backward | forward))}), roles=["backward"])
    assert {kernel.name for kernel in found.kernels} == backward


def test_a_plug_in_borrows_another_trees_yaml(tmp_path):
    write(tmp_path, {"plugin/k.cc": register("estimator_grad"), "Paddle/paddle/phi/ops/yaml/ops.yaml": YAML})
    assert kernels(tmp_path / "plugin").kernels[0].role == "backward"
    assert kernels(tmp_path / "plugin", ops_yaml=tmp_path / "Paddle").kernels[0].role == "forward"


@pytest.fixture
def tree(tmp_path):
    source = (
        register("relu") + register("relu", "KPS", "phi::dtype::float16") + register("sin", "GPU", "double")
    )
    return write(tmp_path, {"src/k.cc": source})


def test_filters(tree):
    def listed(**filters):
        return [f"{kernel.name}:{kernel.backend}" for kernel in kernels(tree, **filters).kernels]

    assert listed(names=["re*"]) == ["relu:CPU", "relu:KPS"]
    assert listed(backends=["gpu"]) == ["relu:KPS", "sin:GPU"]
    assert listed(dtypes=["float16", "double"], names=["sin"]) == ["sin:GPU"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["rellu"]}, "did you mean relu"),
        ({"backends": ["TPU"]}, "it has CPU, GPU, KPS"),
        ({"dtypes": ["flaot16"]}, "did you mean float16"),
        ({"names": ["sin"], "backends": ["CPU"]}, "matches all of the filters"),
        ({"python": "python"}, "not both"),
        ({"ops_yaml": "/no/such/folder"}, "does not exist"),
    ],
)
def test_bad_selections(tree, options, message):
    with pytest.raises(OpvetError, match=message):
        kernels(tree, **options)


def test_broken_yaml_is_named(tmp_path):
    write(tmp_path, {"paddle/phi/k.cc": register("f"), "paddle/phi/ops/yaml/ops.yaml": "- op : [a\n"})
    with pytest.raises(OpvetError, match=r"ops\.yaml is not valid YAML"):
        kernels(tmp_path)


def test_the_command(tree, opvet):
    assert opvet("kernels", "src").stdout.splitlines()[:4] == [
        "kernel  backend  role      dtypes       place",
        "relu    CPU      forward*  .   f32 .    src/k.cc:1",
        "relu    KPS      forward*  f16 .   .    src/k.cc:2",
        "sin     GPU      forward*  .   .   f64  src/k.cc:3",
    ]
    report = json.loads(opvet("kernels", "src", "--name", "sin", "--format", "json").stdout)
    expected = {
        "backend": "GPU",
        "layout": "ALL_LAYOUT",
        "dtypes": ["float64"],
        "path": "src/k.cc",
        "line": 3,
    }
    assert report["version"] == 1
    assert report["kernels"][0].items() >= expected.items()
    (tree / "empty").mkdir()
    assert opvet("kernels", "empty").returncode == 2


@pytest.mark.parametrize("version", ["2.6.2", "3.3.1"])
def test_a_live_build(paddle_python, version):
    registry = kernels(python=paddle_python(version))
    found = {(kernel.name, kernel.backend, kernel.layout): kernel for kernel in registry.kernels}
    assert registry.origin == f"Paddle {version}"
    assert found["relu6_grad", "CPU", "ALL_LAYOUT"].dtypes == ("float32", "float64")
    assert found["relu6", "OneDNN", "ONEDNN"].gradients == ("relu6_grad",)
    assert found["adam_dense_param_sparse_grad", "CPU", "ALL_LAYOUT"].role == "forward"
    assert ("reshape", "CPU", "STRIDED") in found


def test_a_named_file_is_read_whatever_its_suffix(tmp_path):
    tree = write(tmp_path, {"kernels.inl.txt": register("f")})
    assert [kernel.name for kernel in kernels(tree / "kernels.inl.txt").kernels] == ["f"]


def test_a_tree_of_which_nothing_can_be_read_is_an_error(tmp_path):
    with pytest.raises(OpvetError, match=r"a\.cc:1: .*Mine is not a known dtype"):
        kernels(write(tmp_path, {"a.cc": register("f", dtypes="Mine")}))
