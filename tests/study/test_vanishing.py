import json

import numpy as np
import pytest


def test_a_raised_forget_bias_slows_the_fading(cli, device):
    options = "--distance", 30, "--hidden", 16, "--seeds", 3, "--forget-bias", 3
    curves = json.loads(cli("vanishing", *options, "--json", "--device", device).out)["curves"]
    norms = {(curve["cell"], curve["forget_bias"]): np.array(curve["norms"]) for curve in curves}
    assert [*norms] == [("rnn", 0), ("gru", 0), ("gru", 3), ("lstm", 0), ("lstm", 3)]
    assert all(n.shape == (3, 31) and (n[:, 0] == 1).all() for n in norms.values())
    assert norms["rnn", 0][:, -1].max() < 1e-6
    for cell in ("gru", "lstm"):
        assert norms[cell, 3][:, -1].min() > 100 * norms[cell, 0][:, -1].max()


def test_the_table_and_the_figure(cli, tmp_path):
    pytest.importorskip("matplotlib", reason="matplotlib is not installed")
    result = cli("vanishing", "--distance", 10, "--hidden", 4, "--seeds", 2, "--plot", "fade.svg")
    assert len(result.out.splitlines()) == 2 + 7
    assert "LSTM, bias +3" in (tmp_path / "fade.svg").read_text("utf-8")


@pytest.mark.parametrize("option", [("--seeds", 0), ("--hidden", 10**6), ("--forget-bias", "nan")])
def test_an_impossible_option_is_refused(cli, option):
    result = cli("vanishing", *option)
    assert result.status == 2
    assert option[0] in result.err
