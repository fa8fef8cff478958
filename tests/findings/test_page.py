import os
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import pytest
from findings.samples import (
    HOSTILE,
    MARKUP,
    api_finding,
    audit_report,
    probe_report,
    report_with_gaps,
    reports_of,
    source_finding,
)
from hypothesis import example, given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect, sync_playwright

from opvet.findings import Gap, GapKind, Impact, Location, save_report

SCRIPT = "import paddle\n\n\ndef main():\n    print('</script> 池')\n"
PROBE = probe_report(
    api_finding("qr", repro="qr.py"),
    api_finding("mm", ("paddle.mm", "paddle.mv"), "amp", "warning"),
    cells={"paddle.qr": "failed not_run", "paddle.mm": "passed failed", "paddle.mv": "refused failed"},
    uncovered={"paddle.new": "no example"},
)
CONJUGATES = [f"c{number:02}" for number in range(50)]


def ranked(name, impact, family=None, api="paddle.mm", checks=("empty",), **fields):
    return api_finding(name, (api,), checks[0], impact=Impact(impact), family=family, checks=checks, **fields)


RANKED = probe_report(
    ranked("norm", "wrong-result", "frozen input", "paddle.norm", ("amp", "empty")),
    *(ranked(name, "wrong-result", "missing conjugate") for name in CONJUGATES),
    ranked("4fe7bba2d1c09e55", "crash", api="paddle.qr", parts=(api_finding("joined"),)),
    ranked("4fe0", "memory", "frozen input", "paddle.qr"),
    ranked("warned", "error", severity="warning", api="paddle.mv"),
    cells={
        "paddle.mm": "failed passed",
        "paddle.mv": "failed not_run",
        "paddle.norm": "failed failed",
        "paddle.qr": "failed refused",
    },
)
CRASH = "4fe7bba2d1c09e55"
FOLDED = ["norm", "4fe0", *CONJUGATES[:4], CRASH, "warned"]


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path, monkeypatch):
    """Opens a report's page, and fails the test if the page logs an error or asks for anything else."""
    monkeypatch.chdir(tmp_path)
    page = browser.new_page(offline=True)
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on(
        "request",
        lambda request: request.url.partition("#")[0].endswith("report.html") or problems.append(request.url),
    )

    def open_page(report, fragment=""):
        save_report(report, "report.html")
        page.goto((tmp_path / "report.html").as_uri() + fragment)
        return page

    yield open_page
    page.close()
    assert not problems


def cell(page, api, column):
    return page.locator("tr", has_text=api).locator("td").nth(column)


def shown(page):
    return page.locator("article:visible").evaluate_all("cards => cards.map(card => card.id.slice(8))")


def address(page):
    """Playwright's `page.url` can lag behind the page's own changes."""
    return page.evaluate("location.href")


def follow(page, fragment):
    """As when a link is pasted into the open tab."""
    page.goto(page.url.partition("#")[0] + fragment)


def settled_top(page, name):
    return page.locator(f"#finding-{name}").evaluate("""async card => {
        for (let frame = 0; frame < 4; frame++) await new Promise(requestAnimationFrame);
        return card.getBoundingClientRect().top;
    }""")


def controls(page):
    return page.locator("input, select").evaluate_all(
        "all => all.map(one => one.type == 'checkbox' ? one.checked : one.value)"
    )


def with_counts(report, counts):
    """`counts` maps an API to how many of its cases ran under `empty`, and how many it had."""
    matrix = {api: dict(cells) for api, cells in report.summary["matrix"].items()}
    for api, (ran, cases) in counts.items():
        matrix[api]["empty"] = {**matrix[api]["empty"], "ran": ran, "cases": cases}
    return replace(report, summary={**report.summary, "matrix": matrix})


def test_a_cell_that_was_not_run_looks_different_and_says_why(show):
    page = show(PROBE)
    expect(cell(page, "paddle.mm", 0)).to_have_css("background-image", "none")
    assert "gradient" in cell(page, "paddle.qr", 1).evaluate("td => getComputedStyle(td).backgroundImage")
    cell(page, "paddle.new", 0).click()
    expect(page.locator("#picked")).to_contain_text("not run: no example")
    page.select_option("#status", "not_run")
    expect(page.locator("tbody th:visible")).to_have_text(["paddle.new", "paddle.qr"])


