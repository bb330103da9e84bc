import json

import numpy as np
import pytest

import minis2s
from minis2s import InputError
from tests.helpers import make_model
from tests.model.own_cells import cell_options

QUICK = ["--distance", 10, "--hidden", 4, "--seeds", 2]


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
    result = cli("vanishing", *QUICK, "--plot", "fade.svg")
    assert len(result.out.splitlines()) == 2 + 7
    assert "LSTM, bias +3" in (tmp_path / "fade.svg").read_text("utf-8")


def test_large_weights_make_every_cell_explode(device):
    options = {"distance": 30, "hidden": 32, "seeds": 3, "forget_bias": [], "device": device}
    curves = minis2s.vanishing(weight_scale=np.array([1, 16]), **options)
    found = {(c.cell, c.weight_scale): np.median(c.norms[:, -1]) for c in curves}
    for cell in ("rnn", "gru", "lstm"):
        assert found[cell, 1] < 1e-3
        assert found[cell, 16] > 1e3


def linear_rnn(device="cpu"):
    """Its first layer's h stays 0, where tanh has slope 1. So each step doubles the gradient."""
    model = make_model(device, cell="rnn", dtype="float32", bidirectional=True)
    for name in ("embedding.weight", "rnn.bias_ih_l0", "rnn.bias_hh_l0"):
        model.params[f"encoder.{name}"].fill(0)
    model.params["encoder.rnn.weight_hh_l0"] = 2 * np.eye(4)
    return model


def test_a_given_model_is_measured_with_its_own_weights_and_left_unchanged(device):
    model = linear_rnn(device)
    before = model.params.flat.copy()
    curves = minis2s.vanishing(model, distance=200, seeds=2, weight_scale=[1, 0.25], device=device)
    assert [curve.label for curve in curves] == ["RNN, trained", "RNN"] * 2
    np.testing.assert_allclose(curves[0].norms, [2.0 ** np.arange(201)] * 2, rtol=1e-12)
    np.testing.assert_allclose(curves[2].norms, [0.5 ** np.arange(201)] * 2, rtol=1e-12)
    assert curves[1].norms[:, -1].max() < 1e-30
    assert (model.params.flat == before).all()


def test_an_overflow_is_an_error_that_gives_its_distance():
    with pytest.raises(InputError, match=r"overflows float64 after 13\d steps"):
        minis2s.vanishing(linear_rnn(), distance=200, seeds=1, weight_scale=100)


def test_the_command_and_the_function_agree_on_a_run(cli, trained_run):
    result = cli("vanishing", trained_run, "--distance", 5, "--seeds", 2, "--json")
    printed = json.loads(result.out)["curves"]
    assert [curve["trained"] for curve in printed] == [True, False]
    for run in (trained_run, minis2s.load(trained_run)):
        curves = minis2s.vanishing(run, distance=5, seeds=2)
        assert [curve.norms.tolist() for curve in curves] == [curve["norms"] for curve in printed]


def test_a_peephole_lstm_starts_as_the_plain_lstm(cli, tmp_path, device):
    options = [*cell_options(tmp_path, "peephole"), "lstm", *QUICK, "--forget-bias", 2]
    curves = json.loads(cli("vanishing", *options, "--json", "--device", device).out)["curves"]
    assert [curve["cell"] for curve in curves] == ["peephole"] * 2 + ["lstm"] * 2
    norms = np.array([curve["norms"] for curve in curves])
    np.testing.assert_allclose(norms[:2], norms[2:], rtol=1e-9)


def test_a_cell_file_adds_its_cell_and_a_cell_without_gate_f_gets_no_bias(cli, tmp_path):
    out = cli("vanishing", *cell_options(tmp_path, "leaky")[:2], *QUICK).out
    assert "LSTM, bias +3" in out
    assert out.count("LEAKY") == 1


def test_the_figure_takes_any_cell_and_norms_that_are_zero_or_huge(cli, tmp_path):
    pytest.importorskip("matplotlib", reason="matplotlib is not installed")
    options = [*cell_options(tmp_path, "layernorm"), "rnn", "--forget-bias", 0, "--seeds", 1]
    options += ["--hidden", 8, "--distance", 500, "--weight-scale", 0, 1, 16]
    assert cli("vanishing", *options, "--plot", "fade.svg").status == 0
    picture = (tmp_path / "fade.svg").read_text("utf-8")
    assert "W_hh times 16" in picture
    assert "LAYERNORM" in picture


@pytest.mark.parametrize(
    "option",
    [
        ("--seeds", 0),
        ("--hidden", 10**6),
        ("--forget-bias", "nan"),
        ("--weight-scale", 1, -1),
        ("--weight-scale", "inf"),
        ("--weight-scale", "large"),
        ("--cell", "lstm", "unknown"),
        ("--cell-file", "missing.py"),
    ],
)
def test_an_impossible_option_is_refused(cli, option):
    result = cli("vanishing", *option)
    assert result.status == 2
    assert option[0] in result.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distance": 2.5}, "distance must be a whole number"),
        ({"seeds": None}, "seeds must be a whole number"),
        ({"hidden": 0}, "hidden must be from 1 to 512"),
        ({"weight_scale": "2"}, "weight_scale must be a number"),
        ({"weight_scale": [float("nan")]}, "weight_scale must be from 0 to 100"),
        ({"weight_scale": []}, "nothing to measure"),
        ({"cell": []}, "nothing to measure"),
        ({"cell": [None]}, "cell must be a string"),
        ({"cell": minis2s.layers.GRU}, "register"),
        ({"device": "tpu"}, "device must be one of"),
        ({"run": 3}, "must be the path of a run"),
        ({"run": "missing"}, "missing does not exist"),
        ({"run": "runs/dates", "hidden": 8}, "a trained model has its own cell and hidden size"),
    ],
)
def test_an_impossible_argument_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        minis2s.vanishing(**options)


def test_a_forget_bias_is_refused_if_no_cell_has_that_gate():
    options = {"forget_bias": 3, "distance": 2, "hidden": 2, "seeds": 1}
    with pytest.raises(minis2s.InputError, match="the cell rnn has none"):
        minis2s.vanishing(cell="rnn", **options)
    curves = minis2s.vanishing(cell=["rnn", "lstm"], **options)
    assert [curve.label for curve in curves] == ["RNN", "LSTM", "LSTM, bias +3"]
