import json
import math
import re

import pytest

import minis2s
from minis2s.layers import GRU, CellGradients
from minis2s.study.report import MAX_TOKENS
from tests.study.conftest import speller


def page_data(page):
    return json.loads(re.search(r'data-part="data">(.*?)</script>', page.html)[1])


def test_each_equation_gives_the_traced_result_and_so_does_its_finite_difference(translator):
    data = page_data(minis2s.inspect(translator, "abca", "fd"))
    config = translator.model.config
    assert len(data["walk"]) == config.layers * (3 + 6 * config.directions("encoder"))
    for entry in data["walk"]:
        for name, (formula, _) in data["equations"].items():
            traced = entry["numbers"][f"d{name}"]
            computed = eval(formula, {"tanh": math.tanh, **entry["numbers"]})
            assert computed == pytest.approx(traced, rel=1e-4, abs=1e-7)  # of seven digits each
            assert entry["measured"][name] == pytest.approx(traced, rel=1e-5, abs=1e-9)


def test_dy_is_zero_at_the_top_of_an_encoder_without_attention():
    walk = page_data(minis2s.inspect(speller(bidirectional=True), "abca", "fd", unit=2))["walk"]
    for entry in walk:
        top_of_encoder = entry["side"] == "encoder" and entry["row"] >= 2
        assert (abs(entry["numbers"]["dy"]) < 1e-15) == top_of_encoder
        assert entry["unit"] == 2


def test_the_finite_differences_do_not_follow_a_wrong_cell(monkeypatch):
    def backward(dstate, cache):
        dzx, dzh, dprevious, _ = GRU.backward(dstate, cache)
        return CellGradients(2 * dzx, dzh, dprevious)

    monkeypatch.setitem(minis2s.model.cells.CELLS, "wrong", GRU._replace(backward=backward))
    first = page_data(minis2s.inspect(speller(cell="wrong"), "abca", "fd"))["walk"][0]
    assert first["numbers"]["dzx_n"] == pytest.approx(2 * first["measured"]["zx_n"], rel=1e-5)


def test_the_command_writes_the_page(cli, trained_run, tmp_path):
    result = cli("inspect", trained_run, "One, two.", "--out", "page.html")
    assert (result.status, result.out) == (0, "page.html\n")
    assert (tmp_path / "page.html").read_text("utf-8") == minis2s.inspect(
        trained_run, "One, two."
    ).html


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["one " * (MAX_TOKENS + 1), "--out", "a.html"], f"at most {MAX_TOKENS}"),
        (["one", "eins " * 5000, "--out", "a.html"], "target has 5,000 tokens"),
        (["", "--out", "a.html"], "blank"),
        (["one", "--unit", "64", "--out", "a.html"], "from 0 to 63"),
        (["one", "--out", "model.safetensors"], "must end in .html"),
        (["one", "--out", "nowhere/a.html"], "no folder"),
    ],
)
def test_bad_input_is_refused(cli, trained_run, tmp_path, arguments, cause):
    result = cli("inspect", trained_run, *arguments)
    assert result.status == 2
    assert cause in result.err
    assert not list(tmp_path.iterdir())
