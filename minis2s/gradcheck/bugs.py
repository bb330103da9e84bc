"""Mistakes that people make in a backward pass, to plant in a model and see how each one looks.

The real layers know nothing of these. A bug wraps one model's cell or one of its backward methods,
and spoils what goes in or what comes out. The forward pass stays right.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, array_module, to_host
from minis2s.layers.bptt import Step
from minis2s.layers.cell import CellGradients, State
from minis2s.layers.dropout import dropout_mask
from minis2s.layers.lstm import LSTMCache, split_gates
from minis2s.layers.packing import Packing
from minis2s.model.params import Parameters
from minis2s.model.seq2seq import Cache, Seq2Seq
from minis2s.model.side import SideCache
from minis2s.symbols import PAD

Plant = Callable[[Seq2Seq], None]
CellBackward = Callable[[State, LSTMCache], CellGradients]


class Bug(NamedTuple):
    description: str
    plant: Plant


BUGS: dict[str, Bug] = {}


def _bug(where: Callable[[Any, Seq2Seq], None]) -> Callable[[Callable[..., Any]], Any]:
    """Register a mistake under its function's name, with its docstring as the description."""

    def register(mistake: Callable[..., Any]) -> Any:
        name = mistake.__name__.replace("_", "-")
        BUGS[name] = Bug(mistake.__doc__ or name, partial(where, mistake))
        return mistake

    return register


def _in_cell(mistake: Any, model: Seq2Seq) -> None:
    for side in (model.encoder, model.decoder):
        side.cell = side.cell._replace(backward=partial(mistake, side.cell.backward))


def _in_method(part: str | None, mistake: Any, model: Seq2Seq) -> None:
    owner: Any = getattr(model, part) if part else model
    owner.backward = partial(mistake, owner.backward)


in_cell = _bug(_in_cell)
in_model, in_encoder, in_decoder = (
    _bug(partial(_in_method, p)) for p in (None, "encoder", "decoder")
)


@in_cell
def dropped_dc_carry(right: CellBackward, dstate: State, cache: LSTMCache) -> CellGradients:
    """dc is not handed on to the step before."""
    return right(dstate, cache)._replace(dprevious=(None, 0 * cache.f))


@in_cell
def ungated_dc_carry(right: CellBackward, dstate: State, cache: LSTMCache) -> CellGradients:
    """dc_prev = dc, without the forget gate."""
    gradients = right(dstate, cache)
    return gradients._replace(dprevious=(None, gradients.dstate[1]))


@in_cell
def overwritten_dh(right: CellBackward, dstate: State, cache: LSTMCache) -> CellGradients:
    """dh from above replaces dh from the next step, where the two should add."""
    gradients = right(dstate, cache)
    return gradients._replace(dzh=0 * gradients.dzh)  # the loop makes the next dh from dzh


@in_cell
def wrong_cell_state(right: CellBackward, dstate: State, cache: LSTMCache) -> CellGradients:
    """The forget gate's gradient uses this step's c, where it needs c_prev."""
    return right(dstate, cache._replace(c_prev=cache.f * cache.c_prev + cache.i * cache.g))


@in_cell
def missing_tanh_derivative(right: CellBackward, dstate: State, cache: LSTMCache) -> CellGradients:
    """dc takes dh * o, without the factor 1 - tanh(c)^2."""
    dh, dc_next = dstate
    return right((dh, dc_next + dh * cache.o * cache.tanh_c**2), cache)


@in_cell
def missing_sigmoid_derivative(
    right: CellBackward, dstate: State, cache: LSTMCache
) -> CellGradients:
    """The output gate's gradient lacks the factor o (1 - o)."""
    gradients = right(dstate, cache)
    split_gates(gradients.dzx)[3] = dstate[0] * cache.tanh_c
    return gradients


