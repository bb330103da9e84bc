"""The derivation says what the code does: its LaTeX is evaluated on the code's own arrays."""

import functools
import inspect
import re
from itertools import pairwise
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from minis2s import layers
from minis2s.cells import CELLS
from tests.study import derivation_values as values
from tests.study.latex import evaluate, numbered_equations

DOCS = Path(__file__).parents[2] / "docs"
TEXT = "".join((DOCS / name).read_text("utf-8") for name in ("backprop.md", "backprop-2.md"))
EQUATIONS = numbered_equations(TEXT)

# Each of these gives the values for the equations from its number to the next one's.
VALUES_FROM = {
    "1.1": values.loss,
    "1.5": values.smoothed_loss,
    "2.1": values.linear,
    "3.1": values.lstm,
    "4.1": values.lstm_through_time,
    "5.1": values.stack,
    "6.1": values.embedding,
    "7.1": values.context,
    "8.1": values.packing,
    "8.4": values.spare_rows,
    "9.1": values.rnn,
    "9.3": values.gru,
    "9.19": values.gru_through_time,
    "10.1": values.own_weights,
    "11.1": values.bidirectional,
    "11.5": values.bridge,
    "12.1": values.attention,
    "14.1": values.additive_attention,
    "15.1": values.jacobians,
    "15.4": values.bound,
    "15.5": values.along_the_cell_state,
    "16.1": values.clipping,
    "17.1": values.truncation,
}


def place(number):
    return tuple(map(int, number.split(".")))


@functools.cache
def values_from(number):
    with mock.patch.dict(CELLS):  # forget any cell that is registered on the way
        return VALUES_FROM[number]()


def holds(number, latex):
    start = max((first for first in VALUES_FROM if place(first) <= place(number)), key=place)
    sides = list(evaluate(latex, values_from(start)))
    assert all(np.size(left) for left, _ in sides)
    assert latex.endswith("= 0") or any(np.any(left) for left, _ in sides), "zeros prove nothing"
    if r" \le \lVert" in latex:
        return all(left <= right for left, right in sides)
    return all(np.allclose(left, right, rtol=1e-10, atol=1e-14) for left, right in sides)


@pytest.mark.parametrize(("number", "latex"), EQUATIONS, ids=[number for number, _ in EQUATIONS])
def test_an_equation_holds_for_the_codes_arrays(number, latex):
    assert holds(number, latex)


@pytest.mark.parametrize(
    ("number", "right", "wrong"),
    [
        ("3.10", r" + dc^{\text{next}}", ""),
        ("4.2", r"dy_t + ", ""),
        ("4.6", "h_{t-1}", "h_t"),
        ("6.2", r" \odot M[k]", ""),
        ("8.2", r"dx[\pi] = dy", r"dx = dy[\pi]"),
        ("9.19", "dzh_t", "dz_t"),
        ("11.4", r"[\rho]", ""),
        ("12.12", r" + dK\,W_K", ""),
        ("15.4", "^{s-t}", "^{t-s}"),
        ("17.1", r"\le", r"\lt"),
    ],
)
def test_an_equation_with_a_mistake_does_not_hold(number, right, wrong):
    assert not holds(number, dict(EQUATIONS)[number].replace(right, wrong))


def test_every_equation_but_the_chain_rule_is_numbered_in_order():
    blocks = re.findall(r"```math\n(.*?)```", TEXT, re.DOTALL)
    lines = [line for block in blocks for line in block.splitlines() if "{aligned}" not in line]
    assert len(lines) == len(EQUATIONS) + 1
    places = [(0, 0), *(place(number) for number, _ in EQUATIONS)]
    for (section, k), following in pairwise(places):
        assert following in [(section, k + 1), (section + 1, 1)]


def test_each_number_in_the_text_is_an_equations():
    assert set(re.findall(r"\((\d+\.\d+)\)", TEXT)) == set(dict(EQUATIONS))


def test_each_equation_of_section_4_is_marked_on_a_line_of_the_loop():
    marked = re.findall(r"\S  # \((4\.\d+)\)", inspect.getsource(layers.recurrent))
    assert marked == [number for number, _ in EQUATIONS if number.startswith("4.")]


def test_the_pages_avoid_what_github_does_not_typeset():
    assert not re.findall(r"\\(?:operatorname|tag|newcommand|def)\b", TEXT)
    assert not re.findall(r"[\w-]\$`", TEXT)  # inline mathematics must not touch the word before it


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
        **{"g": g, "c": np.arctanh(tanh_c), "tanh_c": tanh_c, "h": h[:, 0], "p[0]": p[:, 0]},
        **{"loss": losses, "dlogits[0]": dlogits[:, 0], "dy": dy[:, 0], "dh_next": dh - dy[:, 0]},
        **{"dh": dh, "dc_next": dc_next, "dc": dc, "dzo": dzo, "dzg": dzg, "dzf": dzf, "dzi": dzi},
        **{"dx": dx[:, 0], "dW_ih": grads.ih.weight[2], "dW_hh": grads.hh.weight[2]},
        "db": grads.ih.bias[2:3],
    }


def test_the_pencil_example_has_the_codes_numbers():
    text = TEXT.split("## With a pencil")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\S+?)(?: =.*)?` ((?:\| [−\d.]+ )+)\|$", text, re.MULTILINE)
    computed = pencil_example()
    assert [name for name, _ in rows] == [*computed]
    for name, cells in rows:
        printed = [float(cell) for cell in cells.replace("−", "-").split("|")[1:]]
        assert printed == pytest.approx(computed[name], abs=0.0005), name


def test_each_link_to_a_function_finds_it():
    links = re.findall(r"\[`(?:\w+\.)?(\w+)`\]\((\S+?\.py)\)", TEXT)
    assert len(links) > 10
    for function, path in links:
        assert f"def {function}(" in (DOCS / path).read_text("utf-8"), function
