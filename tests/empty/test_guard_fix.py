import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opvet.audit import audit, fix

RULE = "wrong-empty-guard"
ALL_RULES = [RULE, "missing-empty-guard", "unwritten-output"]

SLICE_GRAD = """
void WindowGradKernel(const Context& dev_ctx, const DenseTensor& out_grad, const IntArray& starts,
                      const IntArray& ends, DenseTensor* x_grad) {
  dev_ctx.Alloc(x_grad, x_grad->dtype());
  PD_VISIT_ALL_TYPES(x_grad->dtype(), "fill", ([&] { StridedTensorFill<data_t>(*x_grad, 0, x_grad); }));
  if (x_grad->numel() == 0) return;
  DenseTensor view;
  view.Resize(out_grad.dims());
  Window(dev_ctx, *x_grad, starts, ends, &view);
  StridedTensorCopy<T>(out_grad, &view);
}
"""
PICK = """
void PickKernel(const Context& dev_ctx, const DenseTensor& x, const DenseTensor& index, DenseTensor* out) {
  T* rows = dev_ctx.template Alloc<T>(out);
  if (x.numel() == 0) return;
  Pick<<<index.numel(), 256>>>(x.data<T>(), index.data<int>(), rows);
}
"""
PUT = """
void PutKernel(const Context& dev_ctx, const DenseTensor& x, const DenseTensor& index,
               const DenseTensor& updates, DenseTensor* out) {
  phi::Copy(dev_ctx, x, dev_ctx.GetPlace(), false, out);
  if (x.numel() == 0) return;
  Put<<<index.numel(), 256>>>(index.data<int>(), updates.data<T>(), out->data<T>());
}
"""
OLD_OPERATOR = """
struct PickOp {
  void Compute(const ExecutionContext& ctx) const {
    auto* x = ctx.Input<Tensor>("X");
    auto* index = ctx.Input<Tensor>("Index");
    auto out = ctx.Output<Tensor>("Out");
    T* rows = out->mutable_data<T>(ctx.GetPlace());
    if (x->numel() == 0) return;
    Pick<<<index->numel(), 256>>>(x->data<T>(), rows);
  }
};
"""
OLD_TEST = "x_grad->numel() == 0"
GUARD = f"if ({OLD_TEST}) return;"
FILL = SLICE_GRAD.splitlines()[4]
COPY = "  StridedTensorCopy<T>(out_grad, &view);\n"


def edited(source, *changes):
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return source


def fixed(path, content):
    """The file after `--fix`, which must leave no finding and nothing more to change."""
    path.write_bytes(content)
    fix([path], rules=[RULE], cache=False, jobs=1).write()
    assert not audit([path], rules=ALL_RULES, cache=False, jobs=1).findings
    return path.read_bytes()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (OLD_TEST, "out_grad.numel() == 0"),
        ("x_grad->numel() <= 0", "out_grad.numel() == 0"),
        ("x_grad->numel() < 1", "out_grad.numel() == 0"),
        ("0 == x_grad->numel()", "out_grad.numel() == 0"),
        ("!x_grad->numel()", "out_grad.numel() == 0"),
        ("x_grad && x_grad->numel() == 0", "out_grad.numel() == 0"),
        # These test something else as well, or may be a variable's only use.
        ("!x_grad || x_grad->numel() == 0", "!x_grad || x_grad->numel() == 0 || out_grad.numel() == 0"),
        ("quick && x_grad->numel() == 0", "(quick && x_grad->numel() == 0) || out_grad.numel() == 0"),
        ("product(x_grad->dims()) == 0", "product(x_grad->dims()) == 0 || out_grad.numel() == 0"),
        ("UNLIKELY(count == 0)", "UNLIKELY(count == 0) || out_grad.numel() == 0"),
    ],
)
def test_each_spelling_of_a_guard(tmp_path, old, new):
    source = edited(SLICE_GRAD, "  if (", "  int64_t count = x_grad->numel();\n  if (")
    before, after = (edited(source, f"if ({OLD_TEST})", f"if ({test})") for test in (old, new))
    assert fixed(tmp_path / "k.cu", before.encode()).decode() == after


