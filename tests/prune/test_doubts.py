"""A kernel that may be needed stays, or goes with a warning."""

import itertools
import json
import os

import pytest
from registry.trees import backward_op, declare, define, kernel, op, register, snapshot, write

from opvet import OpvetError
from opvet.prune import KeepList, KeptKernel, prune, unlisted

CALL = "BGradKernel<T, C>(c);"
CALLER = declare("b_grad") + "void Run() { phi::BGradKernel<float>(cpu); }\n"
CALLEES = {"tree/b.cc": kernel("b_grad") + kernel("c_grad")}


def removed(plan):
    return [each.name for each in plan.removed]


class TestDtypes:
    @pytest.fixture
    def narrow(self, tmp_path):
        write(tmp_path, {"k.cc": register("a", dtypes="float, double, int")})

        def run(*dtypes, **options):
            return prune(tmp_path, keep=KeepList((KeptKernel("a", dtypes=dtypes),)), **options)

        return run

    @pytest.mark.parametrize("spelling", ["double", "Float64", "paddle.float64", "FLOAT64"])
    def test_any_spelling_keeps_its_dtype(self, narrow, spelling):
        [kept] = narrow("float32", spelling, listed_dtypes=True).kept
        assert (kept.kernel.dtypes, kept.dropped_dtypes) == (("float32", "float64"), ("int32",))

    def test_a_typo_is_refused_where_it_would_lose_a_dtype(self, narrow):
        with pytest.raises(OpvetError, match="at a: there is no dtype 'flaot64'; did you mean float64"):
            narrow("float32", "flaot64", listed_dtypes=True, verify=True)
        assert narrow("float32", "flaot64").files == ()

    def test_the_dtype_option_says_what_it_takes_from_the_list(self, narrow):
        [warning] = narrow("float32", "int32", dtypes=["float32"]).warnings
        assert "--dtype takes int32 from a" in warning
        assert narrow("float32", dtypes=["float32"]).warnings == ()

    def test_a_listed_dtype_that_the_kernel_lacks_is_named(self, narrow):
        [warning] = narrow("float32", "uint16", listed_dtypes=True).warnings
        assert "has uint16 for a, which the tree does not register" in warning

    def test_a_plain_kernel_keeps_the_dtypes_that_fall_back_to_it(self, tmp_path):
        write(tmp_path, {"k.cc": register("a", dtypes="float, double, int") + register("a", "OneDNN")})
        keep = KeepList(
            (KeptKernel("a", "CPU", None, ("int32",)), KeptKernel("a", "ONEDNN", None, ("float",)))
        )
        assert prune(tmp_path, keep=keep, listed_dtypes=True).kept[0].kernel.dtypes == ("int32", "float32")


class TestRoles:
    KERNELS = {"paddle/phi/kernels/k.cc": register("merge_grad") + register("a") + register("a_grad")}  # noqa: RUF012
    BACKWARD = backward_op("a_grad", forward="a (Tensor x) -> Tensor(out)")

    def plan(self, tmp_path, **yaml):
        files = {f"paddle/phi/ops/yaml/{name}.yaml": text for name, text in yaml.items()}
        return prune(write(tmp_path, self.KERNELS | files))

    @pytest.mark.parametrize("yaml", [{}, {"ops": "", "backward": ""}, {"ops": "# nothing\n"}])
    def test_with_no_yaml_what_goes_by_its_name_is_named(self, tmp_path, yaml):
        [warning] = self.plan(tmp_path, **yaml).warnings
        assert "no ops YAML describes an operator: a_grad, merge_grad" in warning

    def test_with_half_of_the_yaml(self, tmp_path):
        by_name, lacking = self.plan(tmp_path, ops="", backward=self.BACKWARD).warnings
        assert "does not have them: merge_grad." in by_name
        assert "lacks 1 forward op, such as a" in lacking

    def test_with_all_of_it_there_is_no_doubt(self, tmp_path):
        plan = self.plan(tmp_path, ops=op("a") + op("merge_grad"), backward=self.BACKWARD)
        assert (removed(plan), plan.warnings) == (["a_grad"], ())

    def test_a_keep_list_needs_no_roles(self, tmp_path):
        assert prune(write(tmp_path, self.KERNELS), keep=KeepList((KeptKernel("a"),))).warnings == ()

    @pytest.mark.parametrize("arguments", [[], ["--diff"], ["--format", "json"], ["--write"]])
    def test_every_form_of_the_command_warns(self, tmp_path, opvet, arguments):
        done = opvet("prune", write(tmp_path, self.KERNELS), *arguments)
        assert (done.returncode, "warning: these go only because" in done.stderr) == (0, True)
        if "json" in arguments:
            assert "merge_grad" in json.loads(done.stdout)["warnings"][0]


