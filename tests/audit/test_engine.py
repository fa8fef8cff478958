import json
import os
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from opvet import OpvetError
from opvet.audit import audit, explain, fix, rule_docs
from opvet.audit.config import shipped_sizes
from opvet.audit.manual import rules_page
from opvet.files import cache_dir
from opvet.findings import Baseline, Gap, GapKind

BAD = "void f(const DenseTensor& x) {\n  int n = x.numel();\n}\n"
RULES = ["int32-*"]
GOOD = "void f(const DenseTensor& x) {\n  int64_t n = x.numel();\n}\n"
GARBLED = "void g() {\n  int @ ] 3 $;\n}\n"
NO_CODE = "#include <a.h>\nnamespace phi {\nthis is ) not ( C++ at ] all;\n}  // namespace phi\n"
REGISTERED = "PD_REGISTER_KERNEL(tile, CPU, ALL_LAYOUT, phi::TileKernel, float) {}\n"


@pytest.fixture
def tree(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPVET_CACHE_DIR", str(tmp_path / ".git" / "cache"))

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    return write


def places(report):
    return [(finding.locations[0].path, finding.locations[0].line) for finding in report.findings]


def test_json_and_exit_codes(opvet, tree):
    tree({"src/bad.cc": BAD, "good.cc": "void g() {}\n"})
    done = opvet("audit", "src", "--format", "json")
    [finding] = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["rule"], finding["severity"]) == (1, "int32-narrowing", "error")
    assert (finding["locations"][0]["path"], finding["locations"][0]["line"]) == ("src/bad.cc", 2)
    assert opvet("audit", "good.cc").returncode == 0
    assert opvet("audit", "src", "--diff", "--fix").returncode == 2
    assert opvet("audit", "src", "--diff", "--format", "json").returncode == 2


@pytest.mark.parametrize(
    ("paths", "rules", "message"),
    [
        (["missing.cc"], [], "no such file"),
        (["empty"], [], "no C.. or CUDA sources"),
        (["a.cc"], ["int32-lop"], "did you mean int32-loop"),
        (["blob.cc"], [], "a binary file"),
        ([], [], "at least one"),
    ],
)
def test_an_empty_selection_is_an_error(tree, paths, rules, message):
    tree({"a.cc": BAD, "empty/notes.txt": "", "blob.cc": b"\0\1"})
    with pytest.raises(OpvetError, match=message):
        audit(paths, rules=rules)


def test_unreadable_files_are_named_and_the_run_goes_on(tree):
    deep = "void g() { int n = " + "(" * 5000 + "1" + ")" * 5000 + "; }\n"
    tree(
        {
            "blob.cc": b"\x7fELF\0",
            "huge.h": b" " * 5_000_000,
            "wide.cc": BAD.encode("utf-16"),
            "deep.cc": deep + BAD,
            "mac.cc": "// a comment\r" + BAD.replace("\n", "\r"),
        }
    )
    os.mkfifo("pipe.cc")
    report = audit(["."], rules=RULES)
    assert places(report) == [("deep.cc", 3)]
    text = "\n".join(report.summary_lines)
    assert "blob.cc: skipped: a binary file" in text
    assert "huge.h: skipped: too large" in text
    assert "wide.cc: skipped: saved as UTF-16" in text
    assert "mac.cc: skipped: its lines end in CR alone" in text
    assert "pipe.cc: skipped: not a regular file" in text
    assert "deep.cc:1: not checked: nested too deeply" in text


def test_unparsed_code_is_counted_and_listed(opvet, tree):
    tree({"a.cc": "void g() {\n  int @ ] 3 $;\n}\n" + BAD, "b.cc": "void h() {\n  if (x) {\n"})
    report = audit(["."], rules=RULES)
    assert places(report) == [("a.cc", 5)]
    assert {part["path"] for part in report.summary["unparsed"]} == {"a.cc", "b.cc"}
    assert "Not parsed, so not checked" in report.summary_lines[-1]
    assert "a.cc:2: not checked: syntax" in opvet("audit", ".", "--show-unparsed").stdout


