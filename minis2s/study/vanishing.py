"""`minis2s.vanishing`: how a gradient vanishes or explodes with distance, for several settings.

One layer reads random inputs. The loss is a random projection of its last h. We measure the norm of
that loss's gradient with respect to each step's input, which means the same for every cell.
"""

from collections.abc import Sequence
from itertools import cycle, product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minis2s import layers
from minis2s.backend import Array, device_module, map_leaves, to_host
from minis2s.cells import find_cell, require_contract
from minis2s.errors import InputError, checked, require_between
from minis2s.layers.loop_types import LoopWeights
from minis2s.model.seq2seq import Seq2Seq
from minis2s.study.trace import Model, open_model
from minis2s.symbols import SPECIALS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SEQUENCES = 16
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

COLOURS = {"rnn": "#009e73", "gru": "#d55e00", "lstm": "#0072b2"}
OTHER_COLOURS = ("#cc79a7", "#000000", "#e69f00", "#56b4e9")  # for users' own cells
DASHES = ("-", "--", ":", "-.")
DRAWN = 1e-150, 1e150  # over more decades than these, a logarithmic axis overflows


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
    cell: layers.Cell
    hidden: int
    model: Seq2Seq | None = None  # whose first layer is measured; otherwise each seed draws one
    trained: bool = False

    @property
    def forget_gate(self) -> int | None:
        """The number of the gate that says how much of the old state is kept, if there is one."""
        name = "z" if self.cell is layers.GRU else "f"
        return self.cell.gates.index(name) if name in self.cell.gates else None

    def weights_and_input(self, steps: int, rng: np.random.Generator) -> tuple[LoopWeights, Array]:
        """In float64. A model's layer reads the embeddings of random tokens."""
        if self.model is None:
            weights = layers.recurrent_weights(self.hidden, self.hidden, self.cell, rng)
            return weights, rng.standard_normal((steps * SEQUENCES, self.hidden))
        config, side = self.model.config, self.model.params.tree.encoder.side
        words = range(len(SPECIALS), config.source_vocab_size) or range(len(SPECIALS))
        embedded = to_host(side.embedding)[rng.choice(words, steps * SEQUENCES)]
        weights = map_leaves(lambda weight: to_host(weight).astype(np.float64), side.recurrent[0])
        return weights, config.embedding_scale * embedded.astype(np.float64)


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
    distance, seeds = _within_limits("distance", distance, int), _within_limits("seeds", seeds, int)
    is_asked = forget_bias is not None
    if forget_bias is None:
        forget_bias = FORGET_BIASES if run is None else ()
    biases = [0.0, *(_within_limits("forget_bias", bias) for bias in _one_or_more(forget_bias))]
    scales = [_within_limits("weight_scale", scale) for scale in _one_or_more(weight_scale)]
    subjects = _subjects(run, cell, hidden)
    if not subjects or not scales:
        raise InputError("there is nothing to measure: give at least one cell and one weight_scale")
    if is_asked and any(biases) and all(subject.forget_gate is None for subject in subjects):
        cells = " or ".join(dict.fromkeys(subject.name for subject in subjects))
        raise InputError(f"a forget bias needs a gate named f, and the cell {cells} has none")
    for subject in subjects:
        require_contract(subject.cell, subject.hidden)

    curves = []
    for scale, subject, bias in product(dict.fromkeys(scales), subjects, dict.fromkeys(biases)):
        if bias == 0 or subject.forget_gate is not None:
            norms = [_norms(subject, bias, scale, distance, seed, device) for seed in range(seeds)]
            curves.append(Curve(subject.name, bias, np.stack(norms), scale, subject.trained))
    return curves


def _subjects(run: Model | None, cell: Any, hidden: int | None) -> list[_Subject]:
    if isinstance(cell, layers.Cell):
        raise InputError("cell takes a name: give the cell one with minis2s.register_cell")
    if run is None:
        hidden = _within_limits("hidden", HIDDEN if hidden is None else hidden, int)
        given = DEFAULT_CELLS if cell is None else _one_or_more(cell)
        names = dict.fromkeys(checked("cell", name, str) for name in given)
        return [_Subject(name, find_cell(name), hidden) for name in names]
    if cell is not None or hidden is not None:
        raise InputError("a trained model has its own cell and hidden size: leave both out")
    model = open_model(run, "cpu").model
    trained = _Subject(model.config.cell, model.cell, model.config.hidden, model, trained=True)
    return [trained, trained._replace(model=Seq2Seq(model.config), trained=False)]


