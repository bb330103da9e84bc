"""The report in real browsers: both of them, wide and narrow, in light and dark.

`make test` has each of these six once, and `make test-full` crosses them.
"""

import itertools
import re
import shutil

import numpy as np
import pytest

import minis2s
from minis2s.training.run_folder import STEPS, read_log
from tests.helpers import sampled
from tests.study import browsers
from tests.study.conftest import speller
from tests.study.reader import Reader
from tests.study.reports import (
    LONG_SOURCE,
    LONG_TARGET,
    MARKUP,
    SOURCE,
    TARGET,
    WORDS,
    mixed_tape,
    report_files,
    saturated_speller,
    wide_speller,
    wordy_speller,
)

BROWSERS = {
    "chromium": (browsers.chromium, "playwright"),
    "firefox-esr": (browsers.firefox, "websockets"),
}


@pytest.fixture(scope="module")
def report(tmp_path_factory, trained_run, numbers):
    return report_files(tmp_path_factory.mktemp("reports"), trained_run, numbers)


SETTINGS = [f"{name} {theme}" for name, theme in itertools.product(BROWSERS, ["light", "dark"])]


@pytest.fixture(scope="module", params=sampled(SETTINGS, ["chromium dark", "firefox-esr light"]))
def browser(request, tmp_path_factory):
    name, theme = request.param.split()
    start, driver = BROWSERS[name]
    pytest.importorskip(driver, reason=f"{driver} is not installed")
    if not (program := shutil.which(name)):
        pytest.skip(f"{name} is not installed")
    with start(program, theme, tmp_path_factory.mktemp("profile")) as started:
        started.theme = theme
        yield started


@pytest.fixture(params=sampled(["usual width", "other width"], ["usual width"]))
def reader(request, browser, report):
    """At the end there must have been no error, no dialog and no request."""
    browser.complaints.clear()
    is_narrow = (browser.theme == "dark") == (request.param == "usual width")
    browser.resize(390 if is_narrow else 1280)
    yield Reader(browser, report)
    assert not browser.complaints


def test_the_picture_shows_the_chosen_tokens_gradient_on_each_path_and_at_each_input(reader):
    def assert_shows(token):
        found = minis2s.trace(saturated_speller(), SOURCE, TARGET, token=token).encoder
        for state, carried in found.carried.items():
            paths = f"""all('[data-path^="encoder 0 {state}"]')"""
            shown = reader.js(f"{paths}.map((path) => +path.dataset.norm)")
            assert shown == pytest.approx(np.linalg.norm(carried[0], axis=1), rel=1e-5)
        norms = np.linalg.norm(found.dembeddings, axis=1)
        assert reader.numbers('[data-input^="encoder"]') == pytest.approx(norms, rel=0.05)
        best = norms.argmax()
        figure = reader.texts('[data-input^="encoder"]')[best]
        assert f"“{found.tokens[best]}” (step {best}), with {figure}" in reader.text("flow-summary")

    reader.open("saturated")
    reader.point('.outputs [data-token="0"]', click=True)
    assert_shows(0)
    assert reader.texts('[data-input="decoder 1"]') == ["0"]
    reader.press("ArrowRight")
    assert_shows(1)
    reader.choose("token", 3)
    assert_shows(None)


def test_the_bars_of_the_source_and_of_the_target_have_one_scale(reader):
    reader.open("untrained")
    reader.choose("token", 9)
    norms = np.array(reader.numbers("[data-input]"))
    assert norms[:6].max() < norms.max() / 10
    bars = reader.js('all(".bars .bar").map((bar) => bar.getBoundingClientRect().height)')
    assert np.divide(bars, max(bars)) == pytest.approx(norms / norms.max(), rel=0.1, abs=0.005)
    shades = reader.js('all(".shaded bdi").map((token) => token.style.background)')
    assert len(set(shades)) > 2  # so the source's tokens can still be compared