def test_text_outside_any_function_that_is_no_declaration_is_not_clean(tree):
    tree({"a.cc": "this is ) not ( C++ at ] all;\n" + BAD})
    report = audit(["."], rules=RULES)
    assert [part["line"] for part in report.summary["unparsed"]] == [1]
    assert places(report) == [("a.cc", 3)]


@pytest.mark.parametrize(
    "body",
    [
        "  int n = x.numel();  // opvet: ignore[int32-narrowing] one value\r\n",
        "  // opvet: ignore[int32-loop, int32-narrowing] one\n  // value\n\n  int n = x.numel();\n",
        "  int n = x.numel();  /* opvet: ignore[int32-*] one value */\n",
    ],
)
def test_a_comment_suppresses_the_finding_and_its_fix(tree, body):
    tree({"a.cc": f"void f(const DenseTensor& x) {{\n{body}}}\n"})
    report = audit(["."], rules=["int32-narrowing"])
    assert (report.findings, report.summary["suppressed"]) == ((), 1)
    assert not fix(["."], rules=RULES).changes


@pytest.mark.parametrize(
    ("comment", "message"),
    [
        ("ignore[int32-loop] stale", "there is no int32-loop finding to ignore here"),
        ("ignore[int32-narowing] typo", "did you mean int32-narrowing?"),
        ("ignore everything", "names no rule"),
    ],
)
def test_a_comment_that_suppresses_nothing_is_reported(tree, comment, message):
    tree({"a.cc": BAD.replace(";", f";  // opvet: {comment}")})
    overflow, unused = audit(["."], rules=RULES).findings
    assert (overflow.rule, unused.rule) == ("int32-narrowing", "unused-suppression")
    assert message in unused.message


def test_a_string_is_no_suppression(tree):
    tree({"a.cc": BAD.replace(";", '; Log("// opvet: ignore[int32-narrowing] no");')})
    assert places(audit(["."], rules=RULES)) == [("a.cc", 2)]


@pytest.mark.parametrize(
    ("name", "table"), [("opvet.toml", ""), ("pyproject.toml", "\ufeff[tool.opvet]\r\n")]
)
def test_settings_choose_rules_and_files(tree, name, table):
    loop = "void g(const Tensor& x) { for (int i = 0; i < x.numel(); ++i) {} }\n"
    settings = table + 'select = ["int32-*"]\nignore = ["int32-loop"]\nexclude = ["third_party/"]\n'
    tree({name: settings, "src/a.cc": BAD + loop, "third_party/b.cc": BAD})
    assert places(audit(["."])) == [("src/a.cc", 2)]
    assert places(audit(["src"], rules=["int32-loop"])) == [("src/a.cc", 4)]
    assert not audit(["third_party/b.cc"]).findings


def test_include_dirs_reach_headers_outside_the_tree(tree):
    source = "#include <lib.h>\nvoid f(const Tensor& x) { Take(x.numel()); }"
    tree({"sdk/lib.h": "void Take(int n);", "app/.git/HEAD": "", "app/a.cc": source})
    assert not audit(["app"], rules=RULES).findings
    tree({"app/opvet.toml": 'include-dirs = ["../sdk"]'})
    assert places(audit(["app"], rules=RULES)) == [("app/a.cc", 2)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("exlude = []", "did you mean exclude"),
        ("select = 'int32-*'", "must be a list of strings"),
        ("select = ['nothing']", "no rule matches nothing"),
        ("[sizes]\ncount = []", "did you mean counts"),
        ("sizes = 3", "must be a table"),
        ("check-dispatch = 1", "true or false"),
        ("include-dirs = ['gone']", "not a folder"),
        ("select = [", "not valid TOML"),
        ("[sizes]\ncounts = ['volume()']", "'volume..', which can never match; write a bare name"),
        ("[sizes]\ncounts = ['blob.volume']", "never match"),
        ("[sizes]\ntensor-types = ['Blob<T>']", "never match"),
        ("[sizes]\nguards = ['fits_*']", "never match"),
        ("[sizes]\nsmall-names = ['params.heads']", "never match; write a glob"),
        ("[sizes]\nsmall-names = ['']", "never match"),
        (r"exclude = ['third_party\cutlass']", "not with a backslash"),
        (r"exclude = ['gen\*.cc']", "not with a backslash"),
        ("exclude = ['../gen/']", "cannot lead out"),
        ("exclude = ['C:/src/gen']", "absolute path"),
        (f"exclude = ['{Path(__file__).parent}']", "absolute path"),
        ("exclude = ['./']", "names no file"),
        ("exclude = ['gen/']\n[tool.opvet]\nselect = []", "exclude has no effect outside"),
    ],
)
def test_bad_settings_are_refused(tree, settings, message):
    tree({"opvet.toml": settings, "a.cc": BAD})
    with pytest.raises(OpvetError, match=f"opvet.toml.*{message}"):
        audit(["."])


