import errno
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import minis2s
from minis2s.cells import CELLS
from minis2s.cli import output
from minis2s.data.vocabulary import Vocabulary
from minis2s.layers import LSTM
from minis2s.model import budget
from minis2s.study.report import MAX_TOKENS
from tests.study.conftest import STUDENTS, speller


def page_data(page):
    return json.loads(re.search(r'data-part="data">(.*?)</script>', page.html)[1])


def lines_of(data):
    """From the last loop's last step backwards."""
    steps = [lines for loop in data["loops"] for lines in loop["walk"]]
    return [line for lines in reversed(steps) for line in lines.values()]


def assert_all_measured_alike(lines):
    assert lines
    for line in lines:
        assert line["measured"] == pytest.approx(line["result"], rel=1e-5, abs=1e-9)
        assert line["verdict"] in ("agrees", "too small to measure")


def test_each_result_equals_its_finite_difference(translator):
    data = page_data(minis2s.inspect(translator, "abca", "fd"))
    config = translator.model.config
    steps = sum(len(loop["walk"]) for loop in data["loops"])
    assert steps == config.layers * (3 + 6 * config.directions("encoder"))
    assert_all_measured_alike(lines_of(data))


@pytest.mark.parametrize("scale", [1, 6])
def test_each_printed_equation_gives_its_result_even_where_gates_saturate(translator, scale):
    translator.model.params.flat[...] *= scale
    for line in lines_of(page_data(minis2s.inspect(translator, "abca", "fd"))):
        by_hand = eval(line["numbers"], {"tanh": np.tanh})
        assert by_hand == pytest.approx(line["result"], rel=2e-3, abs=1e-300)


def test_dy_is_zero_at_the_top_of_an_encoder_without_attention():
    data = page_data(minis2s.inspect(speller(bidirectional=True), "abca", "fd", unit=2))
    for loop in data["loops"]:
        top_of_encoder = loop["name"].startswith("encoder, layer 1")
        assert {lines["h"]["numbers"][:4] == "0 + " for lines in loop["walk"]} == {top_of_encoder}
        assert loop["unit"] == 2


@pytest.mark.parametrize("entries", [1, 10**9])
def test_the_picture_holds_the_norms_of_each_tokens_trace(translator, monkeypatch, entries):
    monkeypatch.setattr(budget, "BATCH_BYTES", entries)
    flows = page_data(minis2s.inspect(translator, "ab", "f", truncate=3))["flow"]
    for token, flow in zip([0, 1, None], flows, strict=True):
        found = minis2s.trace(translator, "ab", "f", token=token, truncate=3)
        for side, traced in (("encoder", found.encoder), ("decoder", found.decoder)):
            carried = np.stack(list(traced.carried.values()), axis=1)
            for shown, vectors in [
                (flow[side]["dh"], traced.gradients["h"]),
                (flow[side]["dnext"], carried),
                (flow[side]["dx"][0], traced.dembeddings),
            ]:
                np.testing.assert_allclose(shown, np.linalg.norm(vectors, axis=-1), rtol=1e-6)


def test_with_truncation_the_cuts_account_for_every_disagreement(translator):
    data = page_data(minis2s.inspect(translator, "abca", "fdd", truncate=2))
    verdicts = [line["verdict"] for line in lines_of(data)]
    assert verdicts[0] == "agrees"
    assert "truncated" in verdicts
    assert "differs" not in verdicts


@pytest.mark.usefixtures("own_cells")
@pytest.mark.parametrize("cell", STUDENTS)
def test_a_students_lstm_has_our_gates_and_equations(cell):
    ours = page_data(minis2s.inspect(speller(), "abca", "fd"))
    theirs = page_data(minis2s.inspect(speller(cell=cell), "abca", "fd"))
    assert theirs["loops"][0]["equations"] == ours["loops"][0]["equations"]
    assert list(theirs["loops"][0]["gates"]) == list("ifgo")
    assert_all_measured_alike(lines_of(theirs))
    assert not any("expected" in line for line in lines_of(theirs))


@pytest.mark.usefixtures("own_cells")
@pytest.mark.parametrize("truncate", [0, 2])
def test_the_line_that_a_student_got_wrong_is_the_first_to_differ(truncate):
    page = minis2s.inspect(speller(cell="forgets f"), "abca", "fd", truncate=truncate)
    *right, wrong = page_data(page)["loops"][-1]["walk"][-1].values()
    assert_all_measured_alike(right)
    assert wrong["verdict"] == "differs"
    assert wrong["expected"] == pytest.approx(wrong["measured"], rel=1e-5)