def test_a_cells_numbers_appear_beside_the_pointer_even_at_the_windows_edge(reader):
    reader.open("saturated")
    for block in ("center", "end"):
        at = reader.point('[data-cell="encoder 1 2"]', down=0.9, block=block)
        assert reader.tip_beside(*at).startswith("encoder, layer 1, step 2, fed “b”")
    at = reader.point('[data-cell="decoder 0 2"]')
    assert reader.tip_beside(*at).startswith("decoder, layer 0, step 2")
    reader.point("h1")
    assert reader.text("tip") == ""


def test_the_steps_can_be_worked_by_hand_and_one_hands_its_gradient_to_the_next(reader):
    reader.open("saturated")
    reader.assert_readable()
    steps = reader.js("""[...Array(18)].map(() => {
      const read = (selector) => all(selector).map((node) => node.textContent);
      const step = ["[data-part=place]", ".numbers", ".result", ".check b"].map(read);
      one("[data-part=next]").click();
      return step;
    })""")
    as_python = str.maketrans({"−": "-", "·": "*", "²": "**2"})
    dc_prev, unit = None, None
    for (place,), equations, results, verdicts in steps:
        equations = [text.translate(as_python) for text in equations]
        results = [float(text.translate(as_python)) for text in results]
        by_hand = [eval(equation, {"tanh": np.tanh}) for equation in equations]
        assert by_hand == pytest.approx(results, rel=3e-3, abs=1e-300)
        assert set(verdicts) <= {"✓ agrees", "too small to measure"}
        if not re.match("decoder, layer ., step 2", place):  # there a layer's walk begins
            assert eval(equations[1].split(" + ")[-1]) == pytest.approx(dc_prev, rel=2e-3)
            assert place.split()[-1] == unit
        dc_prev, unit = results[-1], place.split()[-1]
    assert any("0.9999" in equation for _, equations, *_ in steps for equation in equations)
    reader.focus('[data-part="undo"]')
    reader.press("Enter")
    assert reader.text("count") == "17 of 18"


def test_the_jacobians_and_the_shares_of_dw_hh_are_those_of_the_trace(reader):
    translator = saturated_speller()
    traces = [minis2s.trace(translator, SOURCE, TARGET, token=token) for token in range(3)]
    reader.open("saturated")
    reader.choose("summed-layer", 1)
    whole = traces[0].encoder.jacobian(5, 0, layer=1)
    radii = [
        abs(np.linalg.eigvals(block)).max() for block in (whole[:12, :12], whole[12:, 12:], whole)
    ]
    summary = reader.text("jacobians-summary").replace("−", "-")
    shown = re.match(r"Over 5 steps, it is (\S+) from h .*, (\S+) from c .*, (\S+) for", summary)
    assert [float(text) for text in shown.groups()] == pytest.approx(radii, rel=0.05)

    shares = [np.concatenate([t.encoder.dweight_hh(1), t.decoder.dweight_hh(1)]) for t in traces]
    norms = np.linalg.norm(shares, axis=(2, 3))
    at = reader.point('[data-part="shares"] [data-row="2"] td:nth-of-type(4)')
    norm = float(reader.tip_beside(*at).split()[-1].replace("−", "-"))
    assert norm == pytest.approx(norms[2, 3], rel=0.005)

    # By the keyboard, down from curve to curve: the encoder's, the decoder's, and both together.
    reader.point("h1")
    reader.focus('[data-part="windows"] figure > svg')
    reader.press(*["ArrowRight"] * 4)
    inside = np.tril(np.triu(norms, 7 - 5), 6)
    for steps in (slice(6), slice(6, 9), slice(9)):
        assert "in a window of 5 steps" in reader.text("tip")
        kept = 100 * inside[:, steps].sum() / norms[:, steps].sum()
        assert float(reader.text("tip").split()[-1]) == pytest.approx(kept, rel=1e-3)
        reader.press("ArrowDown")