@pytest.mark.parametrize(
    ("source", "condition"),
    [
        (PICK, "x.numel() == 0 || out->numel() == 0"),
        (
            edited(PICK, "DenseTensor& index", "IntArray& starts, const IntArray& ends", "index.", "out->"),
            "out->numel() == 0",
        ),
        (PUT, "x.numel() == 0 || index.numel() == 0"),
        (OLD_OPERATOR, "x->numel() == 0 || out->numel() == 0"),
        (
            edited(PUT, "DenseTensor& index", "DenseTensor* index", "index.", "index->"),
            "x.numel() == 0 || (index && index->numel() == 0)",
        ),
        (
            edited(PUT, "DenseTensor& index", "paddle::optional<DenseTensor>& index", "index.", "index->"),
            "x.numel() == 0 || (index && index->numel() == 0)",
        ),
        (
            edited(PUT, "DenseTensor& index", "DenseTensor* index", "index.", "index->").replace(
                "  phi::Copy", "  auto type = index->dtype();\n  phi::Copy"
            ),
            "x.numel() == 0 || index->numel() == 0",
        ),
        (
            edited(
                PICK,
                *("  T* rows = dev_ctx.template Alloc<T>(out);\n", ""),
                *("return;", "{\n    dev_ctx.template Alloc<T>(out);\n    return;\n  }"),
                *("rows)", "dev_ctx.template Alloc<T>(out))"),
            ),
            "x.numel() == 0 || (out && out->numel() == 0)",
        ),
        (edited(SLICE_GRAD, FILL, "  if (x_grad) set_zero(dev_ctx, x_grad, T(0));"), "out_grad.numel() == 0"),
        (
            edited(SLICE_GRAD, FILL, "  auto t = Flatten(*x_grad);\n  t.device(place) = t.constant(0);"),
            "out_grad.numel() == 0",
        ),
    ],
)
def test_the_right_tensor_as_its_type_needs(tmp_path, source, condition):
    assert f"if ({condition})" in fixed(tmp_path / "k.cu", source.encode()).decode()


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (edited(SLICE_GRAD, FILL, "", GUARD, GUARD + FILL), "`x_grad` can have elements, and is not surely"),
        (edited(SLICE_GRAD, FILL, f"if (clear) {FILL}"), "is not surely filled"),
        (edited(SLICE_GRAD, FILL, f"#ifdef CLEAR\n{FILL}\n#endif"), "is not surely filled"),
        (edited(SLICE_GRAD, "*x_grad, 0,", "*x_grad, 1,"), "is not surely filled"),
        (
            edited(SLICE_GRAD, FILL, "auto row = x_grad->Slice(0, 1); set_zero(dev_ctx, &row, 0);"),
            "is not surely filled",
        ),
        (edited(PICK, "T* rows = dev", "if (fresh) dev"), "`out` is not surely allocated"),
        (edited(SLICE_GRAD, COPY, COPY + "  AddDecay(x_grad);\n"), "line 11 may write `x_grad` without"),
        (edited(SLICE_GRAD, COPY, COPY + "  x_grad->Resize(shape);\n"), "line 11 reshapes `x_grad`"),
        (edited(SLICE_GRAD, COPY, COPY + "  comm->AllReduce(&view);\n"), "waiting in a collective"),
        (
            edited(SLICE_GRAD, "ends, Dense", "ends, int* rows, Dense", COPY, COPY + "  *rows = 1;\n"),
            "may leave `rows` unwritten",
        ),
        (
            edited(SLICE_GRAD, "& out_grad,", "& out_grad, const DenseTensor& mask_grad,"),
            "nothing shows what `x_grad` must hold",
        ),
        (edited(PUT, "return;", "{ Full<T>(dev_ctx, shape, 0, out); return; }"), "nothing shows what `out`"),
        (edited(PUT, "256>>>", "updates.numel()>>>"), "`index` and `updates` can each be empty alone"),
        (f"#define SKIP {GUARD}\n" + edited(SLICE_GRAD, GUARD, "SKIP"), "a macro writes the guard"),
        (edited(SLICE_GRAD, "== 0)", "== 0\n#ifdef A\n|| off\n#endif\n)"), "holds a directive"),
        (edited(SLICE_GRAD, "return;", "{ ++skipped; return; }"), "does more than allocate"),
        (edited(SLICE_GRAD, "void", "bool", "return;", "return false;"), "returns a value"),
        (edited(PICK, "  if", "  do {\n  if", "rows);", "rows);\n  } while (more);"), "is in a loop"),
        (
            edited(
                PUT, "DenseTensor& index", "std::vector<const DenseTensor*>& index", "index.", "index[0]->"
            ),
            "`index` is not one dense tensor",
        ),
        (
            edited(
                OLD_OPERATOR,
                *('    auto out = ctx.Output<Tensor>("Out");\n', ""),
                *("T* rows = out->mutable_data<T>(ctx.GetPlace());", ""),
                *("return;", 'return;\n    auto* out = ctx.Output<Tensor>("Out");'),
            ),
            "`out` is not surely allocated",
        ),
        (
            "void SumKernel(const Context& ctx, const DenseTensor& x, bool keep_dim, DenseTensor* out) {\n"
            "  T* sums = ctx.template Alloc<T>(out);\n  if (x.numel() == 0) return;\n  Sum(x, sums);\n}",
            "only the operator's meaning says what `out` holds",
        ),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_by_hand(tmp_path, source, reason):
    (path := tmp_path / "k.cu").write_text(source)
    found = audit([path], rules=[RULE], cache=False, jobs=1).findings
    assert found
    assert all(each.details["fix"].startswith("by hand, because ") for each in found)
    assert reason in found[0].details["fix"]
    assert not fix([path], rules=[RULE], cache=False, jobs=1).changes


