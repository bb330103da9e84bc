"""The report in a real browser."""

import shutil

import numpy as np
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


def numbers(texts):
    return [float(text.replace("−", "-")) for text in texts]


def views(page):
    return [view.get_attribute("data-view") for view in page.locator("section").all()]


def test_choosing_a_token_shows_its_own_gradient(show):
    translator = speller()
    page = show(minis2s.inspect(translator, "abca", "fd").html)

    def assert_shows(token):
        found = minis2s.trace(translator, "abca", "fd", token=token).encoder
        for state, gradient in (("h", found.gradients["h"]), ("c", found.carried["c"])):
            cells = page.locator(f'[data-at^="encoder 0 {state}"]')
            norms = np.linalg.norm(gradient[0], axis=1)
            titles = [cell.get_attribute("title").split()[-1] for cell in cells.all()]
            assert numbers(titles) == pytest.approx(norms, rel=1e-3)
            assert numbers(cells.all_inner_texts()) == pytest.approx(np.log10(norms), abs=0.051)

    page.click('[data-token="0"]')
    assert_shows(0)
    assert page.locator('[data-at="decoder 1 h 1"]').inner_text() == ""
    page.keyboard.press("ArrowRight")
    assert_shows(1)
    page.select_option('[data-part="token"]', label="all together")
    assert_shows(None)


def test_stepping_through_shows_the_traced_numbers_beside_finite_differences(show, translator):
    page = show(minis2s.inspect(translator, "ab", "f", unit=1).html)
    found = minis2s.trace(translator, "ab", "f")
    page.focus('[data-part="next"]')
    seen = set()
    for _ in range(int(page.get_attribute('[data-part="position"]', "max")) + 1):
        side, layer, step, _ = page.inner_text('[data-part="place"]').split(", ")
        side_trace = getattr(found, side)
        at = side_trace.layers.index(layer.removeprefix("layer ")), int(step.split()[1]), 1
        for line in page.locator("[data-result]").all_inner_texts():
            equation, result, measured, verdict, _ = line.split("\t")
            expected = side_trace.gradients[equation.split()[0][1:]][at]
            assert numbers([result, measured]) == pytest.approx([expected] * 2, rel=1e-4, abs=1e-9)
            assert verdict in ("agrees", "too small to measure")
            assert "NaN" not in equation
        seen.add((side, at))
        page.keyboard.press("Enter")
    assert len(seen) == 4 * len(found.encoder.layers) + 2 * len(found.decoder.layers)
    page.click('[data-part="undo"]')
    assert page.inner_text('[data-part="count"]') == f"{len(seen) - 1} of {len(seen)}"


def test_the_maps_and_the_predictions_hold_the_traces_numbers(show):
    translator = speller(attention="dot", hidden=32)
    translator.model.params.flat[...] *= 2  # so that some gates saturate
    page = show(minis2s.inspect(translator, "abca", "fd").html)
    found = minis2s.trace(translator, "abca", "fd")
    assert views(page) == ["flow", "walk", "gates", "attention", "predictions"]

    page.select_option('[data-part="layer"]', label="decoder, layer 1")
    pixels = page.locator('[data-gate="f"] canvas').evaluate(
        "canvas => [...canvas.getContext('2d').getImageData(0, 0, 32, 3).data]"
    )
    orange = (np.reshape(pixels, (3, 32, 4)) == [230, 159, 0, 255]).all(axis=2)
    forget = found.decoder.values["f"][1]
    assert (forget > 0.96).any()
    assert orange[forget > 0.96].all()
    assert not orange[forget < 0.94].any()

    cells = page.locator('[data-part="attention"] td').all()
    weights = numbers(cell.get_attribute("title").split()[-1] for cell in cells)
    assert weights == pytest.approx(found.attention.ravel(), rel=1e-3)
    losses = page.locator('[data-part="predictions"] td.number').all_inner_texts()
    assert numbers(losses) == pytest.approx(found.losses, rel=1e-2)


def test_a_run_folder_has_training_curves(show, trained_run):
    page = show(minis2s.inspect(trained_run, "One, two.").html)
    assert views(page) == ["flow", "walk", "gates", "predictions", "curves"]
    assert page.locator('[data-part="curves"] circle').count() == 2 * 4
    assert "eins, zwei!" in page.inner_text("dl")


def test_text_stays_text_in_a_file_and_in_a_notebook(show):
    source, target = '</script><!--<b>&amp;"$data', "<img src=x onerror=alert(1)>你好"
    report = minis2s.inspect(speller(letters=source + target), source, target)
    for in_notebook in (False, True):
        page = show('<meta charset="utf-8">' + report._repr_html_() if in_notebook else report.html)
        frame = page.frames[-1]
        assert frame.locator("dd").all_inner_texts()[:2] == [source, target]
        assert frame.locator("img, b").count() == 0