def test_under_truncation_a_window_is_of_the_uncut_gradient_and_the_map_has_the_cuts(reader):
    def norms(truncate):
        found = [
            minis2s.trace(speller(layers=1), SOURCE, "fedcbafed", token=t, truncate=truncate)
            for t in range(10)
        ]
        shares = [np.concatenate([t.encoder.dweight_hh(), t.decoder.dweight_hh()]) for t in found]
        return np.linalg.norm(shares, axis=(2, 3))

    uncut, cut = norms(0), norms(4)
    reader.open("truncated")
    shown = re.findall(r"(\d+)% for both together", reader.text("windows-summary"))
    window = np.tril(np.triu(uncut, 7 - 4), 6)
    assert shown == [f"{100 * part.sum() / uncut.sum():.0f}" for part in (window, cut)]
    row = '[data-part="shares"] [data-row="9"]'
    assert reader.js(f"all('{row} .after-cut').map((td) => td.cellIndex - 1)") == [4, 10, 14]
    assert [text == "0" for text in reader.texts(f"{row} td")] == (cut[9] == 0).tolist()


def test_a_cell_that_does_not_use_w_hh_is_called_so(reader):
    for name in ("without zh", "gru"):
        reader.open(name)
        said = "does not use W_hh" in reader.on('[data-view="sums"]', "(view) => view.innerText")
        assert said == (name == "without zh")


def test_a_tape_shows_each_loop_in_its_own_order_and_every_step_can_be_read(reader):
    lstm, gru = mixed_tape().loops
    reader.open("tape")
    assert reader.views() == ["loops", "walk", "sums", "gates"]
    paths = reader.js("""all('[data-path^="loop 0 c"]').map((path) => +path.dataset.norm)""")
    assert paths[1:] == pytest.approx(np.linalg.norm(lstm.carried["c"][:, 1], axis=1), rel=1e-5)
    assert reader.js('all("[data-cut]").map((cut) => cut.dataset.cut)') == ["loop 1 150"]
    tip = reader.tip_beside(*reader.point('[data-cell="loop 1 170"]'))
    assert tip.startswith(f"loop 1, step 170, fed “{MARKUP[1].replace(' ', '␣')}”")
    assert float(tip.split()[-1]) == pytest.approx(np.linalg.norm(gru.dx[170, 1]), rel=0.01)
    assert reader.texts("img, dd b") == []

    reader.point('[data-part="loop-shares"] figure > svg', click=True)
    step, norm = re.search(r"step (\d+).*: (\S+)$", reader.text("tip")).groups()
    share = np.linalg.norm(lstm.only(1).dweight_hh()[int(step)])
    assert float(norm) == pytest.approx(share, rel=1e-3)
    reader.point("h1", click=True)
    reader.choose("position", 50)
    assert "A cut lies between this step and step 150" in reader.text("origins")
    reader.assert_readable()


def test_attention_keeps_its_headings_and_its_words_and_scrolls_to_the_chosen_row(reader):
    box = '[data-part="attention"]'
    reader.open("words")
    reader.choose("token", 31)
    reader.on(box, '(box) => box.scrollIntoView({ block: "center" })')
    strongest = minis2s.trace(wordy_speller(), " ".join(WORDS * 6), " ".join(WORDS * 11)).attention
    column = strongest[31].argmax() + 1
    assert reader.on(f'{box} [data-row="31"] td:nth-of-type({column})', "uncovered")
    assert reader.on(f"{box} thead th:nth-of-type({column})", "uncovered")
    is_cut = "(w) => w.scrollWidth > w.clientWidth + 1 || w.scrollHeight > w.clientHeight + 3"
    assert reader.js(f"all('{box} bdi').filter({is_cut}).length") == 0