@in_cell
def swapped_gates(right: CellBackward, dstate: State, cache: LSTMCache) -> CellGradients:
    """The gradients are stacked as i, f, o, g, but the weights as i, f, g, o."""
    gradients = right(dstate, cache)
    dzi, dzf, dzg, dzo = split_gates(gradients.dzx)
    dz = array_module(dzi).concatenate([dzi, dzf, dzo, dzg], axis=1)
    return gradients._replace(dzx=dz, dzh=dz)


def _with_decoder(cache: Cache, **changes: Any) -> Cache:
    side: SideCache = cache.decoder.side._replace(**changes)
    return cache._replace(decoder=cache.decoder._replace(side=side))


def _with_h_prev(cache: Cache, h_prev: Callable[[int, Step], Array]) -> Cache:
    steps = [
        [step._replace(h_prev=h_prev(t, step)) for t, step in enumerate(layer)]
        for layer in cache.decoder.side.steps
    ]
    return _with_decoder(cache, steps=steps)


@in_model
def overwritten_weight_gradient(right: Any, cache: Cache, out: Parameters) -> Any:
    """Each decoder step overwrites dW_hh, where it should add, so only step 0 is left."""
    return right(_with_h_prev(cache, lambda t, step: step.h_prev * (t == 0)), out)


@in_model
def wrong_hidden_state(right: Any, cache: Cache, out: Parameters) -> Any:
    """The decoder's dW_hh uses this step's h, where it needs h_prev."""
    return right(_with_h_prev(cache, lambda _, s: s.cell_cache.o * s.cell_cache.tanh_c), out)


@in_model
def lost_repeated_id(right: Any, cache: Cache, out: Parameters) -> Any:
    """The encoder's embedding does dW[ids] += d, which counts a repeated id only once."""
    ids = to_host(cache.encoder.ids).tolist()
    kept = [PAD if token in ids[k + 1 :] else token for k, token in enumerate(ids)]
    encoder = cache.encoder._replace(ids=array_module(out.flat).asarray(kept))
    right(cache._replace(encoder=encoder), out)["encoder.embedding.weight"][PAD] = 0
    return out


@in_model
def scatter_to_true_tokens(right: Any, cache: Cache, out: Parameters) -> Any:
    """The decoder's embedding credits the true tokens, not those that were fed."""
    return right(_with_decoder(cache, ids=cache.batch.inputs), out)


@in_model
def fresh_dropout_mask(right: Any, cache: Cache, out: Parameters) -> Any:
    """The decoder's backward pass draws new dropout masks."""
    rng, xp = np.random.default_rng(0), array_module(out.flat)
    masks = [
        None if m is None else dropout_mask(m.shape, _rate(m), rng, m.dtype.name, xp)
        for m in cache.decoder.side.masks
    ]
    return right(_with_decoder(cache, masks=masks), out)


def _rate(mask: Array) -> float:
    return 1 - 1 / max(1.0, float(mask.max()))


@in_encoder
def lost_context_gradient(right: Any, dcontext: State, *rest: Any) -> Any:
    """The context's gradient never reaches the encoder."""
    return right(tuple(0 * part for part in dcontext), *rest)


@in_encoder
def lost_context_dc(right: Any, dcontext: State, *rest: Any) -> Any:
    """The encoder gets the context's dh, but not its dc."""
    return right((dcontext[0], 0 * dcontext[1]), *rest)


@in_decoder
def wrong_permutation(right: Any, dlogits: Array, packing: Packing, *rest: Any) -> Any:
    """The context's gradient is put back with the sorting order, not with its inverse."""
    return right(dlogits, packing._replace(inverse=packing.order), *rest)


@in_decoder
def padding_in_the_loss(right: Any, dlogits: Array, packing: Packing, *rest: Any) -> Any:
    """The backward pass averages over all positions, padding too; the loss over real tokens."""
    positions = len(packing.sizes) * packing.sizes[0]
    return right(dlogits * (len(dlogits) / positions), packing, *rest)
