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
from minis2s.layers.cell import CellGradients, State, split_gates
from minis2s.layers.dropout import dropout_mask
from minis2s.layers.gru import GRUCache
from minis2s.layers.lstm import LSTMCache
from minis2s.layers.packing import Packing
from minis2s.layers.rnn import RNNCache
from minis2s.model.batch import Source
from minis2s.model.context import Context
from minis2s.model.params import Parameters
from minis2s.model.seq2seq import Cache, Seq2Seq
from minis2s.model.side import SideCache
from minis2s.symbols import PAD

Plant = Callable[[Seq2Seq], None]
CellBackward = Callable[[State, Any], CellGradients]


class Bug(NamedTuple):
    description: str
    plant: Plant
    needs: dict[str, Any]  # model options without which it cannot happen


BUGS: dict[str, Bug] = {}


def _bug(
    where: Callable[[Any, Seq2Seq], None], **needs: Any
) -> Callable[[Callable[..., Any]], Any]:
    """Register a mistake under its function's name, with its docstring as the description."""

    def register(mistake: Callable[..., Any]) -> Any:
        name = mistake.__name__.replace("_", "-")
        BUGS[name] = Bug(mistake.__doc__ or name, partial(where, mistake), needs)
        return mistake

    return register


def _in_cell(mistake: Any, model: Seq2Seq) -> None:
    for side in (model.encoder, model.decoder):
        side.cell = side.cell._replace(backward=partial(mistake, side.cell.backward))


def _in_method(part: str | None, mistake: Any, model: Seq2Seq) -> None:
    owner: Any = getattr(model, part) if part else model
    owner.backward = partial(mistake, owner.backward)


in_cell = partial(_bug, _in_cell)
in_model = partial(_bug, partial(_in_method, None))
in_encoder = partial(_bug, partial(_in_method, "encoder"))
in_decoder = partial(_bug, partial(_in_method, "decoder"))


@in_cell(cell="lstm")
def dropped_dc_carry(right: CellBackward, dstate: State, cache: LSTMCache) -> CellGradients:
    """dc is not handed on to the step before."""
    return right(dstate, cache)._replace(dprevious=(None, 0 * cache.f))


@in_cell(cell="lstm")
def ungated_dc_carry(right: CellBackward, dstate: State, cache: LSTMCache) -> CellGradients:
    """dc_prev = dc, without the forget gate."""
    gradients = right(dstate, cache)
    _, dc = gradients.dstate or dstate
    return gradients._replace(dprevious=(None, dc))


@in_cell()
def overwritten_dh(right: CellBackward, dstate: State, cache: Any) -> CellGradients:
    """dh from above replaces dh from the next step, where the two should add."""
    gradients = right(dstate, cache)
    return gradients._replace(dzh=0 * gradients.dzh)  # the loop makes the next dh from dzh


@in_cell(cell="lstm")
def wrong_cell_state(right: CellBackward, dstate: State, cache: LSTMCache) -> CellGradients:
    """The forget gate's gradient uses this step's c, where it needs c_prev."""
    return right(dstate, cache._replace(c_prev=cache.f * cache.c_prev + cache.i * cache.g))


@in_cell(cell="lstm")
def missing_tanh_derivative(right: CellBackward, dstate: State, cache: LSTMCache) -> CellGradients:
    """dc takes dh * o, without the factor 1 - tanh(c)^2."""
    dh, dc_next = dstate
    return right((dh, dc_next + dh * cache.o * cache.tanh_c**2), cache)


@in_cell(cell="lstm")
def missing_sigmoid_derivative(
    right: CellBackward, dstate: State, cache: LSTMCache
) -> CellGradients:
    """The output gate's gradient lacks the factor o (1 - o)."""
    gradients = right(dstate, cache)
    split_gates(gradients.dzx, 4)[3] = dstate[0] * cache.tanh_c
    return gradients


@in_cell(cell="lstm")
def swapped_gates(right: CellBackward, dstate: State, cache: LSTMCache) -> CellGradients:
    """The gradients are stacked as i, f, o, g, but the weights as i, f, g, o."""
    gradients = right(dstate, cache)
    dzi, dzf, dzg, dzo = split_gates(gradients.dzx, 4)
    dz = array_module(dzi).concatenate([dzi, dzf, dzo, dzg], axis=1)
    return gradients._replace(dzx=dz, dzh=dz)


@in_cell(cell="gru")
def missing_reset_gate(right: CellBackward, dstate: State, cache: GRUCache) -> CellGradients:
    """The GRU's two projections get one gradient, though zh_n was scaled by r."""
    gradients = right(dstate, cache)
    return gradients._replace(dzh=gradients.dzx)


