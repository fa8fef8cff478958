"""Looking ops up one at a time gives what reading the whole YAML does."""

from hypothesis import given
from hypothesis import strategies as st

from opvet.registry.ops import LazyOps, read_ops

NAMES = ["add", "add_n", "add_grad", "relu", "relu6", "func", "op"]
HEADS = ["- op : {}", "- op: {}", "- backward_op : {}", "- api : {}", "- op : {}  # why"]
KERNELS = [
    "",
    "  kernel :\n    func : {}\n",
    "  kernel :\n    func : {}\n    data_type : x\n",
    "  kernel:\n    func: {} {{dense -> dense}},\n           {} {{selected_rows -> dense}}\n",
    "  kernel :\n    func :\n      {}, {}\n",
    "  infer_meta :\n    func : {}\n  kernel :\n    func : {}\n",
]
BETWEEN = ["", "\n", "# - op : relu\n", "\n# func : add\n"]


@st.composite
def entries(draw):
    """The text of each op of one file."""
    names = st.sampled_from(NAMES)
    return [
        draw(st.sampled_from(BETWEEN))
        + draw(st.sampled_from(HEADS)).format(name)
        + "\n  args : (Tensor x, int axis)\n  output : Tensor(out)\n"
        + draw(st.sampled_from(KERNELS)).format(draw(names), draw(names))
        for name in draw(st.lists(names, unique=True))
    ]


def assert_same(lazy, ops):
    for name in NAMES:
        assert lazy.named(name) == [op for op in ops if op.name == name]
        assert lazy.with_kernel(name) == [op for op in ops if name in op.kernels]


@given(first=entries(), second=entries(), newline=st.sampled_from(["\n", "\r\n"]))
def test_lookups_agree_with_a_full_read(tmp_path_factory, first, second, newline):
    folder = tmp_path_factory.mktemp("yaml")
    files = [folder / "ops.yaml", folder / "backward.yaml", folder / "op_compat.yaml"]
    for path, texts in zip(files, (first, second, first), strict=True):
        path.write_text("".join(texts), newline=newline)
    assert_same(LazyOps(files), read_ops(files))


@given(texts=entries(), data=st.data())
def test_a_broken_entry_spoils_no_other(tmp_path_factory, texts, data):
    path, at = tmp_path_factory.mktemp("yaml") / "ops.yaml", data.draw(st.integers(0, len(texts)))
    path.write_text("".join([*texts[:at], "\n\n", *texts[at:]]))
    ops = read_ops([path])
    path.write_text("".join([*texts[:at], "- op : relu\n  args : [\n", *texts[at:]]))
    assert_same(LazyOps([path]), ops)