def test_controls_and_pictures_agree_after_going_back(reader):
    def assert_agree():
        token, position, layer = reader.js(
            """[one("[data-part=token]").selectedIndex, one("[data-part=position]").valueAsNumber,
                one("[data-part=layer]").value]"""
        )
        assert reader.js('+one("[data-token]:checked").dataset.token') == token
        assert f"at step {token} is" in reader.text("flow-summary")
        assert reader.text("count").startswith(f"{position + 1} of")
        assert reader.on("canvas", "(map) => map.height") == (3 if "decoder" in layer else 6)

    reader.open("saturated")
    reader.point(".outputs [data-token]:not(:checked)", click=True)
    reader.choose("position", 7)
    reader.choose("layer", 3)
    assert_agree()
    reader.open("gru")
    reader.browser.back()
    reader.js("""new Promise((done) => {
      const wait = () => setTimeout(document.readyState === "complete" ? done : wait, 100);
      wait();
    })""")
    reader.load_checks()
    assert "lstm" in reader.text("pair")
    assert_agree()


def test_every_unit_of_a_gate_can_be_read_by_pointer_and_by_keyboard(reader):
    forget = minis2s.trace(wide_speller(), "a", "f").encoder.values["f"][0]
    canvas = '[data-gate="f"] canvas'

    def assert_reads(step, unit):
        mark = reader.on(".mark.pointed", "(mark) => mark.getBoundingClientRect().toJSON()")
        assert mark["width"] >= 8
        readout = reader.text("tip")
        assert readout.startswith(f"unit {unit}, step {step}, ")
        value = float(readout.split(" = ")[1])
        assert value == pytest.approx(forget[step, unit], rel=1e-3)
        assert 1 - value == pytest.approx(1 - forget[step, unit], rel=0.05)
        assert reader.on('[data-gate="f"] .mark', "uncovered")

    reader.open("wide")
    assert reader.texts('[data-gate="f"] .names div + div span') == ["0", "1", "2"]
    reader.focus('[data-gate="i"] canvas')
    reader.press("Tab", "ArrowDown", "ArrowRight", "ArrowRight")
    assert_reads(1, 2)
    assert "Scroll sideways" in reader.texts('[data-gate="f"] .map')[0]
    reader.tip_beside(*reader.point(canvas, 519.5 / 520, 2.5 / 3))
    assert_reads(2, 519)
    assert reader.on('[data-gate="f"] .shares', "uncovered")
    reader.point(canvas, 260.3 / 520, 0.5 / 3, click=True)
    assert_reads(0, 260)

    pixels = reader.on(canvas, "(c) => [...c.getContext('2d').getImageData(0, 0, 520, 3).data]")
    orange = (np.reshape(pixels, (3, 520, 4)) == [230, 159, 0, 255]).all(axis=2)
    assert orange.any()
    assert (orange == (forget > 0.95)).all()


def test_the_largest_loss_stands_out_and_unknown_tokens_are_explained(reader, trained_run):
    found = minis2s.trace(trained_run, "One, six.", "eins, drei!")
    worst = found.losses.argmax()
    reader.open("run")
    losses = [float(text.lstrip("▼ <")) for text in reader.texts("td.loss")]
    assert losses == pytest.approx(found.losses, abs=1e-3)
    assert [text[0] == "▼" for text in reader.texts("td.loss")].index(True) == worst
    assert reader.js('all(".guess").filter((g) => g.checkVisibility()).length') == 5 * len(losses)
    percent = reader.texts(".probability")[worst]
    shown = float(percent.rstrip("%").replace("−", "-"))
    assert shown == pytest.approx(100 * np.exp(-found.losses[worst]), rel=0.05, abs=0.05)
    assert f"at step {worst} is" in reader.text("flow-summary")

    assert "does not have “six”, so <unk>" in reader.text("notices")
    assert all(symbol in reader.text("symbols") for symbol in ("<unk>", "<sos>", "<eos>", "␣"))
    reader.assert_readable()
    paper = reader.on("html", "(page) => getComputedStyle(page).backgroundColor")
    assert (int(re.search(r"\d+", paper)[0]) < 40) == (reader.browser.theme == "dark")

    assert reader.views() == ["flow", "walk", "sums", "gates", "predictions", "curves"]
    edges = reader.js('all(".curves figure > svg").map((svg) => svg.getBoundingClientRect().right)')
    assert max(edges) <= reader.js("innerWidth")
    lines = reader.js(
        'all(".curves [data-line] path").map((line) => line.getAttribute("d").split("L").length)'
    )
    steps = len(read_log(trained_run, STEPS))
    assert lines == [
        steps,
        4,
        steps,
        2,
        steps,
        4,
    ]  # two losses, norm and limit, rate, clipped share


