"""docs/backprop.md says what the code does."""

import re
from pathlib import Path

import numpy as np
import pytest

from minis2s import layers

PAGE = Path(__file__).parents[2] / "docs/backprop.md"


def pencil_example():
    """Each quantity at both steps; a weight's gradient has one value."""
    candidate = np.array([[0.0], [0], [1], [0]])
    weights, grads = (
        layers.RecurrentWeights(
            *(layers.LinearWeights(candidate.copy(), np.zeros(4)) for _ in "ih")
        )
        for _ in range(2)
    )
    output, doutput = (layers.LinearWeights(np.array([[1.0], [-1]]), np.zeros(2)) for _ in range(2))
    x, zeros, seen = np.array([[1.0], [-1]]), (np.zeros((1, 1)),) * 2, []

    def backward(dstate, cache):
        found = layers.lstm_backward(dstate, cache)
        seen.insert(0, np.hstack([dstate[1], *found.dstate, found.dzx])[0])
        return found

    cell = layers.LSTM._replace(backward=backward)
    h, _, steps = layers.recurrent_forward(x, [1, 1], zeros, weights, cell)
    logits, output_cache = layers.linear_forward(h, output)
    losses, loss_cache = layers.cross_entropy_forward(logits, np.array([0, 1]))
    p = loss_cache.p.copy()
    dlogits = layers.cross_entropy_backward(np.ones(2), loss_cache)
    dy = layers.linear_backward(dlogits, output_cache, doutput)
    dx, _ = layers.recurrent_backward(dy, zeros, steps, weights, cell, grads)

    dc_next, dh, dc, dzi, dzf, dzg, dzo = np.transpose(seen)
    g, tanh_c = np.transpose([(s.cell_cache.g.item(), s.cell_cache.tanh_c.item()) for s in steps])
    return {
        **{"g": g, "c": np.arctanh(tanh_c), "tanh_c": tanh_c, "h": h[:, 0], "p₀": p[:, 0]},
        **{"loss": losses, "dlogits₀": dlogits[:, 0], "dy": dy[:, 0], "dh_next": dh - dy[:, 0]},
        **{"dh": dh, "dc_next": dc_next, "dc": dc, "dzo": dzo, "dzg": dzg, "dzf": dzf, "dzi": dzi},
        **{"dx": dx[:, 0], "dW_ih": grads.ih.weight[2], "dW_hh": grads.hh.weight[2]},
        "db": grads.ih.bias[2:3],
    }


def test_the_pencil_example_has_the_codes_numbers():
    text = PAGE.read_text("utf-8").split("## With a pencil")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\S+?)(?: =.*)?` ((?:\| [−\d.]+ )+)\|$", text, re.MULTILINE)
    computed = pencil_example()
    assert [name for name, _ in rows] == [*computed]
    for name, cells in rows:
        printed = [float(cell) for cell in cells.replace("−", "-").split("|")[1:]]
        assert printed == pytest.approx(computed[name], abs=0.0005), name


def test_each_link_to_a_function_finds_it():
    links = re.findall(r"\[`(?:\w+\.)?(\w+)`\]\((\S+?\.py)\)", PAGE.read_text("utf-8"))
    assert len(links) > 10
    for function, path in links:
        assert f"def {function}(" in (PAGE.parent / path).read_text("utf-8"), function
