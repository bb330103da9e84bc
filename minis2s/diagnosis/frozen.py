"""A model, a batch and frozen randomness: what `minis2s gradcheck` runs.

Truncation treats the state that enters a chunk as a constant. Finite differences do not: when they
nudge a weight, that state moves too. If we hold it at its old value, the two must agree.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minis2s.backend import Array, array_module, leaves, to_host
from minis2s.diagnosis.sites import Layer, Nudges, StepRecord, nudged_step, recording, time_loops
from minis2s.gradcheck.check import check_gradients
from minis2s.gradcheck.differences import Line, Objective, entry_scales
from minis2s.gradcheck.report import Report
from minis2s.layers import Cell, linear_forward
from minis2s.layers.cell import State
from minis2s.layers.recurrent import begins_a_chunk
from minis2s.model.batch import Batch
from minis2s.model.config import INITIAL_RANGE, ModelConfig
from minis2s.model.noise import Noise
from minis2s.model.params import Parameters
from minis2s.model.seq2seq import Cache, Loss, Seq2Seq
from minis2s.symbols import SPECIALS, UNK

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Sorting by length moves all three sentences, and differently on each side. So a backward pass
# fails if it confuses a sorting order with its inverse, or with that of the other side.
SOURCE_LENGTHS = (2, 1, 3)
TARGET_LENGTHS = (1, 3, 2)
WORDS = 4  # in use on each side: few, so that some are repeated
CELL_SPREAD = 0.5  # a cell's own weights may all start at 0 or 1, so we move them by up to this
LEVELS = range(-44, 1)  # a plot's steps are 2^level: from too small for float64 to far too large
PLOTTED = ("encoder.embedding.weight", "decoder.rnn.weight_hh_l0", "decoder.fc_out.bias")

SMALL = ModelConfig(
    source_vocab_size=len(SPECIALS) + WORDS,
    target_vocab_size=len(SPECIALS) + WORDS + 1,
    source_embedding=2,
    target_embedding=4,
    hidden=3,
    dropout=0.25,
    dtype="float64",
)


class FrozenBatch(NamedTuple):
    model: Seq2Seq
    batch: Batch
    noise: Noise  # holds the tokens that were fed, so the loss is smooth
    pairs: tuple[list[Array], list[Array]]  # the batch's sentences
    label_smoothing: float = 0.0
    truncate: int = 0
    held: dict[Layer, list[StepRecord]] | None = None  # each chunk starts from its state in these
    nudges: Nudges | None = None

    @property
    def longest(self) -> int:
        """The number of steps on the longer side."""
        return max(self.steps("encoder"), self.steps("decoder"))

    @property
    def has_cuts(self) -> bool:
        return 0 < self.truncate < self.longest

    def steps(self, side: str) -> int:
        return (self.batch.source if side == "encoder" else self.batch).packing.longest

    def loss(self, _: Any = None) -> Array:
        loss, _ = self.forward()
        return loss.smoothed / loss.tokens

    def gradients(self) -> Parameters:
        grads = self.model.params.zeros_like()
        grads.flat.fill(np.nan)  # a gradient that is never written must not pass as zero
        return self.model.backward(self._as_in_training(), out=grads, truncate=self.truncate)

    def check(self, grads: Parameters | None = None) -> Report:
        return check_gradients(self.loss, self.model.params, grads or self.gradients(), rtol=0)

    def record(self) -> dict[Layer, list[StepRecord]]:
        """Run forward and backward, and return all that passed through each step."""
        cache = self._as_in_training(record=True)
        self.model.backward(cache, truncate=self.truncate)
        caches = cache.encoder.side.steps + cache.decoder.side.steps
        loops = zip(time_loops(self.model.config), caches, strict=True)
        return {where: steps.cell_caches for where, steps in loops}

    def forward(self, record: bool = False) -> tuple[Loss, Cache]:
        with ExitStack() as afterwards:
            for name in ("encoder", "decoder"):
                side = getattr(self.model, name).side
                afterwards.callback(setattr, side, "cell", side.cell)
                cell = self._changed(side.cell, name) if self.nudges or self.held else side.cell
                side.cell = recording(cell) if record else cell
            return self.model.forward(self.batch, self.noise, label_smoothing=self.label_smoothing)

    def _as_in_training(self, record: bool = False) -> Cache:
        """The same pass, but the decoder finds its argmaxes itself, and joins its spans' caches."""
        return self._replace(noise=self.noise._replace(fed=None), held=None).forward(record)[1]

    def _changed(self, cell: Cell, side: str) -> Cell:
        """A cell for one pass of one side. It counts its calls, to know at which step it is."""
        loops = [where for where in time_loops(self.model.config) if where.side == side]
        weights = getattr(self.model.params.tree, side).side.recurrent
        places = product(zip(loops, weights, strict=True), range(self.steps(side)))

        def forward(zx: Array, zh: Array, previous: State, /, **own: Array) -> tuple[State, Any]:
            (where, layer), step = next(places)
            if self.held and begins_a_chunk(step, self.truncate):
                previous = self.held[where][step].previous
                zh, _ = linear_forward(previous[0], layer.hh)
            if self.nudges and (where, step) in self.nudges:
                return nudged_step(cell, self.nudges[where, step], zx, zh, previous, **own)
            return cell.forward(zx, zh, previous, **own)

        return cell._replace(forward=forward)