class TestCallersThatAreNotRead:
    @pytest.mark.parametrize(
        "caller",
        [
            {"elsewhere/a.cc": CALLER},
            {"elsewhere/deep/a.cc": declare("b_grad") + kernel("a", CALL)},
            {
                "elsewhere/a.cc": '#include "a.h"\n' + register("a"),
                "elsewhere/a.h": declare("b_grad") + define("a", CALL),
            },
            {
                "elsewhere/a.cc": '#include "wrap.h"\nvoid Run() { phi::Wrap<float>(cpu); }',
                "tree/wrap.h": declare("b_grad")
                + "namespace phi { template <class T> void Wrap(C c) { BGradKernel<T>(c); } }",
            },
        ],
    )
    def test_in_a_linked_folder(self, tmp_path, caller):
        write(tmp_path, CALLEES | caller)
        (tmp_path / "tree/linked").symlink_to(tmp_path / "elsewhere")
        (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "tree")
        before = snapshot(tmp_path / "elsewhere")
        plan = prune(tmp_path / "tree", write=True, verify=True)
        assert (removed(plan), plan.is_written) == (["c_grad"], True)
        assert "uses BGradKernel" in plan.kept[0].reason
        assert snapshot(tmp_path / "elsewhere") == before

    @pytest.mark.parametrize(
        "caller",
        [
            {"tree/a.cc": CALLER.encode("utf-16")},
            {"tree/a.cc": CALLER.replace("\n", "\r").encode()},
            {"tree/a.cc": b"// a stray \0\n" + CALLER.encode()},
            {"tree/a.cc": b"// table\n" * 500_000 + CALLER.encode()},
            {"tree/third_party/a.cc": CALLER},
            {"tree/.generated/a.cc": CALLER},
            {"tree/a.cc.in": CALLER},
            {"tree/app/a.cc": CALLER, "tree/app/CMakeCache.txt": "", "tree/app/CMakeLists.txt": ""},
            {"tree/a.cc": "#include <a.gen>\n", "tree/include/a.gen": CALLER},
            {"tree/a.cc": '#include "a.inc"\n', "tree/a.inc": CALLER},
            {"tree/a.cc": '#include "a.txt"\n', "tree/a.txt": CALLER},
            {
                "tree/a.cc": '#include "../a.h"\n' + register("a"),
                "a.h": declare("b_grad") + define("a", CALL),
            },
            {
                "tree/a.cc": '#include "a.h"\n' + register("a"),
                "tree/a.h": (declare("b_grad") + define("a", CALL)).encode("utf-16"),
            },
            {
                "tree/a.cc": declare("b_grad") + kernel("a", '\n#include "body.inc"\n'),
                "tree/body.inc": CALL,
            },
            {"tree/a.cc": declare("b_grad") + kernel("a", CALL, dtypes="no_such_type")},
            {"tree/a.cc": declare("b_grad") + define("a", CALL) + "PD_REGISTER_MY_KERNEL(a, phi::AKernel);"},
        ],
        ids=itertools.count(),
    )
    def test_in_a_file_that_the_registry_does_not_read(self, tmp_path, caller):
        write(tmp_path, CALLEES | caller)
        assert removed(prune(tmp_path / "tree")) == ["c_grad"]

    def test_such_a_file_keeps_nothing_that_it_does_not_call(self, tmp_path):
        files = {"tree/a.cc": declare("b_grad").encode("utf-16"), "tree/build/a.cc": CALLER}
        write(tmp_path, CALLEES | files | {"tree/build/CMakeCache.txt": ""})
        plan = prune(tmp_path / "tree")
        assert removed(plan) == ["b_grad", "c_grad"]
        assert (
            "tree/build (a build folder), so a kernel that is called only there may go" in plan.warnings[-1]
        )

    def test_an_inline_function_that_nothing_uses_keeps_nothing(self, tmp_path):
        files = {
            "tree/a.cc": '#include "a.inc"\n',
            "tree/a.inc": CALLER.replace("void Run", "inline void Run"),
        }
        assert removed(prune(write(tmp_path, CALLEES | files) / "tree")) == ["b_grad", "c_grad"]

    def test_a_source_stays_for_what_it_defines_through_an_include(self, tmp_path):
        files = {
            "a.cc": "int Shared();\n" + kernel("a", "Shared();"),
            "b.cc": '#include "b.inc"\n' + kernel("b_grad"),
            "b.inc": "int Shared() { return 1; }",
        }
        [change] = prune(write(tmp_path, files)).files
        assert "uses Shared" in change.still_compiled

    def test_what_cannot_be_read_at_all_is_warned_of(self, tmp_path, monkeypatch):
        monkeypatch.setattr(unlisted, "MAX_BYTES", 10)
        tree = write(tmp_path, CALLEES | {"tree/third_party/a.cc": CALLER}) / "tree"
        (tree / "gone.cc").symlink_to("nowhere")
        (tree / ".#lock.cc").symlink_to("nowhere")
        os.mkfifo(tree / "pipe.cc")
        gone, pipe, large = [each for each in prune(tree).warnings if "did not read" in each]
        assert "gone.cc (No such file or directory)" in gone
        assert "pipe.cc (not a regular file)" in pipe
        assert "a.cc (such files are read up to" in large