@pytest.mark.usefixtures("own_cells")
def test_a_cell_that_mixes_its_units_and_has_weights_agrees_with_finite_differences():
    data = page_data(minis2s.inspect(speller(cell="normalised", bidirectional=True), "abc", "fd"))
    equations = data["loops"][0]["equations"]
    assert list(equations) == ["h", "c_next", "zi", "zf", "zg", "zo", "h_prev", "c_prev"]
    assert_all_measured_alike(lines_of(data))
    own_weights = [weight for loop in data["loops"] for weight in loop["cellWeights"]]
    assert len(own_weights) == 6
    assert_all_measured_alike(own_weights)


def test_an_exploding_gradient_is_not_taken_for_a_bug():
    translator = speller(cell="rnn", layers=1, hidden=128)
    data = page_data(minis2s.inspect(translator, "abc" * 10, "fd"))
    verdicts = {line["verdict"] for line in lines_of(data)}
    assert "too steep to measure" in verdicts
    assert "differs" not in verdicts


def test_a_gradient_that_is_not_finite_is_refused(monkeypatch):
    def backward(dstate, cache):
        return LSTM.backward((np.nan * dstate[0], dstate[1]), cache)

    monkeypatch.setitem(CELLS, "nan", LSTM._replace(backward=backward))
    with pytest.raises(minis2s.InputError, match="not finite"):
        minis2s.inspect(speller(cell="nan"), "abc", "fd")


def test_a_hand_built_model_is_inspected_with_ids():
    data = page_data(minis2s.inspect(speller().model, [4, 5], np.array([6]), unit=np.int64(1)))
    assert (data["source"], data["target"], data["targets"]) == ("4 5", "6", ["6", "<eos>"])


def test_only_a_model_with_its_initial_weights_is_called_untrained(trained_run):
    translator = minis2s.load(trained_run)
    assert page_data(minis2s.inspect(translator, "One, two."))["notices"] == []
    translator.model = minis2s.Seq2Seq(translator.model.config)
    assert "untrained" in page_data(minis2s.inspect(translator, "One", "eins"))["notices"][0]


def test_a_reversed_source_is_announced_and_shown_as_the_encoder_reads_it():
    translator = speller()
    tokens = translator.source_vocab.tokens
    translator.source_vocab = Vocabulary(tokens, "char", lowercase=False, reverse=True)
    data = page_data(minis2s.inspect(translator, "abc", "fd"))
    assert (data["source"], data["encoder"]["tokens"]) == ("abc", ["<sos>", *"cba", "<eos>"])
    assert "reads its source backwards" in data["notices"][0]


def test_a_damaged_checkpoint_does_not_stop_the_report(trained_run, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    (run / "last.safetensors").write_bytes(b"cut off")
    assert len(page_data(minis2s.inspect(run, "One, two."))["training"]["epochs"]) == 4


def test_the_command_writes_the_page(cli, trained_run, tmp_path):
    result = cli("inspect", trained_run, "One, two.", "--truncate", 2, "--out", "page.html")
    assert (result.status, result.out) == (0, "page.html\n")
    assert (tmp_path / "page.html").read_text("utf-8") == minis2s.inspect(
        trained_run, "One, two.", truncate=2
    ).html


def test_a_long_report_shows_its_progress(cli, trained_run, monkeypatch):
    assert "inspecting" not in cli("inspect", trained_run, "One", "--out", "page.html").err
    monkeypatch.setattr(budget, "BATCH_BYTES", 1)
    monkeypatch.setattr(output, "SECONDS_BETWEEN_LINES", 0)
    result = cli("inspect", trained_run, "One", "--out", "page.html")
    percent = [int(found) for found in re.findall(r"inspecting, (\d+)%", result.err)]
    assert percent == sorted(percent)
    assert percent[-1] == 100
    assert max(np.diff([0, *percent])) < 15


def test_a_full_disk_leaves_the_old_report_whole(cli, trained_run, tmp_path, monkeypatch):
    def write_half(path, text, encoding):
        path.write_bytes(text[: len(text) // 2].encode())
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "page.html").write_text("the old report")
    monkeypatch.setattr(Path, "write_text", write_half)
    result = cli("inspect", trained_run, "One", "--out", "page.html")
    assert result.status == 1
    assert "cannot write page.html: No space left on device" in result.err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the old report"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["one " * (MAX_TOKENS + 1), "--out", "a.html"], f"at most {MAX_TOKENS}"),
        (["one", "eins " * 5000, "--out", "a.html"], "target has 5,000 tokens"),
        (["", "--out", "a.html"], "blank"),
        (["one", "--unit", "64", "--out", "a.html"], "from 0 to 63"),
        (["one", "--truncate", "-1", "--out", "a.html"], "at least 0"),
        (["one", "--out", "model.safetensors"], "must end in one of .html"),
        (["one", "--out", "nowhere/a.html"], "no folder"),
    ],
)
def test_bad_input_is_refused(cli, trained_run, tmp_path, arguments, cause):
    result = cli("inspect", trained_run, *arguments)
    assert result.status == 2
    assert cause in result.err
    assert not list(tmp_path.iterdir())