def random_model(config: ModelConfig, seed: int, device: str) -> Seq2Seq:
    """Weights so large that the gates are not nearly linear, and so small that none saturates."""
    model = Seq2Seq(config, seed=seed, device=device)
    names = model.params.layout.names
    embeddings = leaves([side.embedding for side in names.sides])
    cells_own = leaves([layer.cell for layer in names.recurrent])
    rng, xp = np.random.default_rng([seed, 2]), array_module(model.params.flat)
    for name, tensor in model.params.items():
        if name in cells_own:
            tensor += xp.asarray(rng.uniform(-CELL_SPREAD, CELL_SPREAD, tensor.shape), config.dtype)
        else:
            # A sum of n random terms grows as √n, so a wider matrix gets smaller entries.
            terms = tensor.shape[1] if tensor.ndim == 2 and name not in embeddings else 1
            new_range = min(1.0, 2 / terms**0.5)
            tensor *= new_range / INITIAL_RANGE
    return model


def freeze_batch(
    model: Seq2Seq,
    teacher_forcing: float,
    seed: int,
    lengths: tuple[Sequence[int], Sequence[int]] = (SOURCE_LENGTHS, TARGET_LENGTHS),
) -> FrozenBatch:
    """A batch in which every kind of bug changes a gradient."""
    rng = np.random.default_rng([seed, 1])

    def sentences(vocab_size: int, lengths: Sequence[int]) -> list[Array]:
        words = rng.permutation(np.arange(len(SPECIALS), vocab_size))[:WORDS].tolist() or [UNK]
        return [rng.choice(words, length) for length in lengths]

    sources = sentences(model.config.source_vocab_size, lengths[0])
    targets = sentences(model.config.target_vocab_size, lengths[1])
    batch = model.batch(sources, targets)
    noise = model.noise(batch, rng, teacher_forcing=teacher_forcing)
    if 0 < teacher_forcing < 1 and not noise.free_steps:
        noise = noise._replace(free_steps=(1,))  # so that at least one step is fed an argmax
    return FrozenBatch(model, batch, model.forward(batch, noise)[1].noise, (sources, targets))


def error_curves(frozen: FrozenBatch) -> dict[str, list[float]]:
    """For a few tensors, the relative gap between gradient and central difference, at each step."""
    objective, grads = Objective(frozen.loss, frozen.model.params), frozen.gradients()
    objective.value = objective.at({}, 0)
    curves: dict[str, list[float]] = {name: [] for name in PLOTTED}
    for name, gaps in curves.items():
        grad = to_host(grads[name]).ravel()
        # Each entry moves the way in which the loss rises, so that their effects do not cancel.
        direction = np.copysign(entry_scales(objective.originals[name]), grad)
        line, analytic = Line(objective, name, direction), float(grad @ direction)
        for level in LEVELS:
            above, below = line.changes(level)
            numeric = (above - below) / (2 * 2.0**level)
            size = max(abs(numeric), abs(analytic))
            gaps.append(abs(numeric - analytic) / size if size else 0.0)
    return curves


def draw_curves(figure: "Figure", batches: Sequence[FrozenBatch]) -> None:
    """A panel for each frozen batch; they differ in precision."""
    figure.set_size_inches(10, 5.2)
    panels = figure.subplots(1, len(batches), sharey=True, squeeze=False)[0]
    for panel, frozen in zip(panels, batches, strict=True):
        for (name, errors), marker in zip(error_curves(frozen).items(), "os^", strict=True):
            shown = [error or np.nan for error in errors]  # a log scale has no place for zero
            panel.loglog(np.exp2(LEVELS), shown, marker=marker, markersize=3, label=name)
        panel.set(title=frozen.model.config.dtype, xlabel="step, relative to the weights' size")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("relative gap between gradient and central difference")
    figure.suptitle(
        "Rounding spoils small steps (left arm), and curvature spoils large ones (right arm).\n"
        "A correct gradient gives a V. With a wrong one, the gap stays large at every step."
    )
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=len(PLOTTED), frameon=False)