def test_a_table_that_pyproject_does_not_read_is_refused(tree):
    tree({"pyproject.toml": "[opvet]\nselect = []", "a.cc": BAD})
    with pytest.raises(OpvetError, match=r"write \[tool.opvet\]"):
        audit(["."])


def test_every_shipped_size_is_one_that_a_project_could_add(tree):
    lists = "\n".join(f"{key} = {json.dumps(names)}" for key, names in shipped_sizes().items())
    tree({"opvet.toml": f"[sizes]\n{lists}", "a.cc": BAD})
    assert places(audit(["."], rules=RULES)) == [("a.cc", 2)]


@pytest.mark.parametrize(
    ("setting", "code"),
    [
        ("counts = ['volume']", "void f(const Blob& x) { int n = x.volume(); }"),
        ("counts = ['size']", "void f(const Blob& x) { int n = x.size(); }"),
        ("tensor-types = ['caffe::Blob']", "void f(const caffe::Blob& x) { int n = x.size(); }"),
    ],
)
def test_an_added_size_takes_effect(tree, setting, code):
    tree({"a.cc": code})
    assert not audit(["."], rules=RULES).findings
    tree({"opvet.toml": f"[sizes]\n{setting}"})
    assert places(audit(["."], rules=RULES)) == [("a.cc", 1)]


@pytest.mark.parametrize("pattern", ["./src/gen/", "/src/gen", "src/./gen/", "src//gen/*.cc"])
@pytest.mark.parametrize(
    ("settings", "folder"),
    [("ci.toml", "."), ("ci.toml", "src"), ("ci/opvet.toml", "."), ("ci/opvet.toml", "src")],
)
def test_an_anchored_exclude_holds_from_any_folder(tree, monkeypatch, pattern, settings, folder):
    tree({settings: f"exclude = ['{pattern}']", "src/gen/a.cc": BAD, "src/src/gen/b.cc": BAD})
    config = os.path.relpath(settings, folder)
    monkeypatch.chdir(folder)
    [finding] = audit(["."], rules=RULES, config=config).findings
    assert finding.subject.endswith("b.cc")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_settings_open_as_windows_saves_them(tree, encoding):
    settings = "# 生成的代码\r\nexclude = ['gen/']\r\n"
    tree({"opvet.toml": settings.encode(encoding), "gen/a.cc": BAD, "b.cc": BAD})
    assert places(audit(["."], rules=RULES)) == [("b.cc", 2)]


def test_gaps_say_what_where_and_why(tree):
    tree({"a.cc": GARBLED + REGISTERED, "blob.cc": b"\0"})
    report = audit(["."], rules=["int32-*", "missing-composite-rule"])
    assert report.gaps == (
        Gap(GapKind.SKIPPED, "a binary file", "blob.cc"),
        Gap(GapKind.UNPARSED, "syntax that is not understood", "a.cc", 2, 2),
        Gap(GapKind.NOT_RUN, "the files are not in a Paddle tree", rule="missing-composite-rule"),
    )
    assert not report.nothing_checked
    assert audit(["."], rules=["int32-*", "missing-composite-rule"]).gaps == report.gaps


