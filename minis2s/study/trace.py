"""`trace`: what passes through the model for one sentence pair, as plain arrays with names.

Shapes: L layers, S source steps, T target steps, E features of an embedding, H hidden units,
G gates, K arrays in a state, V target vocabulary.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, to_host
from minis2s.data.examples import MAX_TOKENS
from minis2s.errors import InputError, checked, require_at_least, seeded_generator
from minis2s.layers.recurrent import begins_a_chunk
from minis2s.study.jacobian import step_back
from minis2s.study.pair import Model, Pair, Sentence
from minis2s.study.records import LayerRecord, input_gradient, record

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
    _records: list[LayerRecord]
    _truncate: int

    def jacobian(self, later: int, earlier: int, layer: int = 0) -> Array:
        """∂(the state at step `later`) / ∂(the state at step `earlier`), (K·H, K·H).

        The rows are the later state's: h, and then c. Across a cut of truncated BPTT it is zero.
        """
        record = self._records[_index("layer", layer, len(self.layers))]
        last = record.order[_index("later", later, len(self.tokens))]
        first = record.order[_index("earlier", earlier, len(self.tokens))]
        if last < first:
            way = "from right to left" if record.where.reverse else "from left to right"
            raise InputError(
                f"layer {record.where.name} reads {way}, so step {later} comes before step "
                f"{earlier} and does not depend on it: call jacobian({earlier}, {later})"
            )
        rows = np.eye(len(record.state) * record.W_hh.shape[1])
        for step in range(last, first, -1):
            if begins_a_chunk(step, self._truncate):
                return np.zeros_like(rows)
            rows = step_back(record, step, rows)
        return rows

    def dweight_hh(self, layer: int = 0) -> Array:
        """Each step's share of dW_hh, which is dzhᵀ h_prev, (steps, G·H, H)."""
        record = self._records[_index("layer", layer, len(self.layers))]
        shares: Array = np.einsum("tg,th->tgh", record.dzh, record.previous[0])
        return shares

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
    truncate = checked("truncate", truncate, int)
    require_at_least("truncate", truncate, 0)
    teacher_forcing = checked("teacher_forcing", teacher_forcing, float)
    pair = Pair(translator, source, target, device, MAX_TOKENS)
    pair.feed(teacher_forcing, seeded_generator("seed", seed))
    dlosses = np.ones(pair.steps)
    if token is not None:
        dlosses = np.eye(pair.steps)[_index("token", token, pair.steps)]
    return as_trace(pair, record(pair, dlosses[None], truncate), truncate)


def as_trace(pair: Pair, records: list[LayerRecord], truncate: int) -> Trace:
    source_names = pair.translator.source_vocab.tokens
    target_names = pair.translator.target_vocab.tokens
    _, cache = pair.frozen(copies=1).forward()
    fed, readout = to_host(cache.noise.fed), cache.decoder.readout

    def side_trace(side: str, tokens: list[str]) -> SideTrace:
        layers = [layer for layer in records if layer.where.side == side]
        # A cell that is recognised has its arrays under our names as well as under its own.
        both = [(layer, layer.as_twin(pair.twin)) for layer in layers]
        return SideTrace(
            tokens=tokens,
            layers=[layer.where.name for layer in layers],
            values=_stacked([own.values() | ours.values() for own, ours in both]),
            gradients=_stacked([own.gradients() | ours.gradients() for own, ours in both]),
            carried=_stacked([own.carried() | ours.carried() for own, ours in both]),
            dembeddings=input_gradient(layers, depth=0),
            dweights=_stacked([layer.dweights for layer in layers]),
            _records=layers,
            _truncate=truncate,
        )

    return Trace(
        encoder=side_trace("encoder", [source_names[k] for k in pair.source]),
        decoder=side_trace("decoder", [target_names[k] for k in fed]),
        targets=[target_names[k] for k in pair.target[1:]],
        losses=to_host(cache.loss.unsmoothed),
        probabilities=to_host(cache.loss.p),
        attention=to_host(readout.attention.weights[0]) if readout else None,
    )


def _stacked(layers: list[Mapping[str, Array]]) -> dict[str, Array]:
    """From each layer's arrays (steps, H) to one array (L, steps, H) for each name."""
    return {name: np.stack([arrays[name] for arrays in layers]) for name in layers[0]}


def _index(name: str, value: object, count: int) -> int:
    """As in a list, a negative index counts from the end."""
    index = checked(name, value, int)
    if not -count <= index < count:
        raise InputError(f"{name} must be from 0 to {count - 1}, not {index}")
    return index


def _shortened(tokens: list[str]) -> str:
    shown = " ".join(token.replace(" ", "␣") for token in tokens[:TOKENS_IN_A_SUMMARY])
    return shown if len(tokens) <= TOKENS_IN_A_SUMMARY else f"{shown} … ({len(tokens)} tokens)"
