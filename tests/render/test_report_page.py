"""The page, in a real browser."""

import base64
import os
import re
import shutil
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

import fisherscope as fs
from fisherscope.render import report_plots
from fisherscope.render.figures import image
from tests.selection import tables

SCRIPT = "<script>document.title='ran'</script>"
LONG = "an_unbroken_and_very_long_column_name_" * 3
FORMULA = "~ `$x$` + `<i>[bold]体`"


@pytest.fixture(scope="module")
def report():
    frame = tables.table(family="categorical").replace({"y": {"u": "<b>u</b>"}}).assign(**{LONG: 1})
    frame[SCRIPT] = frame.c * frame.a
    frame.columns = ["$x$", "<i>[bold]体", "{{ 7 * 7 }}", "</title><u>y", LONG, SCRIPT]
    return fs.report(frame, "</title><u>y", models=["linear", FORMULA])


@pytest.fixture(scope="module")
def opened(report, tmp_path_factory):
    """Yield the open page, and every address and complaint that opening it caused."""
    path, events = tmp_path_factory.mktemp("page") / "report.html", []
    report.to_html(path)
    chromium = shutil.which("chromium")
    if chromium is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("chromium is not on the PATH. `make browser` installs it, as root and with apt.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(offline=True)
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto(path.as_uri())
        yield page, [event for event in events if event != path.as_uri()]
        browser.close()


def test_the_page_needs_nothing_else_and_shows_its_plots(opened):
    page, events = opened
    assert [event for event in events if not event.startswith("data:")] == []
    assert (
        page.evaluate("[...document.images].map(i => i.naturalWidth > 200 && !!i.alt)")
        == [True] * 4
    )


def test_the_page_shows_the_reports_numbers(opened, report):
    page, _ = opened
    assert page.inner_text("#recommendation") == report.recommendation
    rows = page.locator("table").first.locator("tbody tr").all_inner_texts()
    for row, model in zip(rows, report.models, strict=True):
        assert row.startswith(model.name)
        assert f"{model.log_loss:.4f}" in row
    assert page.locator("tr.chosen th").first.inner_text() == report.recommended


def test_names_stay_text_in_the_page(opened):
    page, _ = opened
    assert page.title() == "Which model predicts </title><u>y?"
    assert page.locator("script, i, u, b").count() == 0
    for name in (SCRIPT, "$x$", "<i>[bold]体", "{{ 7 * 7 }}", "<b>u</b>"):
        assert name in page.inner_text("main")


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_fits_the_screen(opened, width):
    page, _ = opened
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert min(image.bounding_box()["width"] for image in page.locator("img").all()) > 300


def test_names_stay_text_in_the_plots(opened, report):
    for encoded in re.findall(r"base64,([^\"]+)", opened[0].content()):
        assert any(
            FORMULA in t for t in ElementTree.fromstring(base64.b64decode(encoded)).itertext()
        )
    drawn = image(report_plots.overview(report, managed=False), "svg")
    assert list(ElementTree.fromstring(drawn).itertext()).count(FORMULA) == 3