def test_no_gap_of_an_audit_looks_like_a_pass(show):
    page = show(report_with_gaps())
    expect(cell(page, "k.cu", 0)).to_have_attribute("title", "partly checked: a brace is never closed")
    expect(cell(page, "k.cu", 1)).to_have_attribute("title", "not run: no ops YAML")
    expect(cell(page, "blob.cu", 0)).to_have_attribute("title", "not run: a binary file")
    expect(page.locator("td.passed")).to_have_count(0)
    expect(page.locator("#gaps li:visible")).to_have_count(3)
    cell(page, "k.cu", 0).click()
    expect(page.locator("#gaps li:visible")).to_have_text(["k.cu:7-9: not checked: a brace is never closed"])
    expect(show(audit_report(source_finding())).locator("#gaps")).to_have_count(0)


def test_a_probe_cell_passes_only_if_all_its_cases_ran(show):
    page = show(replace(PROBE, gaps=(Gap(GapKind.NOT_RUN, "too slow", rule="empty", api="paddle.mm"),)))
    expect(cell(page, "paddle.mm", 0)).to_have_class("partial")
    page.get_by_role("link", name="1 gap").click()
    expect(page.locator("#gaps li:visible")).to_have_text(["paddle.mm: empty did not run: too slow"])


def test_a_failed_cell_shows_its_worst_new_finding(show):
    accepted = (api_finding("old", ("paddle.mv", "paddle.qr"), "amp"), api_finding("older"))
    page = show(replace(PROBE, findings=PROBE.findings[1:], accepted=accepted))
    expect(cell(page, "paddle.mv", 1)).to_have_class("failed warning")
    expect(cell(page, "paddle.qr", 0)).to_have_class("failed accepted")


def test_a_row_under_a_shared_folder_picks_its_findings(show):
    page = show(audit_report(source_finding("a", "phi/cpu/a.cc"), source_finding("b", "phi/cuda/b.cu")))
    assert page.locator("tbody th").all_inner_texts() == ["cpu/a.cc", "cuda/b.cu"]
    cell(page, "b.cu", 0).click()
    assert shown(page) == ["b"]


def test_filters(show):
    page = show(replace(PROBE, accepted=(api_finding("old", ("paddle.mv",), "amp"),)))
    assert shown(page) == ["qr", "mm"]
    page.get_by_label("1 error").uncheck()
    assert shown(page) == ["mm"]
    page.get_by_label("1 error").check()
    page.select_option("#rule", "empty")
    assert shown(page) == ["qr"]
    page.select_option("#rule", "")
    page.fill("#search", "Paddle.QR dies")
    assert shown(page) == ["qr"]
    expect(page.locator("tbody th:visible")).to_have_text(["paddle.qr"])
    page.fill("#search", "")
    cell(page, "paddle.mv", 1).click()
    assert shown(page) == ["mm", "old"]
    page.click("#clear")
    page.check("#accepted")
    expect(page.locator("#count")).to_have_text("3 of 3 findings")


def test_the_repro_is_in_the_page(show):
    Path("qr.py").write_text(SCRIPT, "utf-8")
    page = show(PROBE)
    Path("qr.py").unlink()
    page.get_by_text("Repro script").click()
    expect(page.locator("[data-repro] pre")).to_contain_text("print('</script> 池')")
    with page.expect_download() as download:
        page.get_by_text("Download").click()
    assert download.value.path().read_text("utf-8") == SCRIPT


def test_source_is_shown_with_its_neighbours_unless_the_file_changed(show):
    Path("k.cu").write_bytes("// 注释\r\nvoid f() {\r\n  int i = 0;\r\n}".encode("gbk"))
    page = show(audit_report(source_finding("here"), source_finding("stale", line=2)))
    expect(page.locator("#finding-here .source span")).to_contain_text(
        ["//", "void f() {", "int i = 0;", "}"]
    )
    expect(page.locator("#finding-here .hit")).to_have_text("int i = 0;")
    expect(page.locator("#finding-stale .source span")).to_have_text(["int i = 0;"])
    expect(cell(page, "k.cu", 0)).to_have_attribute("title", "failed: 2 findings")


@pytest.mark.parametrize("report", reports_of(HOSTILE))
def test_markup_stays_text(show, report):
    page = show(report)
    expect(page.locator("article h2")).to_contain_text(MARKUP + r"\x1b[2J")
    expect(page.locator("img")).to_have_count(0)
    page.locator("tbody th", has_text="onerror").click()
    assert len(shown(page)) == 1
    assert page.evaluate("window.ran") is None