def test_the_training_view_shows_what_the_run_recorded(reader):
    reader.open("without steps")
    assert "Learning rate" not in reader.texts(".curves h3")
    assert reader.js('all(".curves figure:first-child [data-line] circle").length') == 2 * 4
    reader.open("planted")
    assert "planted bug “swapped-gates”" in reader.text("notices")
    assert "truncated BPTT, in chunks of 3" in reader.text("notices")


def test_an_untrained_model_is_called_so_and_gets_no_eos_that_it_never_produced(reader):
    reader.open("untrained")
    outputs = reader.texts(".outputs .token")
    assert "<eos>" not in outputs
    assert "untrained" in reader.text("notices")
    assert f"cut at the limit of {len(outputs)} tokens" in reader.text("notices")
    assert "curves" not in reader.views()
    assert reader.texts("details .legend span") == reader.js(
        'all("details [data-line]").map((line) => line.dataset.line)'
    )
    reader.assert_readable()


def test_a_gru_has_its_names_defined_and_truncation_has_its_cuts_drawn(reader):
    reader.open("gru")
    forward = reader.text("forward")
    assert "z = σ(zx_z + zh_z), the update gate" in forward
    assert "zx_n = the three blocks of x" in forward
    assert "zh_n = the three blocks of h_prev" in forward

    cuts = reader.js('all("[data-cut]").map((cut) => cut.dataset.cut)')
    assert [cut for cut in cuts if " 0 " in cut] == ["encoder 0 1", "encoder 0 3", "decoder 0 1"]
    reader.choose("position", 1)
    assert "A cut lies between this step and step 2" in reader.text("origins")
    assert set(reader.texts(".check b")) == {"✂ differs because of the cuts"}
    assert "finite differences disagree" in reader.texts('[data-view="walk"] .notice')[0]
    reader.assert_readable()


def test_a_users_cell_is_checked_line_by_line_and_weight_by_weight(reader):
    reader.open("forgets f")
    reader.choose("position", 5)
    reader.point('[data-part="first-wrong"]', click=True)
    assert reader.texts(".check b") == ["✓ agrees"] * 6 + ["✗ differs"]
    assert "but the cell returned" in reader.texts('[data-result="dc_prev"]')[0]
    reader.open("normalised")
    assert reader.texts("[data-weight] .check b") == ["✓ agrees"] * 4
    assert not reader.on('[data-part="first-wrong"]', "(button) => button.checkVisibility()")
    reader.assert_readable()


def test_a_truncated_report_opens_where_the_gradient_runs_into_a_cut(reader):
    reader.open("truncated")
    assert "at step 7 is" in reader.text("flow-summary")
    paths = """all('[data-path^="decoder 0 h"]')"""
    norms = reader.js(f"{paths}.map((path) => +path.dataset.norm)")
    assert [step for step, norm in enumerate(norms) if norm] == [4, 5, 6]
    assert reader.js("""one('[data-cut="decoder 0 3"]').getBoundingClientRect().x""") > 34
    reader.open("gru")  # the decoder's only later chunk has one step, so the first chunk is shown
    assert "at step 1 is" in reader.text("flow-summary")