@pytest.mark.parametrize(
    ("files", "options", "code"),
    [
        ({"a.cc": GOOD}, ["--fail-on-unchecked"], 0),
        ({"a.cc": BAD}, ["--fail-on-unchecked"], 1),
        ({"a.cc": "// nothing yet\n"}, ["--fail-on-unchecked"], 0),
        ({"a.cc": GOOD, "b.cc": NO_CODE}, [], 0),
        ({"a.cc": GARBLED}, [], 0),
        ({"a.cc": GARBLED}, ["--fail-on-unchecked", "--exit-zero"], 2),
        ({"a.cc": BAD, "b.cc": b"\0"}, ["--fail-on-unchecked"], 2),
        ({"a.cc": BAD + GARBLED}, ["--diff"], 1),
        ({"a.cc": BAD + GARBLED}, ["--diff", "--fail-on-unchecked"], 2),
        ({"a.cc": BAD + GARBLED}, ["--fix", "--fail-on-unchecked"], 2),
        ({"a.cc": NO_CODE, "b.cc": b"\0", "c.cc": ""}, ["--exit-zero"], 2),
        ({"a.cc": NO_CODE}, ["--diff"], 2),
        ({"a.cc": REGISTERED}, [], 0),
        ({"a.cc": REGISTERED}, ["--rule", "missing-composite-rule"], 2),
    ],
)
def test_the_exit_code_tells_of_gaps(opvet, tree, files, options, code):
    tree(files)
    done = opvet("audit", ".", *options)
    assert (done.returncode, "opvet: " in done.stderr) == (code, code == 2)


def test_a_hook_that_names_only_excluded_files_passes(opvet, tree):
    tree({"opvet.toml": "exclude = ['gen/']", "gen/a.cc": NO_CODE})
    assert opvet("audit", "gen/a.cc", "--fail-on-unchecked").returncode == 0


def test_a_run_that_checked_nothing_reports_why_and_writes_no_baseline(opvet, tree):
    tree({"a.cc": NO_CODE})
    done = opvet("audit", ".", "--write-baseline", "base.json", "--format", "json")
    assert (done.returncode, json.loads(done.stdout)["nothing_checked"]) == (2, True)
    assert "a.cc:3: not checked" in done.stderr
    assert not Path("base.json").exists()


def test_a_comment_is_not_called_unused_where_nothing_looked(tree):
    comment = "  // opvet: ignore[int32-narrowing] one value\n"
    tree({"a.cc": GARBLED.replace(";\n", f";{comment}"), "b.cc": GOOD.replace(";\n", f";{comment}")})
    tree({"c.cc": "// opvet: ignore[missing-composite-rule] none is planned\n" + REGISTERED})
    assert places(audit(["."])) == [("b.cc", 2)]


def test_a_released_baseline_still_accepts_lines_with_gbk_comments(tree):
    source = BAD.replace(";", ";  // 元素个数\n  Use(n);  // opvet: ignore 全部")
    written_by_0_1_0 = [
        {"id": "3e3cb92a738a67b9", "rule": "int32-narrowing", "severity": "error", "code": "80151016"},
        {"id": "caf86fca7b19d644", "rule": "unused-suppression", "severity": "warning", "code": "a2d48686"},
    ]
    accepted = Baseline(Path("base.json"), tuple({**entry, "path": "a.cc"} for entry in written_by_0_1_0))
    tree({"a.cc": source.encode("gbk")})
    assert places(accepted.apply(audit(["."]))) == []
    Path("a.cc").rename("moved.cc")
    assert places(accepted.apply(audit(["."]))) == []
    tree({"moved.cc": source.replace("全部", "其他").encode("gbk")})
    assert places(accepted.apply(audit(["."]))) == [("moved.cc", 3)]


