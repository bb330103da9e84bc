"""`minis2s.vanishing`: how a gradient vanishes or explodes with distance, for several settings."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, device_module
from minis2s.cells import find_cell, require_contract
from minis2s.errors import InputError, checked, require_between
from minis2s.layers.cell import Cell
from minis2s.model.seq2seq import Seq2Seq
from minis2s.study import vanishing_layers as layers
from minis2s.study.pair import Model, open_model

DEFAULT_CELLS = ("rnn", "gru", "lstm")
DISTANCE, HIDDEN, SEEDS = 100, 128, 10
FORGET_BIASES = (1.0, 3.0)
# The first three limits bound the time and the memory. Beyond the last two, the gates saturate.
LIMITS = {
    "distance": (1, 1000),
    "hidden": (1, 512),
    "seeds": (1, 100),
    "forget_bias": (-20, 20),
    "weight_scale": (0, 100),
}


class Curve(NamedTuple):
    cell: str
    forget_bias: float
    norms: Array  # (seeds, distance + 1), relative to the norm at distance 0
    weight_scale: float = 1.0
    trained: bool = False

    @property
    def label(self) -> str:
        bias = f", bias {self.forget_bias:+g}" if self.forget_bias else ""
        return self.cell.upper() + ", trained" * self.trained + bias


class _Subject(NamedTuple):
    name: str
    cell: Cell
    trained: bool
    set_up: Callable[[int, np.random.Generator], layers.Setup]  # from the steps and a generator


def vanishing(
    run: Model | None = None,
    *,
    cell: str | Sequence[str] | None = None,
    hidden: int | None = None,
    distance: int = DISTANCE,
    seeds: int = SEEDS,
    forget_bias: float | Sequence[float] | None = None,
    weight_scale: float | Sequence[float] = 1.0,
    device: str = "cpu",
) -> list[Curve]:
    """Do what `minis2s vanishing` does. Return a curve for each weight scale, cell and bias.

    Without `run` the layers are fresh. With it, they are that model's first layer, and the same
    layer of an untrained model.
    """
    distance, seeds = _size("distance", distance), _size("seeds", seeds)
    if forget_bias is None:
        forget_bias = FORGET_BIASES if run is None else ()
    biases = dict.fromkeys([0.0, *_numbers("forget_bias", forget_bias)])
    scales = _numbers("weight_scale", weight_scale)
    if run is None:
        subjects = _fresh(
            DEFAULT_CELLS if cell is None else cell, HIDDEN if hidden is None else hidden
        )
    elif cell is not None or hidden is not None:
        raise InputError("a trained model has its own cell and hidden size: leave both out")
    else:
        subjects = _trained_and_untrained(open_model(run, "cpu").model)
    if not subjects or not scales:
        raise InputError("there is nothing to measure: give at least one cell and one weight_scale")

    curves = []
    for scale, subject, bias in product(scales, subjects, biases):
        if bias == 0 or layers.forget_gate(subject.cell) is not None:
            norms = [_norms(subject, bias, scale, distance, seed, device) for seed in range(seeds)]
            curves.append(Curve(subject.name, bias, np.stack(norms), scale, subject.trained))
    return curves


def _fresh(names: Any, hidden: int) -> list[_Subject]:
    if isinstance(names, Cell):
        raise InputError("cell takes a name: give the cell one with minis2s.register_cell")
    hidden = _size("hidden", hidden)
    subjects = []
    for name in _one_or_more("cell", names, str):
        cell = find_cell(name)
        require_contract(cell, hidden)
        subjects.append(_Subject(name, cell, False, partial(layers.fresh_layer, cell, hidden)))
    return subjects


def _trained_and_untrained(model: Seq2Seq) -> list[_Subject]:
    require_contract(model.cell, model.config.hidden)
    name, untrained = model.config.cell, Seq2Seq(model.config)
    return [
        _Subject(name, model.cell, True, partial(layers.encoder_layer, model)),
        _Subject(name, model.cell, False, partial(layers.encoder_layer, untrained)),
    ]


@np.errstate(all="ignore")  # what is not finite is reported below
def _norms(
    subject: _Subject, bias: float, scale: float, distance: int, seed: int, device: str
) -> Array:
    rng = np.random.default_rng(seed)
    setup = subject.set_up(distance + 1, rng)
    layers.adjust(setup, bias, scale)
    norms = layers.gradient_norms(setup, rng, device_module(device))

    what = f"at a weight scale of {scale:g}, the gradient of the {subject.name} cell"
    if not np.isfinite(norms[0]):
        raise InputError(f"{what} is zero or not finite at the last step: try a smaller scale")
    if not np.isfinite(norms).all():
        steps = np.argmin(np.isfinite(norms))
        raise InputError(f"{what} overflows float64 after {steps} steps: try a shorter distance")
    return norms


def _size(name: str, value: Any) -> int:
    size = checked(name, value, int)
    require_between(name, size, *LIMITS[name])
    return size


def _numbers(name: str, values: Any) -> list[float]:
    numbers = _one_or_more(name, values, float)
    for number in numbers:
        require_between(name, number, *LIMITS[name])
    return numbers


def _one_or_more(name: str, values: Any, kind: Any) -> list[Any]:
    """A single value or the items of a list, each once."""
    if isinstance(values, str) or not np.iterable(values):
        values = [values]
    return list(dict.fromkeys(checked(name, value, kind) for value in values))
