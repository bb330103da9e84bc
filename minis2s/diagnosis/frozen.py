"""A model, a batch and frozen randomness, chosen so that every kind of bug changes a gradient."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, array_module, leaves
from minis2s.diagnosis.sites import Changes, Layer, Loop, Site, changed, gate_blocks, recorded_loops
from minis2s.gradcheck.check import check_gradients
from minis2s.gradcheck.report import Report, TensorCheck
from minis2s.model.batch import Batch
from minis2s.model.config import INITIAL_RANGE, ModelConfig
from minis2s.model.noise import Noise
from minis2s.model.params import Parameters
from minis2s.model.seq2seq import Cache, Loss, Seq2Seq
from minis2s.symbols import SPECIALS, UNK

# Sorting by length moves all three sentences, and differently on each side. So a backward pass
# fails if it confuses a sorting order with its inverse, or with that of the other side.
SOURCE_LENGTHS = (2, 1, 3)
TARGET_LENGTHS = (1, 3, 2)
WORDS = 4  # in use on each side: few, so that some are repeated
ENTRIES_CHECKED = 12  # one by one at each site; random directions cover the others
CELL_SPREAD = 0.5  # a cell's own weights may all start at 0 or 1, so we move them by up to this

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
    label_smoothing: float = 0.0
    truncate: int = 0
    held: Mapping[Layer, Loop] | None = None  # a recorded pass, whose states each chunk starts from
    nudges: Mapping[Site, Array] = {}

    @property
    def longest(self) -> int:
        """The number of steps on the longer side."""
        return max(self.batch.source.packing.longest, self.batch.packing.longest)

    @property
    def has_cuts(self) -> bool:
        return 0 < self.truncate < self.longest

    def holding_states(self) -> "FrozenBatch":
        """The same batch, with a loss whose exact gradient is the truncated one."""
        _, cache = self.forward(record=True)
        return self._replace(held=recorded_loops(cache))

    def loss(self, _: Any = None) -> Array:
        loss, _ = self.forward()
        return loss.smoothed / loss.tokens

    def forward(self, record: bool = False) -> tuple[Loss, Cache]:
        changes = Changes(self.nudges, self.held or {}, self.truncate, record)
        with changed(self.model, self.batch, changes):
            return self.model.forward(self.batch, self.noise, label_smoothing=self.label_smoothing)

    def gradients(self) -> Parameters:
        grads = self.model.params.zeros_like()
        grads.flat.fill(np.nan)  # a gradient that is never written must not pass as zero
        return self.model.backward(self.forward()[1], out=grads, truncate=self.truncate)

    def check(self) -> Report:
        return check_gradients(self.loss, self.model.params, self.gradients(), rtol=0)


def inner_gradients(frozen: FrozenBatch) -> dict[Site, Array]:
    """What the backward pass has at each site, in the order in which it gets there."""
    _, cache = frozen.forward(record=True)
    frozen.model.backward(cache, truncate=frozen.truncate)

    found: dict[Site, Array] = {}
    cell = frozen.model.cell
    for where, loop in reversed(recorded_loops(cache).items()):
        for step, record in reversed(list(enumerate(loop.steps))):
            states = zip(cell.states, record.dstate, strict=True)
            gates = gate_blocks(cell, record.gradients.dzx, record.gradients.dzh)
            found |= {Site(*where, step, part): gradient for part, gradient in (*states, *gates)}
    return found


def check_sites(frozen: FrozenBatch, gradients: Mapping[Site, Array]) -> dict[Site, TensorCheck]:
    """Compare the gradients at these sites with finite differences."""
    nudges = {site: array_module(grad).zeros_like(grad) for site, grad in gradients.items()}
    report = check_gradients(
        frozen._replace(nudges=nudges).loss,
        {str(site): nudge for site, nudge in nudges.items()},
        {str(site): grad for site, grad in gradients.items()},
        rtol=0,
        max_entries=ENTRIES_CHECKED,
    )
    return dict(zip(gradients, report.tensors.values(), strict=True))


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
    return FrozenBatch(model, batch, model.forward(batch, noise)[1].noise)