HEADER = "template <class I> void Large(I n) {\n  int m = n;\n}\n"
CALLER = '#include "large.h"\nvoid B(const Tensor& x) {\n  Large(x.numel());\n}\n'


@pytest.mark.parametrize(
    ("before", "after", "fixed"),
    [
        ({"a.cc": BAD}, {"a.cc": GOOD}, 1),
        ({"a.cc": BAD}, {"a.cc": GOOD, "b.cc": GARBLED}, 1),
        ({"a.cc": GARBLED + BAD}, {"a.cc": "// moved\n" + GARBLED + GOOD}, 1),
        ({"a.cc": GARBLED + BAD}, {"a.cc": GOOD}, 1),
        ({"a.cc": BAD}, {"a.cc": BAD.replace("= x.numel()", "@ ] x.numel $")}, 0),
        ({"a.cc": GARBLED + BAD}, {"a.cc": GARBLED + BAD.replace("= x.numel()", "@ ] x.numel $")}, 0),
        ({"a.cc": BAD}, {"a.cc": BAD.encode("utf-16")}, 0),
        ({"large.h": HEADER, "a.cc": CALLER}, {"a.cc": CALLER.replace("x.numel()", "1")}, 1),
        ({"large.h": HEADER, "a.cc": CALLER}, {"a.cc": CALLER.encode("utf-16")}, 0),
    ],
)
def test_a_baseline_entry_is_not_fixed_by_a_gap(tree, before, after, fixed):
    tree({**before, "other.cc": GOOD})
    Baseline(Path("base.json")).accepting(audit(["."], rules=RULES)).write()
    accepted = Baseline.read("base.json")
    tree(after)
    report = audit(["."], rules=RULES)
    assert len(accepted.apply(report).summary["baseline"]["fixed"]) == fixed
    assert len(accepted.pruned(report).entries) == len(accepted.accepting(report).entries) == 1 - fixed


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE results SET result = '{not json'",
        "UPDATE results SET result = '[[], [], [], [], {}, []]'",
        "UPDATE results SET result = substr(result, 1, 40)",
        "UPDATE results SET result = replace(result, 'error', 'note')",
        "UPDATE results SET result = NULL",
        "UPDATE results SET result = CAST(x'fffe' AS TEXT)",
        "ALTER TABLE results DROP COLUMN result",
    ],
)
def test_a_damaged_cache_entry_is_made_again(tree, damage):
    tree({"a.cc": BAD})
    expected = audit(["."]).findings
    with closing(sqlite3.connect(*cache_dir().glob("audit-*"))) as database, database:
        database.execute(damage)
    again, warm = audit(["."]), audit(["."])
    assert (again.summary["cached"], warm.summary["cached"]) == (0, 1)
    assert again.findings == warm.findings == expected


def test_no_changed_byte_of_the_cache_changes_the_findings(tree):
    tree({"a.cc": BAD})
    expected = audit(["."], rules=RULES).findings
    [database] = cache_dir().glob("audit-*")
    intact, chance = database.read_bytes(), random.Random(0)
    for place in chance.sample([place for place, byte in enumerate(intact) if byte], 60):
        database.write_bytes(intact[:place] + chance.randbytes(1) + intact[place + 1 :])
        assert audit(["."], rules=RULES).findings == expected