@settings(max_examples=40)
@given(
    gaps=st.lists(st.sampled_from(["", " ", "\n      ", " /* ) 空 */ "]), min_size=3, max_size=3),
    branch=st.sampled_from(["return;", "{ return; }", "{\n    return;  // 空\n  }"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "gbk"]),
)
def test_only_the_condition_changes(tmp_path_factory, gaps, branch, newline, encoding):
    def content(test):
        guard = f"if{gaps[0]}({gaps[1]}{test}{gaps[2]}) {branch}"
        return ("// 梯度\n" + edited(SLICE_GRAD, GUARD, guard)).replace("\n", newline).encode(encoding)

    path = tmp_path_factory.mktemp("guard") / "k.cu"
    assert fixed(path, content(OLD_TEST)) == content("out_grad.numel() == 0")


PROGRAM = """
#include <algorithm>
#include <cstdio>
#include <vector>
struct DenseTensor {
  std::vector<int> items;
  long numel() const { return items.size(); }
};
void Fill(DenseTensor* t, int value) { std::fill(t->items.begin(), t->items.end(), value); }
void Add(const DenseTensor& from, long step, DenseTensor* to) {
  for (long i = 0; i < from.numel(); ++i) to->items[i * step % to->numel()] += from.items[i];
}
void PickGradKernel(const DenseTensor& index, const DenseTensor& out_grad, DenseTensor* x_grad) {
  Fill(x_grad, 0);
  if (x_grad->numel() == 0) return;
  long step = x_grad->numel() / out_grad.numel();
  Add(out_grad, step, x_grad);
}
int main() {
  for (int whole : {0, 4}) for (int part : {2, 0}) {
    DenseTensor out_grad{std::vector<int>(part, 1)}, x_grad{std::vector<int>(whole, 7)};
    PickGradKernel(out_grad, out_grad, &x_grad);
    for (int item : x_grad.items) std::printf("%d", item);
    std::printf(";");
  }
}
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_mended_kernel_runs_and_keeps_what_the_old_guard_protected(tmp_path):
    (path := tmp_path / "k.cc").write_text(PROGRAM)
    fix([path], rules=[RULE], cache=False, jobs=1).write()
    subprocess.run(["g++", "-Wall", "-Werror", path, "-o", tmp_path / "k"], check=True)
    assert subprocess.check_output([tmp_path / "k"], text=True) == ";;1010;0000;"