def test_attention_starts_at_the_first_word_and_names_each_rows_strongest_token(reader):
    translator = speller(layers=1, bidirectional=True, attention="dot")
    found = minis2s.trace(translator, LONG_SOURCE, LONG_TARGET)
    box = '[data-part="attention"]'
    reader.open("long")
    assert reader.on(box, "(box) => [box.scrollLeft, box.scrollTop]") == [0, 0]
    scrolls = reader.on(box, "(box) => box.scrollWidth > box.clientWidth")
    assert scrolls or reader.js("innerWidth") > 390
    assert ("sideways" in reader.texts('[data-view="attention"] .scrolls')[0]) == scrolls
    strongest = [found.encoder.tokens[s] for s in found.attention.argmax(axis=1)]
    assert reader.texts(".strongest bdi") == strongest

    at = reader.point(f"{box} tbody tr:nth-child(21) td:nth-of-type(10)", across=0.95)
    weight = float(reader.tip_beside(*at).split()[-1].replace("−", "-"))
    assert weight == pytest.approx(found.attention[20, 9], rel=1e-3)


def test_a_row_of_any_view_chooses_the_token_of_all_views(reader):
    def assert_chosen(token):
        checked = reader.js('all("[data-token]:checked").map((button) => +button.dataset.token)')
        assert checked == [token] * 4
        assert f"at step {token} is" in reader.text("flow-summary")
        shaded = """all("[data-row]").filter((row) => getComputedStyle(row).backgroundColor
                    !== "rgba(0, 0, 0, 0)").map((row) => +row.dataset.row)"""
        assert set(reader.js(shaded)) == {token}

    reader.open("long")
    reader.point('[data-part="attention"] [data-row="5"] td', click=True)
    assert_chosen(5)
    reader.point('[data-part="shares"] [data-row="9"] td', click=True)
    assert_chosen(9)
    reader.point('[data-part="predictions"] [data-row="30"] .probability', click=True)
    assert_chosen(30)
    reader.focus('[data-part="attention"] :checked')
    reader.press("ArrowDown")
    assert_chosen(31)


def test_a_long_pair_keeps_its_headings_and_its_chosen_token_in_view(reader):
    reader.open("long")
    for token in (32, 20):
        reader.choose("token", token)
        reader.on('[data-part="unrolled"]', '(box) => box.scrollIntoView({ block: "center" })')
        for selector in (":checked", ".sides > :last-child > span", ".gutter span[style]"):
            assert reader.on(f".unrolled {selector}", "uncovered"), selector
    assert reader.js('runTogether("[data-input]")') == []
    assert reader.js('runTogether(".inputs .token")') == []
    assert reader.texts(".shaded bdi") == ["<sos>", *LONG_SOURCE, "<eos>"]
    assert reader.on(".gutter", "(names) => names.offsetWidth") < 30
    reader.assert_readable()


def test_the_keyboards_focus_never_hides_under_the_row_names(reader):
    if reader.js("innerWidth") > 900:
        reader.browser.resize(900)
    reader.open("long")
    reader.choose("token", 32)
    reader.focus("[data-token]:checked")
    for token in (24, 16, 8, 1):
        reader.press(*["ArrowLeft"] * (8 if token > 1 else 7))
        assert reader.js("+document.activeElement.dataset.token") == token
        assert reader.js("uncovered(document.activeElement)")
    reader.press("Tab")
    assert reader.on(".cell.pointed", "uncovered")


def test_text_stays_text_in_a_file_and_in_a_notebook(reader, tmp_path):
    reader.open("markup")
    assert reader.texts("dd")[:2] == list(MARKUP)
    assert reader.texts("img, dd b") == []

    text = reader.report("markup").read_text(encoding="utf-8")
    notebook = tmp_path / "notebook.html"
    frame = minis2s.study.report.Page(text)._repr_html_()
    notebook.write_text(f'<!doctype html><meta charset="utf-8">{frame}', encoding="utf-8")
    reader.browser.open(notebook)
    assert reader.js("[...document.body.children].map((frame) => frame.srcdoc)") == [text]