def test_a_change_to_a_header_reaches_its_users_and_no_others(tree):
    user = '#include "outer.h"\nvoid f(const Tensor& x) { index_t n = x.numel(); }'
    tree(
        {
            "inc/outer.h": '#include "inner.h"',
            "inc/inner.h": "using index_t = long;",
            "src/a.cc": user,
            "src/b.cc": "",
        }
    )
    assert audit(["src"], rules=RULES).summary["cached"] == 0
    warm = audit(["src"], rules=RULES)
    assert (warm.summary["cached"], warm.findings) == (2, ())
    stamp = Path("inc/inner.h").stat()
    tree({"inc/inner.h": "using index_t =  int;"})
    os.utime("inc/inner.h", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    changed = audit(["src"], rules=RULES)
    assert (changed.summary["cached"], places(changed)) == (1, [("src/a.cc", 2)])


def test_a_broken_or_unwritable_cache_only_costs_time(tree, monkeypatch):
    tree({"a.cc": BAD})
    expected = audit(["."], rules=RULES).findings
    [database] = cache_dir().glob("audit-*")
    database.write_bytes(b"not a database" * 100)
    assert audit(["."], rules=RULES).findings == expected
    assert audit(["."], rules=RULES).summary["cached"] == 1
    monkeypatch.setenv("OPVET_CACHE_DIR", "a.cc/below a file")
    assert audit(["."], rules=RULES).findings == expected


def test_workers_and_the_cache_give_the_same_findings(tree):
    header = "inline int Count(const Tensor& x) { return x.numel(); }"
    user = '#include "count.h"\n' + BAD + "void g(const Tensor& x) { Count(x); }"
    tree({"count.h": header, **{f"k{number}.cc": user for number in range(40)}})
    alone = audit(["."], rules=RULES, jobs=1, cache=False).findings
    assert len({finding.id for finding in alone}) == len(alone) == 41
    assert audit(["."], rules=RULES, jobs=3).findings == alone
    assert audit(["."], rules=RULES).findings == alone


CALLED = {
    "small.cuh": "__global__ void Small(float* p, int cols) { p[blockIdx.x * cols] = 0; }",
    "large.h": "template <class I> void Large(I n) {\n  int m = n;\n}",
    "relay.h": '#include "large.h"\ntemplate <class I> void Relay(I n) { Large(n); }',
    "a.cu": '#include "small.cuh"\nvoid A(float* p) { Small<<<8, 32>>>(p, 32); }',
    "b.cc": '#include "relay.h"\nvoid B(const Tensor& x) { Relay(x.numel()); }',
    "bystander.cc": '#include "relay.h"\n' + BAD,
}


@pytest.mark.parametrize("name", CALLED)
def test_a_named_file_has_the_findings_that_it_has_in_the_whole_tree(tree, name):
    tree(CALLED)
    whole = audit(["."], rules=RULES)
    assert places(whole) == [("bystander.cc", 3), ("large.h", 2)]
    touching = [f for f in whole.findings if name in [place.path for place in f.locations]]
    part = audit([name], rules=RULES)
    assert [(f.id, f.locations) for f in part.findings] == [(f.id, f.locations) for f in touching]
    assert part.summary["files"] == 1


def test_an_excluded_caller_is_not_read(tree):
    tree({**CALLED, "opvet.toml": 'exclude = ["b.cc"]'})
    assert not audit(["large.h"], rules=RULES).findings


def test_an_id_survives_unrelated_edits_and_the_working_directory(tree, monkeypatch):
    tree({"src/a.cc": BAD})
    [before] = audit(["."], rules=RULES).findings
    other = "void e(const DenseTensor& x) {\n  int n = x.numel();\n}\n"
    tree({"src/a.cc": other + BAD.replace("  int n = x", "  Log();\n\tconst int n =\n x"), "src/b.cc": BAD})
    monkeypatch.chdir("src")
    added, moved = audit(["a.cc"], rules=RULES).findings
    assert moved.id == before.id != added.id


def test_explain_prints_the_docstring(opvet):
    assert opvet("explain", "int32-loop").stdout == f"int32-loop: {explain('int32-loop')}\n"
    assert opvet("explain", "unused-output").stdout.startswith("unused-output: ")
    listed = {line.split()[0] for line in opvet("explain").stdout.splitlines() if line.startswith(" ")}
    assert listed > set(rule_docs())
    unknown = opvet("explain", "int32-lop")
    assert (unknown.returncode, "did you mean int32-loop?" in unknown.stderr) == (2, True)


def test_the_rules_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "rules.md"
    assert page.read_text() == rules_page(), "run: opvet explain --page > docs/rules.md"