@np.errstate(all="ignore")  # what is not finite is reported below
def _norms(
    subject: _Subject, bias: float, scale: float, distance: int, seed: int, device: str
) -> Array:
    """The norm of dx at each distance from the loss, divided by that at distance 0."""
    xp, rng, cell = device_module(device), np.random.default_rng(seed), subject.cell
    weights, x = subject.weights_and_input(distance + 1, rng)
    weights.hh.weight[...] *= scale
    if bias:
        layers.split_gates(weights.ih.bias[None], len(cell.gates))[subject.forget_gate] += bias
    weights, x = map_leaves(xp.asarray, (weights, x))

    y, _, cache = layers.recurrent_forward(x, [SEQUENCES] * (distance + 1), None, weights, cell)
    dy = xp.zeros_like(y)
    dy[-SEQUENCES:] = xp.asarray(rng.standard_normal((SEQUENCES, subject.hidden)))
    dx, _ = layers.recurrent_backward(dy, None, cache, weights, cell, layers.zeros_like(weights))

    # hypot gives the norm without squaring, which would underflow or overflow far sooner.
    by_step = np.hypot.reduce(abs(to_host(dx)).reshape(distance + 1, -1), axis=1)
    norms: Array = by_step[::-1] / by_step[-1]
    what = f"at a weight scale of {scale:g}, the gradient of the {subject.name} cell"
    if not np.isfinite(norms[0]):
        raise InputError(f"{what} is zero or not finite at the last step: try a smaller scale")
    if not np.isfinite(norms).all():
        steps = np.argmin(np.isfinite(norms))
        raise InputError(f"{what} overflows float64 after {steps} steps: try a shorter distance")
    return norms


def _within_limits(name: str, value: Any, kind: Any = float) -> Any:
    number = checked(name, value, kind)
    require_between(name, number, *LIMITS[name])
    return number


def _one_or_more(values: Any) -> list[Any]:
    return list(values) if np.iterable(values) and not isinstance(values, str) else [values]


def draw_curves(figure: "Figure", curves: Sequence[Curve]) -> None:
    """A panel for each weight scale."""
    scales = list(dict.fromkeys(curve.weight_scale for curve in curves))
    own_cells = dict.fromkeys(curve.cell for curve in curves if curve.cell not in COLOURS)
    colours = COLOURS | dict(zip(own_cells, cycle(OTHER_COLOURS)))
    variants = dict.fromkeys((curve.trained, curve.forget_bias) for curve in curves)
    dashes = dict(zip(variants, cycle(DASHES)))

    figure.set_size_inches(5.5 + 2.5 * len(scales), 4.6)
    row = figure.subplots(1, len(scales), squeeze=False)[0]
    panels = dict(zip(scales, row, strict=True))
    for curve in curves:
        panel, colour = panels[curve.weight_scale], colours[curve.cell]
        norms = np.where((DRAWN[0] < curve.norms) & (curve.norms < DRAWN[1]), curve.norms, np.nan)
        style = dashes[curve.trained, curve.forget_bias]
        panel.semilogy(np.median(norms, axis=0), style, color=colour, label=curve.label)
        low, high = norms.min(axis=0), norms.max(axis=0)
        panel.fill_between(np.arange(len(low)), low, high, color=colour, alpha=0.15, linewidth=0)

    for scale, panel in panels.items():
        panel.axhline(1, color="grey", linewidth=0.8)
        panel.set(xlabel="steps back from the loss", xlim=(0, curves[0].norms.shape[1] - 1))
        panel.set_title("" if scales == [1] else f"W_hh times {scale:g}")
        panel.grid(alpha=0.3)
    row[0].set_ylabel("norm of the input's gradient, relative to 0 steps back")
    figure.suptitle(f"The median and the range of {len(curves[0].norms)} seeds")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
