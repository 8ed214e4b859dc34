"""The report's scripts, in real browsers."""

import re
from itertools import combinations
from xml.etree import ElementTree

import pytest

from simulflow.traces.outputs import OutputHistory
from simulflow.traces.trace import Trace
from tests.support.browsers import open_browser_page
from tests.support.reports import MARKUP, build_results, build_run, build_two_system_runs

all_browsers = pytest.mark.parametrize(
    "browser_context", ["chromium", "firefox"], indirect=True, scope="module"
)
chromium_only = pytest.mark.parametrize(
    "browser_context", ["chromium"], indirect=True, scope="module"
)


@pytest.fixture(scope="module")
def browser_context(request):
    """Each browser is launched once. Its logged errors fail the last test that uses it."""
    with open_browser_page(request.param, allow_outage=False) as first_page:
        yield first_page.context


@pytest.fixture
def page(browser_context):
    with browser_context.new_page() as page:
        yield page


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory):
    return build_results(
        tmp_path_factory.mktemp("report"), build_two_system_runs(), with_plots=True
    )


@chromium_only
def test_replay_renders_long_lines_and_unspaced_scripts(tmp_path, page):
    from playwright.sync_api import expect

    outputs, text = OutputHistory(), ""
    for index in range(10_000):
        outputs.append(f"{text}😀")
        text += f"w{index % 97} "
    final = "联合国（UN）在 2024年开会 วันนี้เราจะไป"
    traces = [
        Trace(" ".join(["wort"] * 10_000), outputs, text),
        Trace("说 UN了", ["联合", "联", final], final),
    ]
    directory = build_results(tmp_path, {"a": {"a": {"default": traces}}})
    assert (directory / "report.html").stat().st_size < 400_000
    page.goto((directory / "report.html").as_uri())
    output = page.locator("#replay-runs .output")
    expect(output.locator("ins")).to_have_text([f"w{9998 % 97}"])
    page.locator("#replay-number").fill("2")
    expect(output).to_have_text(final)
    expect(page.locator("#replay-source")).to_have_text("说 UN了")


@all_browsers
def test_verdict_is_first_section_and_table_is_sortable(results_directory, page):
    page.goto((results_directory / "report.html").as_uri())
    verdict = page.locator("section").first.inner_text()
    assert "good_one is the best system. It scores 100.0 BLEU" in verdict
    assert re.search(r"runner-up, plain, is \+.* which is more than chance", verdict)
    table = page.locator(".panel table").first
    for expected in (["good_one", "plain"], ["plain", "good_one"]):
        table.locator("th button", has_text="BLEU").click()
        assert table.locator("td .name").all_inner_texts() == expected
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@all_browsers
def test_plot_labels_do_not_overlap_and_link_to_rows(results_directory, page):
    page.goto((results_directory / "report.html").as_uri())
    plot = page.locator(".panel figure").first
    boxes = [label.bounding_box() for label in plot.locator("a.label text").all()]
    assert len(boxes) == 4
    for a, b in combinations(boxes, 2):
        assert abs(a["x"] - b["x"]) >= a["width"] or abs(a["y"] - b["y"]) >= a["height"]
    plot.locator("a.label text").last.click()
    row = page.locator("tr:target")
    assert row.is_visible() and row.inner_text().split()[:3] == ["4", "good_one", "mask=1"]


@all_browsers
def test_replay_marks_edits_and_escapes_markup(results_directory, page):
    from playwright.sync_api import expect

    page.goto((results_directory / "report.html").as_uri())
    page.locator("#ranking-system").select_option("good_one")
    expect(page.locator("#ranking-rows tr").first.locator(".numeric")).to_have_text(["151", "3"])
    page.locator("#ranking-rows a").first.click()
    expect(page.locator("#replay-number")).to_have_value("151")
    expect(page.locator("#replay-source")).to_contain_text(MARKUP)
    page.locator("#replay-step").fill("2")
    page.locator("#replay-forward").click()
    expect(page.locator("#replay-time")).to_have_text("3 of 3 words")
    outputs = page.locator("#replay-runs .output:visible")
    expect(outputs).to_have_count(2)
    expect(outputs.last.locator("del")).to_have_text([MARKUP, "ran", "off"])
    expect(outputs.last.locator("ins")).to_have_text(["cat", "150", "sat", "down", "here"])
    page.keyboard.press("ArrowLeft")
    page.locator("#replay-all").check()
    expect(outputs).to_have_count(4)
    expect(page.locator("#replay-time")).to_have_text("2 of 3 words")
    page.locator("#replay-find").fill("CAT 17 ")
    page.locator("#replay-find").press("Enter")
    expect(page.locator("#replay-reference")).to_have_text("the cat 17 sat down here")
    page.locator("#replay-number").fill("999")
    expect(page.locator("#replay-reference")).to_have_text("the cat 229 sat down here")
    expect(page.locator("#replay-number")).to_have_value("230")
    assert page.evaluate("window.ran") is None and not page.locator("img").count()


@chromium_only
def test_ranking_uses_system_difference_and_text_direction(tmp_path, page):
    from playwright.sync_api import expect

    runs = {"a": {"a": build_run(3)}, "b": {"b": build_run(2)}}
    page.goto((build_results(tmp_path, runs, source_language="ar") / "report.html").as_uri())
    page.locator("#ranking-score").select_option("chrf")
    page.locator("#ranking-baseline").select_option("b")
    expect(page.locator("#ranking-rows a").first).to_have_text("um 2")
    expect(page.locator("#ranking-rows a").first).to_have_css("direction", "rtl")
    expect(page.locator("#replay-source")).to_have_css("direction", "rtl")
    expect(page.locator("#replay-reference")).to_have_css("direction", "ltr")


@chromium_only
def test_exports_match_downloads(results_directory, page):
    table = (results_directory / "exports/test-translation.tex").read_text()
    assert r"one & $100.0_{\pm 0.0}$ &" in table and "Minus plain" in table
    page.goto((results_directory / "report.html").as_uri())
    for link, name in (("The table as LaTeX", ".tex"), ("SVG", "-laal.svg"), ("PDF", "-laal.pdf")):
        with page.expect_download() as download:
            page.get_by_role("link", name=link).first.click()
        stored = results_directory / f"exports/test-translation{name}"
        assert download.value.path().read_bytes() == stored.read_bytes()
    plot = ElementTree.parse(results_directory / "exports/test-translation-ncne.svg").getroot()
    assert float(plot.get("width").removesuffix("pt")) <= 219
