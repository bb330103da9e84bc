"""`trace`: what passes through the model for one sentence pair, as plain arrays with names.

Shapes: L layers, S source steps, T target steps, E features of an embedding, H hidden units,
V target vocabulary.
"""

from numbers import Real
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array
from minis2s.data.examples import MAX_TOKENS
from minis2s.diagnosis.sites import Layer, layer_name
from minis2s.errors import InputError, require_at_least
from minis2s.study.pair import Model, Sentence, open_pair, whole_number
from minis2s.study.records import PassRecord, as_twin, by_token, record
from minis2s.study.runner import PairRunner

TOKENS_IN_A_SUMMARY = 16


class SideArrays(NamedTuple):
    """Each array is (L, steps, H). Step t is where token t is read, in either direction."""

    tokens: list[str]  # that were fed
    layers: list[str]  # "0", "1", ...; or "0", "0 reverse", ...
    values: dict[str, Array]  # states ("h"), gates ("f") and the gates' inputs ("zf")
    gradients: dict[str, Array]  # ∂loss/∂ each state and each gate's input, over all paths
    carried: dict[str, Array]  # the part of a state's gradient that came from the next step


class SideTrace(SideArrays):
    """The encoder's or the decoder's arrays, and the gradients that have other shapes."""

    dembeddings: Array  # (steps, E) the gradient of the embedding that each step was fed
    dweights: dict[str, Array]  # (L, steps, ...) each step's share, for the cell's own weights

    def __repr__(self) -> str:
        return (
            f"tokens     {_shortened(self.tokens)}\n"
            f"layers     {', '.join(self.layers)}\n"
            f"values     {' '.join(self.values)}\n"
            f"gradients  {' '.join(self.gradients)}\n"
            f"carried    {' '.join(self.carried)}\n"
            f"Each of those arrays is [layer, step, unit], of shape {self.values['h'].shape}."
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
    require_at_least("truncate", whole_number("truncate", truncate), 0)
    if not isinstance(teacher_forcing, Real):
        raise InputError(f"teacher_forcing must be a number, not {teacher_forcing!r}")
    if not isinstance(seed, np.random.Generator | None):
        require_at_least("seed", whole_number("seed", seed), 0)
    pair = open_pair(translator, source, target, device, MAX_TOKENS)
    runner = PairRunner(pair, teacher_forcing, seed)

    steps = len(runner.fed)
    dlosses = np.ones(steps)
    if token is not None:
        if not -steps <= whole_number("token", token) < steps:
            raise InputError(f"token must be from 0 to {steps - 1}, which is <eos>, not {token}")
        dlosses = np.eye(steps)[token]
    return as_trace(runner, record(runner, dlosses, truncate))


def as_trace(runner: PairRunner, recorded: PassRecord) -> Trace:
    translator, source, target, _ = runner.pair
    source_names, target_names = translator.source_vocab.tokens, translator.target_vocab.tokens
    return Trace(
        encoder=_side_trace(runner, recorded, "encoder", [source_names[k] for k in source]),
        decoder=_side_trace(runner, recorded, "decoder", [target_names[k] for k in runner.fed]),
        targets=[target_names[k] for k in target[1:]],
        losses=recorded.losses,
        probabilities=recorded.probabilities,
        attention=recorded.attention,
    )


def _side_trace(
    runner: PairRunner, recorded: PassRecord, side: str, tokens: list[str]
) -> SideTrace:
    layers = {where: layer for where, layer in recorded.layers.items() if where.side == side}
    values, gradients, carried, dweights = {}, {}, {}, {}
    for where, layer in layers.items():
        # A cell that is recognised has its arrays under our names as well as under its own.
        known = as_twin(layer, runner.twin) if runner.twin else layer
        values[where] = layer.values_by_name() | known.values_by_name()
        gradients[where] = layer.gradients_by_name() | known.gradients_by_name()
        carried[where] = layer.carried_by_name() | known.carried_by_name()
        dweights[where] = layer.backward.dweights

    names = [layer_name(where) for where in layers]
    found = SideTrace(tokens, names, _stacked(values), _stacked(gradients), _stacked(carried))
    found.dweights = _stacked(dweights)
    # Both directions of the bottom layer read the embedding, so their gradients add.
    dx = [by_token(where, layers[where].backward.dx) for where in layers if where.layer == 0]
    found.dembeddings = np.sum(dx, axis=0)
    return found


def _stacked(layers: dict[Layer, dict[str, Array]]) -> dict[str, Array]:
    """From each layer's arrays (steps, H) to one array (L, steps, H) for each name."""
    names = next(iter(layers.values()))
    return {
        name: np.stack([by_token(where, arrays[name]) for where, arrays in layers.items()])
        for name in names
    }


def _shortened(tokens: list[str]) -> str:
    shown = " ".join(token.replace(" ", "␣") for token in tokens[:TOKENS_IN_A_SUMMARY])
    return shown if len(tokens) <= TOKENS_IN_A_SUMMARY else f"{shown} … ({len(tokens)} tokens)"