def test_a_clean_run_says_so_and_fits_a_phone(show):
    page = show(
        probe_report(cells={"paddle.nn.functional.binary_cross_entropy_with_logits": "passed passed"})
    )
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("#count")).to_have_text("No findings")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_family_stands_at_its_best_rank_and_buries_nothing(show):
    page = show(RANKED)
    assert shown(page) == FOLDED
    expect(page.locator("#count")).to_have_text("54 of 54 findings")
    expect(page.locator(".rank")).to_have_text(["#1", "#53", "#2", "#3", "#4", "#5", "#52", "#54"])
    expect(page.get_by_role("group", name="missing conjugate")).to_contain_text("4 of 50 findings")
    expect(page.locator("#finding-c01 dl")).to_be_hidden()
    page.click("#finding-c01 h2 a")
    expect(page.locator("#finding-c01 dl")).to_be_visible()
    page.get_by_role("button", name="Unfold all 50").press("Enter")
    assert shown(page) == ["norm", "4fe0", *CONJUGATES, CRASH, "warned"]
    page.keyboard.press("Enter")
    assert shown(page) == FOLDED
    page.select_option("#order", label="By rank")
    assert shown(page) == [finding.id for finding in RANKED.findings]
    page.locator("#finding-4fe0").get_by_role("button", name="frozen input").click()
    assert shown(page) == ["norm", "4fe0"]
    expect(page.locator("#family")).to_have_value("frozen input")


def test_neither_an_audit_nor_an_accepted_finding_has_a_rank(show):
    page = show(replace(PROBE, accepted=(api_finding("old"),)), "#accepted=1")
    assert shown(page) == ["qr", "mm", "old"]
    expect(page.locator(".rank")).to_have_text(["#1", "#2"])
    page = show(audit_report(source_finding("a"), source_finding("b", impact=Impact.CRASH)))
    expect(page.locator(".rank, #order:visible, #family:visible")).to_have_count(0)
    page.select_option("#impact", "crash")
    assert shown(page) == ["b"]


def test_impact_is_found_by_its_menu_and_by_the_search(show):
    page = show(RANKED)
    page.select_option("#impact", label="crash (1)")
    assert shown(page) == [CRASH]
    expect(page.locator("tbody th:visible")).to_have_text(["paddle.qr"])
    cell(page, "paddle.qr", 0).click()
    expect(page.locator("#notice")).to_have_text("The filters hide 1 of the findings here.")
    page.click("#clear")
    wrong = ["norm", *CONJUGATES]
    for words, found in {
        "Crash": [CRASH],
        CRASH: [CRASH],
        "wrong result": wrong,
        "wrong-result": wrong,
    }.items():
        page.fill("#search", words)
        assert shown(page) == found


def test_each_check_that_saw_a_finding_leads_to_it(show):
    both = ranked("both", "crash", checks=("amp", "empty"), severity="warning")
    both = replace(both, apis=("paddle.mm", "paddle.mv"))
    page = show(probe_report(both, cells={"paddle.mm": "failed failed", "paddle.mv": "passed failed"}))
    expect(cell(page, "paddle.mm", 0)).to_have_class("failed warning")
    page.select_option("#rule", "empty")
    assert shown(page) == ["both"]
    cell(page, "paddle.mm", 0).click()
    assert shown(page) == ["both"]
    expect(page.locator(".tags")).to_contain_text("seen by amp, empty")
    cell(page, "paddle.mv", 0).click()
    assert shown(page) == []


def test_a_probe_finding_shows_its_source_and_stays_in_its_row(show):
    Path("qr.cc").write_text("template <typename T>\nvoid QrKernel() {\n}\n")
    finding = replace(
        ranked(CRASH, "crash", api="paddle.qr"),
        locations=(Location("qr.cc", 2, "QrKernel", "void QrKernel() {"), Location("qr.cc", 9, "registered")),
        details={"call": "qr(x)", "fix": "-  int\n+  int64_t", "next": "opvet show 4fe7bba2 --as test"},
    )
    page = show(probe_report(finding, cells={"paddle.qr": "failed passed"}))
    cell(page, "paddle.qr", 0).click()
    expect(page.locator("tbody th")).to_have_text(["paddle.qr"])
    expect(page.locator(".id")).to_have_text("4fe7bba2")
    expect(page.locator("dt:visible")).to_have_text(["call", "source", "fix", "next"])
    expect(page.locator(".place")).to_have_text(["qr.cc:2 QrKernel", "qr.cc:9 registered"])
    expect(page.locator(".hit")).to_have_text("void QrKernel() {")
    assert page.locator("dd").nth(2).inner_text() == "-  int\n+  int64_t"


