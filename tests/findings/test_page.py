import os
import shutil
from dataclasses import replace
from pathlib import Path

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
from playwright.sync_api import expect, sync_playwright

from opvet.findings import Gap, GapKind, save_report

SCRIPT = "import paddle\n\n\ndef main():\n    print('</script> 池')\n"
PROBE = probe_report(
    api_finding("qr", repro="qr.py"),
    api_finding("mm", ("paddle.mm", "paddle.mv"), "amp", "warning"),
    cells={"paddle.qr": "failed not_run", "paddle.mm": "passed failed", "paddle.mv": "refused failed"},
    uncovered={"paddle.new": "no example"},
)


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
    page.on("request", lambda request: request.url.endswith("report.html") or problems.append(request.url))

    def open_page(report):
        save_report(report, "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_page
    page.close()
    assert not problems


def cell(page, api, column):
    return page.locator("tr", has_text=api).locator("td").nth(column)


def shown(page):
    return [
        card.get_attribute("id").removeprefix("finding-") for card in page.locator("article:visible").all()
    ]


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
