"""`trace`: what passes through the model for one sentence pair, as plain arrays with names.

It is a tape, with the tokens, the losses and the attention beside it.

Shapes: L layers, S source steps, T target steps, E features of an embedding, H hidden units,
G gates, K arrays in a state, V target vocabulary.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, to_host
from minis2s.data.examples import MAX_TOKENS
from minis2s.diagnosis.sites import Layer
from minis2s.errors import InputError, checked, seeded_generator
from minis2s.layers.door import checked_truncate
from minis2s.model.noise import Noise, toss_coins
from minis2s.study.loop import Loop, checked_index
from minis2s.study.pair import Model, Pair, Sentence, Taped

TOKENS_IN_A_SUMMARY = 16


@dataclass(frozen=True, eq=False)
class SideTrace:
    """Unless a field says otherwise, each array is (L, steps, H). Step t reads token t."""

    tokens: list[str]  # that were fed
    layers: list[str]  # "0", "1", ...; or "0", "0 reverse", ...
    values: dict[str, Array]  # states ("h"), gates ("f") and the gates' inputs ("zf")
    gradients: dict[str, Array]  # ∂loss/∂ each state and each gate's input, over all paths
    carried: dict[str, Array]  # the part of a state's gradient that came from the next step
    dembeddings: Array  # (steps, E) the gradient of the embedding that each step was fed
    dweights: dict[str, Array]  # (L, steps, ...) each step's share, for the cell's own weights
    _loops: list[tuple[Layer, Loop]]

    def jacobian(self, later: int, earlier: int, layer: int = 0) -> Array:
        """∂(the state at step `later`) / ∂(the state at step `earlier`), (K·H, K·H).

        The rows are the later state's: h, and then c. Across a cut of truncated BPTT it is zero.
        """
        where, loop = self._loops[checked_index("layer", layer, len(self.layers))]
        order = range(len(self.tokens))[where.reading]
        last = order[checked_index("later", later, len(order))]
        first = order[checked_index("earlier", earlier, len(order))]
        if last < first:
            way = "from right to left" if where.reverse else "from left to right"
            raise InputError(
                f"layer {where.name} reads {way}, so step {later} comes before step "
                f"{earlier} and does not depend on it: call jacobian({earlier}, {later})"
            )
        return loop.jacobian(last, first)

    def dweight_hh(self, layer: int = 0) -> Array:
        """Each step's share of dW_hh, which is dzhᵀ h_prev, (steps, G·H, H)."""
        where, loop = self._loops[checked_index("layer", layer, len(self.layers))]
        return loop.dweight_hh()[where.reading]

    def __repr__(self) -> str:
        return (
            f"tokens     {_shortened(self.tokens)}\n"
            f"layers     {', '.join(self.layers)}\n"
            f"values     {' '.join(self.values)}\n"
            f"gradients  {' '.join(self.gradients)}\n"
            f"carried    {' '.join(self.carried)}\n"
            f"Each of those arrays is [layer, step, unit], of shape {self.values['h'].shape}.\n"
            "There are also dembeddings, dweights, jacobian(later, earlier) and dweight_hh()."
        )


class Trace(NamedTuple):
    encoder: SideTrace
    decoder: SideTrace
    targets: list[str]  # (T,) what each decoder step should predict
    losses: Array  # (T,)
    probabilities: Array  # (T, V)
    attention: Array | None  # (T, S)

    def __repr__(self) -> str:
        worst = int(self.losses.argmax())
        return (
            f"Trace of {_shortened(self.encoder.tokens)}\n"
            f"      to {_shortened(self.targets)}\n"
            f"The losses add up to {self.losses.sum():.4g}. The largest is "
            f"{self.losses[worst]:.4g}, for {self.targets[worst]!r} at step {worst}.\n"
            f"Its fields are {', '.join(self._fields)}.\n"
            f"encoder and decoder have the gradients by {', '.join(self.encoder.gradients)}."
        )


def trace(
    translator: Model,
    source: Sentence,
    target: Sentence | None = None,
    *,
    token: int | None = None,
    teacher_forcing: float = 1.0,
    seed: int = 0,
    truncate: int = 0,
    device: str = "cpu",
) -> Trace:
    """Run one pair forward and backward, in float64 and without dropout.

    The model is the path of a run, a translator, or a `Seq2Seq`, whose sentences are lists of ids.
    Without a target, the model's own greedy translation is traced.

    The gradients are those of the sum of all target tokens' losses, or of that of `token` alone.
    With `truncate`, none passes between one chunk of that many steps and the next.
    """
    truncate = checked_truncate(truncate)
    teacher_forcing = checked("teacher_forcing", teacher_forcing, float)
    pair = Pair(translator, source, target, device, MAX_TOKENS)
    free_steps = toss_coins(pair.steps, teacher_forcing, seeded_generator("seed", seed))
    pair.noise = Noise(free_steps=free_steps)
    dlosses = np.ones(pair.steps)
    if token is not None:
        dlosses = np.eye(pair.steps)[checked_index("token", token, pair.steps)]
    return as_trace(pair, pair.record(dlosses[None], truncate))


def as_trace(pair: Pair, sides: dict[str, Taped]) -> Trace:
    source_names = pair.translator.source_vocab.tokens
    target_names = pair.translator.target_vocab.tokens
    cache = pair.forward(copies=1)
    fed, readout = to_host(cache.noise.fed), cache.decoder.readout

    return Trace(
        encoder=_side_trace(sides["encoder"], [source_names[k] for k in pair.source]),
        decoder=_side_trace(sides["decoder"], [target_names[k] for k in fed]),
        targets=[target_names[k] for k in pair.target[1:]],
        losses=to_host(cache.loss.unsmoothed),
        probabilities=to_host(cache.loss.p),
        attention=to_host(readout.attention.weights[0]) if readout else None,
    )


def _side_trace(side: Taped, tokens: list[str]) -> SideTrace:
    def stacked(layers: list[Mapping[str, Array]]) -> dict[str, Array]:
        """From each loop's arrays to one for each name, in the order of the tokens."""
        loops = list(zip(side.loops, layers, strict=True))
        return {name: np.stack([own[name][at.reading] for at, own in loops]) for name in layers[0]}

    def of_the_sequence(kind: str) -> dict[str, Array]:
        arrays = stacked([getattr(loop, kind) for loop in side.loops.values()])
        return {name: array[:, :, 0] for name, array in arrays.items()}

    return SideTrace(
        tokens=tokens,
        layers=[where.name for where in side.loops],
        values=of_the_sequence("values"),
        gradients=of_the_sequence("gradients"),
        carried=of_the_sequence("carried"),
        dembeddings=side.dembeddings,
        dweights=stacked([loop.record.dweights for loop in side.loops.values()]),
        _loops=list(side.loops.items()),
    )


def _shortened(tokens: list[str]) -> str:
    shown = " ".join(token.replace(" ", "␣") for token in tokens[:TOKENS_IN_A_SUMMARY])
    return shown if len(tokens) <= TOKENS_IN_A_SUMMARY else f"{shown} … ({len(tokens)} tokens)"
