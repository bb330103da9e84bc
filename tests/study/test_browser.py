"""The report in a real browser."""

import shutil

import pytest

import minis2s
from tests.study.conftest import speller


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Open some HTML. At the end there must have been no error, no dialog and no other request."""
    page, path, complaints = browser.new_page(), tmp_path / "report.html", []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, complaints.append)
    page.on("request", lambda r: r.url == path.as_uri() or complaints.append(r.url))

    def show(text):
        path.write_text(text, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert not complaints


def test_text_stays_text_in_a_file_and_in_a_notebook(show):
    source, target = '</script><!--<b>&amp;"$data', "<img src=x onerror=alert(1)>你好"
    report = minis2s.inspect(speller(letters=source + target), source, target)
    for in_notebook in (False, True):
        page = show('<meta charset="utf-8">' + report._repr_html_() if in_notebook else report.html)
        frame = page.frames[-1]
        assert frame.locator("dd").all_inner_texts()[:2] == [source, target]
        assert frame.locator("img, dd b").count() == 0