def test_the_address_holds_the_whole_view(show):
    page = show(replace(RANKED, accepted=(api_finding("old"),)))
    untouched = controls(page)
    page.get_by_role("button", name="Unfold all 50").click()
    page.reload()
    assert len(shown(page)) == 54
    page.get_by_label("1 warning").uncheck()
    page.check("#accepted")
    page.fill("#search", "paddle  dies")
    menus = {
        "impact": "memory",
        "family": "frozen input",
        "rule": "empty",
        "status": "failed",
        "order": "rank",
    }
    for menu, value in menus.items():
        page.select_option(f"#{menu}", value)
    cell(page, "paddle.qr", 0).click()
    chosen, shared = controls(page), address(page)
    assert sum(now != before for now, before in zip(chosen, untouched, strict=True)) == 8
    page.goto("about:blank")
    page.goto(shared)
    assert (controls(page), shown(page)) == (chosen, ["4fe0"])
    expect(page.get_by_role("gridcell", selected=True)).to_have_accessible_name("paddle.qr, empty: failed")


def test_back_undoes_a_whole_search_at_once(show):
    page = show(RANKED)
    page.select_option("#rule", "empty")
    page.locator("#search").press_sequentially("crash")
    page.go_back()
    assert (page.input_value("#search"), page.input_value("#rule"), shown(page)) == ("", "empty", FOLDED)
    page.go_forward()
    assert (page.input_value("#search"), shown(page)) == ("crash", [CRASH])
    page.go_back()
    page.go_back()
    assert page.input_value("#rule") == ""


@pytest.mark.parametrize("width", [1280, 400])
def test_a_link_works_in_a_filtered_tab_and_back_restores_the_view(show, width):
    page = show(RANKED)
    page.set_viewport_size({"width": width, "height": 700})
    page.select_option("#family", "missing conjugate")
    page.locator("#finding-c30").evaluate("card => card.scrollIntoView()")
    place = pytest.approx(settled_top(page, "c30"), abs=2)
    follow(page, f"#finding-{CRASH}")
    expect(page.locator(f"#finding-{CRASH}")).to_be_in_viewport()
    expect(page.locator(f"#finding-{CRASH}")).to_be_focused()
    page.go_back()
    assert (page.input_value("#family"), shown(page)) == ("missing conjugate", CONJUGATES)
    assert settled_top(page, "c30") == place
    page.click("#finding-c30 h2 a")
    assert address(page).endswith("#finding-c30&family=missing+conjugate")
    assert settled_top(page, "c30") == place
    follow(page, "#finding-c00")  # one that is on the page already, to which the browser scrolls by itself
    page.go_back()
    assert settled_top(page, "c30") == place


def test_a_link_reaches_a_finding_that_is_folded_filtered_or_accepted(show):
    page = show(replace(RANKED, accepted=(api_finding("old"),)), "#finding-c49")
    expect(page.locator("#finding-c49 dl")).to_be_in_viewport()
    for link, name in {"old": "old", "4fe7bba2": CRASH, "joined": CRASH, "norm&impact=crash": "norm"}.items():
        follow(page, f"#finding-{link}")
        expect(page.locator(f"#finding-{name} dl")).to_be_in_viewport()
        expect(page.locator("#notice")).to_be_hidden()
    for link in ("4fe", "gone"):
        follow(page, f"#finding-{link}")
        expect(page.locator("#notice")).to_have_text("The link names no single finding of this report.")
        assert shown(page) == FOLDED


def test_any_address_is_harmless_and_any_search_survives_it(show):
    page = show(RANKED)
    names = ["finding", "impact", "family", "check", "status", "order", "hide", "row", "column", "unfold"]

    @settings(max_examples=8)
    @given(st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1).map("?{}".format))
    @example(MARKUP)
    @example("__proto__")
    @example('"] , * %E0%A4% + &search=#')
    def check(text):
        follow(page, "#%&__proto__=1&" + "&".join(f"{name}={quote(text)}" for name in names))
        assert shown(page) == FOLDED
        page.fill("#search", text)
        shared = address(page)
        follow(page, "#")
        page.goto(shared)
        assert page.input_value("#search") == text

    check()
    expect(page.locator("img")).to_have_count(0)
    assert page.evaluate("window.ran") is None