@in_cell(cell="gru")
def dropped_update_path(right: CellBackward, dstate: State, cache: GRUCache) -> CellGradients:
    """The GRU's dh_prev lacks dh * z, the way round the weights."""
    return right(dstate, cache)._replace(dprevious=(None,))


@in_cell(cell="rnn")
def tanh_taken_twice(right: CellBackward, dstate: State, cache: RNNCache) -> CellGradients:
    """The RNN's derivative is 1 - tanh(h)^2, though h is a tanh already."""
    return right(dstate, RNNCache(array_module(cache.g).tanh(cache.g)))


def _with_decoder(cache: Cache, **changes: Any) -> Cache:
    side: SideCache = cache.decoder.side._replace(**changes)
    return cache._replace(decoder=cache.decoder._replace(side=side))


def _with_h_prev(cache: Cache, h_prev: Callable[[int, Step], Array]) -> Cache:
    steps = [
        [step._replace(h_prev=h_prev(t, step)) for t, step in enumerate(layer)]
        for layer in cache.decoder.side.steps
    ]
    return _with_decoder(cache, steps=steps)


@in_model()
def overwritten_weight_gradient(right: Any, cache: Cache, out: Parameters) -> Any:
    """Each decoder step overwrites dW_hh, where it should add, so only step 0 is left."""
    return right(_with_h_prev(cache, lambda t, step: step.h_prev * (t == 0)), out)


@in_model(cell="lstm")
def wrong_hidden_state(right: Any, cache: Cache, out: Parameters) -> Any:
    """The decoder's dW_hh uses this step's h, where it needs h_prev."""
    return right(_with_h_prev(cache, lambda _, s: s.cell_cache.o * s.cell_cache.tanh_c), out)


@in_model()
def lost_repeated_id(right: Any, cache: Cache, out: Parameters) -> Any:
    """The encoder's embedding does dW[ids] += d, which counts a repeated id only once."""
    ids = to_host(cache.encoder.side.ids).tolist()
    kept = [PAD if token in ids[k + 1 :] else token for k, token in enumerate(ids)]
    side = cache.encoder.side._replace(ids=array_module(out.flat).asarray(kept))
    encoder = cache.encoder._replace(side=side)
    right(cache._replace(encoder=encoder), out)["encoder.embedding.weight"][PAD] = 0
    return out


@in_model()
def scatter_to_true_tokens(right: Any, cache: Cache, out: Parameters) -> Any:
    """The decoder's embedding credits the true tokens, not those that were fed."""
    return right(_with_decoder(cache, ids=cache.batch.inputs), out)


@in_model()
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


@in_encoder()
def lost_context_gradient(right: Any, dcontext: Context, *rest: Any) -> Any:
    """The context's gradient never reaches the encoder."""
    return right(dcontext._replace(state=tuple(0 * part for part in dcontext.state)), *rest)


@in_encoder(cell="lstm")
def lost_context_dc(right: Any, dcontext: Context, *rest: Any) -> Any:
    """The encoder gets the context's dh, but not its dc."""
    dh, dc = dcontext.state
    return right(dcontext._replace(state=(dh, 0 * dc)), *rest)


@in_encoder(attention="dot")
def lost_value_gradient(right: Any, dcontext: Context, *rest: Any) -> Any:
    """Attention sends the encoder the gradient of the keys, but not of the values."""
    state, memory = dcontext
    return right(Context(state, memory and memory._replace(values=0 * memory.values)), *rest)


@in_encoder(bidirectional=True)
def unreversed_gradient(right: Any, dcontext: Context, source: Source, cache: Any, out: Any) -> Any:
    """The reverse direction's gradients are not put back in the tokens' order."""
    side = cache.side._replace(reversal=array_module(source.ids).arange(len(source.ids)))
    return right(dcontext, source, cache._replace(side=side), out)


@in_decoder()
def wrong_permutation(right: Any, dlogits: Array, packing: Packing, *rest: Any) -> Any:
    """The context's gradient is put back with the sorting order, not with its inverse."""
    return right(dlogits, packing._replace(inverse=packing.order), *rest)


@in_decoder()
def padding_in_the_loss(right: Any, dlogits: Array, packing: Packing, *rest: Any) -> Any:
    """The backward pass averages over all positions, padding too; the loss over real tokens."""
    positions = len(packing.sizes) * packing.sizes[0]
    return right(dlogits * (len(dlogits) / positions), packing, *rest)