def test_a_hostile_family_can_be_chosen_and_shared(show):
    pair = [ranked(name, "crash", HOSTILE) for name in "ab"]
    page = show(probe_report(*pair, ranked("c", "crash", "__proto__"), cells={"paddle.mm": "failed passed"}))
    expect(page.locator(".heading strong")).to_contain_text(MARKUP)
    page.click("#finding-a button")
    page.reload()
    assert shown(page) == ["a", "b"]
    expect(page.locator("img")).to_have_count(0)


def test_a_cell_says_how_many_of_its_cases_ran(show):
    cells = {"all": "passed", "some": "passed", "bad": "failed", "shy": "refused", "none": "not_run"}
    counts = {"all": (1, 1), "some": (2, 9), "bad": (3, 4), "shy": (5, 6), "none": (0, 7)}
    gaps = tuple(Gap(GapKind.NOT_RUN, why, rule="empty", api="bad") for why in ("too slow", "random"))
    page = show(replace(with_counts(probe_report(cells=cells), counts), gaps=gaps))
    for name, looks in {
        "all, empty: passed, 1 of 1 case ran": "passed",
        "some, empty: partly checked, 2 of 9 cases ran": "partial",
        "bad, empty: failed, 3 of 4 cases ran. Not run: too slow; random": "failed incomplete",
        "shy, empty: refused cleanly, 5 of 6 cases ran": "refused incomplete",
        "none, empty: not run, 0 of 7 cases ran: no casts": "not_run",
    }.items():
        expect(page.get_by_role("gridcell", name=name, exact=True)).to_have_class(looks)
    page.select_option("#status", "incomplete")
    expect(page.locator("tbody th:visible")).to_have_text(["bad", "shy"])


def test_the_map_is_one_tab_stop_and_keys_reach_each_reason(show):
    page = show(RANKED)
    focused, press = page.locator(":focus"), page.keyboard.press
    page.locator("#status").press("Tab")
    expect(focused).to_have_accessible_name("paddle.mm")
    for key, name in [
        ("ArrowUp", "paddle.mm"),
        ("End", "paddle.mm, amp: passed"),
        ("ArrowDown", "paddle.mv, amp: not run: no casts"),
        ("PageDown", "paddle.qr, amp: refused cleanly"),
        ("Control+Home", "paddle.mm"),
        ("Control+End", "paddle.qr, amp: refused cleanly"),
        ("ArrowLeft", "paddle.qr, empty: failed"),
    ]:
        press(key)
        expect(focused).to_have_accessible_name(name)
        expect(page.locator("#reason")).to_have_text(name)
    assert "#" not in address(page)
    press("Enter")
    assert shown(page) == [CRASH, "4fe0"]
    press("Escape")
    assert shown(page) == FOLDED
    press("Tab")
    expect(page.locator("#findings :focus")).to_have_count(1)
    page.select_option("#status", "not_run")
    page.locator("#status").press("Tab")
    expect(focused).to_have_accessible_name("paddle.mv")


def test_the_keys_never_leave_a_cell_under_the_headings(show):
    page = show(probe_report(cells={f"paddle.f{number:03}": "passed passed" for number in range(100)}))
    page.locator("#status").press("Tab")
    for key in ("Control+End", *["PageUp"] * 5):
        page.keyboard.press(key)
    headings = page.locator("thead").bounding_box()
    assert page.locator(":focus").bounding_box()["y"] >= headings["y"] + headings["height"]


def test_the_legend_is_whole_in_a_narrow_window(show):
    statuses = ("failed passed", "refused not_run", "passed not_applicable")
    cells = {f"paddle.nn.functional.{'long_' * 9}{number}": statuses[number % 3] for number in range(90)}
    family = [ranked(name, "crash", "a long name " * 9, next(iter(cells))) for name in "ab"]
    report = with_counts(probe_report(*family, cells=cells), dict.fromkeys(list(cells)[:3], (1, 2)))
    page = show(replace(report, summary={**report.summary, "checks": ["empty", "amp", *"abcdefghijklmno"]}))
    page.set_viewport_size({"width": 400, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    keys = [key.bounding_box() for key in page.locator(".key").all()]
    top_of_map = page.locator("#map .scroll").bounding_box()["y"]
    assert len(keys) == 7
    assert all(key["x"] + key["width"] <= 400 and key["y"] + key["height"] <= top_of_map for key in keys)
