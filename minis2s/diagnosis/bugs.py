"""Mistakes that people make in a backward pass, to plant in a model and see how each one looks.

The layers contain none of these. A bug wraps the correct backward pass, `right`, and changes what
it is given or what it returns. The forward pass stays correct.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, array_module, concatenate, map_leaves, to_host
from minis2s.diagnosis.sites import recording
from minis2s.errors import InputError
from minis2s.layers.cell import CellGradients, State, split_gates
from minis2s.layers.feedforward import DropoutCache
from minis2s.layers.gru import GRUCache
from minis2s.layers.lstm import LSTMCache
from minis2s.layers.random import dropout_mask
from minis2s.layers.rnn import RNNCache
from minis2s.model.config import Architecture
from minis2s.model.context import Context
from minis2s.model.seq2seq import Cache, Seq2Seq

CellBackward = Callable[[State, Any], CellGradients]


class Bug(NamedTuple):
    description: str
    plant: Callable[[Seq2Seq], None]
    needs: dict[str, Any]  # model options without which it cannot happen


BUGS: dict[str, Bug] = {}


def find_bug(name: str, architecture: Architecture, teacher_forcing: float = 0.0) -> Bug:
    """The bug of this name, if it can happen in such a model, trained in this way."""
    needs = BUGS[name].needs
    if "cell" in needs and architecture.cell != needs["cell"]:
        raise InputError(f"{name} is a mistake in the {needs['cell']} cell alone")
    if name == "fresh-dropout-mask" and architecture.dropout == 0:
        raise InputError(f"{name} needs --dropout above 0, or it changes nothing")
    if name == "scatter-to-true-tokens" and teacher_forcing == 1:
        raise InputError(f"{name} needs --teacher-forcing below 1, or it changes nothing")
    if missing := [option for option in needs if getattr(architecture, option) in (False, "none")]:
        raise InputError(f"{name} needs a model with --{missing[0]}")
    return BUGS[name]


def _bug(where: Callable[[Any, Seq2Seq], None], **needs: Any) -> Callable[[Any], Any]:
    """Register a mistake under its function's name, with its docstring as the description."""

    def register(mistake: Any) -> Any:
        name = mistake.__name__.replace("_", "-")
        BUGS[name] = Bug(mistake.__doc__ or name, partial(where, mistake), needs)
        return mistake

    return register


def _in_cell(mistake: Any, model: Seq2Seq) -> None:
    for side in (model.encoder.side, model.decoder.side):
        side.cell = side.cell._replace(backward=partial(mistake, side.cell.backward))


def _in_cache(spoil: Callable[[Cache], Cache], model: Any) -> None:
    right = model.backward
    model.backward = lambda cache, *rest, **options: right(spoil(cache), *rest, **options)


def _in_recorded_cache(spoil: Callable[[Cache], Cache], model: Seq2Seq) -> None:
    model.decoder.side.cell = recording(model.decoder.side.cell)  # it keeps each step's own h
    _in_cache(spoil, model)


def _in_context(spoil: Callable[[Context], Context], model: Any) -> None:
    right = model.encoder.backward
    model.encoder.backward = lambda dcontext, *rest: right(spoil(dcontext), *rest)


@_bug(_in_cell, cell="lstm")
def dropped_dc_carry(right: CellBackward, dstate: State, cache: LSTMCache) -> CellGradients:
    """dc is not passed back to the step before."""
    return right(dstate, cache)._replace(dprevious=(None, 0 * cache.f))


@_bug(_in_cell, cell="lstm")
def ungated_dc_carry(right: CellBackward, dstate: State, cache: LSTMCache) -> CellGradients:
    """dc_prev = dc, without the forget gate."""
    gradients = right(dstate, cache)
    _, dc = gradients.dstate or dstate
    return gradients._replace(dprevious=(None, dc))


@_bug(_in_cache)
def overwritten_dh(cache: Cache) -> Cache:
    """dh from above replaces dh from the next step, where the two should add."""
    return _without_dh_next(_without_dh_next(cache, "encoder"), "decoder")


def _without_dh_next(cache: Cache, name: str) -> Cache:
    """dh_next is dz W_hh, and in some cells a direct part too. Without both, only dy is left."""
    side = getattr(cache, name).side
    weights = map_leaves(lambda weight: weight.copy(), side.weights)
    for layer, steps in zip(weights.recurrent, side.steps, strict=True):
        layer.hh.weight.fill(0)
        steps.weights = layer
    cell = side.cell._replace(backward=partial(dropped_update_path, side.cell.backward))
    return _with_side(cache, name, weights=weights, cell=cell)


@_bug(_in_cell, cell="lstm")
def wrong_cell_state(right: CellBackward, dstate: State, cache: LSTMCache) -> CellGradients:
    """The forget gate's gradient uses this step's c, where it needs c_prev."""
    return right(dstate, cache._replace(c_prev=cache.f * cache.c_prev + cache.i * cache.g))


@_bug(_in_cell, cell="lstm")
def missing_tanh_derivative(right: CellBackward, dstate: State, cache: LSTMCache) -> CellGradients:
    """dc takes dh * o, without the factor 1 - tanh(c)^2."""
    dh, dc_next = dstate
    return right((dh, dc_next + dh * cache.o * cache.tanh_c**2), cache)


@_bug(_in_cell, cell="lstm")
def missing_sigmoid_derivative(
    right: CellBackward, dstate: State, cache: LSTMCache
) -> CellGradients:
    """The output gate's gradient lacks the factor o (1 - o)."""
    gradients = right(dstate, cache)
    split_gates(gradients.dzx, 4)[3] = dstate[0] * cache.tanh_c
    return gradients


@_bug(_in_cell, cell="lstm")
def swapped_gates(right: CellBackward, dstate: State, cache: LSTMCache) -> CellGradients:
    """The gradients are stacked as i, f, o, g, but the weights as i, f, g, o."""
    gradients = right(dstate, cache)
    dzi, dzf, dzg, dzo = split_gates(gradients.dzx, 4)
    dz = concatenate([dzi, dzf, dzo, dzg], axis=1)
    return gradients._replace(dzx=dz, dzh=dz)


@_bug(_in_cell, cell="gru")
def missing_reset_gate(right: CellBackward, dstate: State, cache: GRUCache) -> CellGradients:
    """The GRU's two projections get one gradient, though zh_n was scaled by r."""
    gradients = right(dstate, cache)
    return gradients._replace(dzh=gradients.dzx)


@_bug(_in_cell, cell="gru")
def dropped_update_path(right: CellBackward, dstate: State, cache: Any) -> CellGradients:
    """The GRU's dh_prev lacks dh * z, the path that avoids the weights."""
    gradients = right(dstate, cache)
    return gradients._replace(dprevious=(None, *gradients.dprevious[1:]))


@_bug(_in_cell, cell="rnn")
def tanh_taken_twice(right: CellBackward, dstate: State, cache: RNNCache) -> CellGradients:
    """The RNN's derivative is 1 - tanh(h)^2, though h is a tanh already."""
    return right(dstate, RNNCache(array_module(cache.g).tanh(cache.g)))


@_bug(_in_cache)
def overwritten_weight_gradient(cache: Cache) -> Cache:
    """Each decoder step overwrites dW_hh, where it should add, so only step 0 is left."""
    for steps in cache.decoder.side.steps:
        steps.h_prev[steps.packing.sizes[0] :] = 0
    return cache


@_bug(_in_recorded_cache)
def wrong_hidden_state(cache: Cache) -> Cache:
    """The decoder's dW_hh uses this step's h, where it needs h_prev."""
    for steps in cache.decoder.side.steps:
        steps.h_prev = concatenate([record.state[0] for record in steps.cell_caches])
    return cache


@_bug(_in_cache)
def lost_repeated_id(cache: Cache) -> Cache:
    """The encoder's embedding does dW[ids] += d, which counts a repeated id only once."""
    side = cache.encoder.side
    last_rows = {token: row for row, token in enumerate(to_host(side.embedding.ids).tolist())}
    counted = np.zeros_like(to_host(side.weights.embedding[side.embedding.ids]))
    counted[list(last_rows.values())] = 1
    # The mask on the lowest layer's input is the last thing that d passes on its way to dW.
    masks = [dropout.mask for dropout, _ in side.layers]
    kept = array_module(side.embedding.ids).asarray(counted)
    masks[0] = kept if masks[0] is None else kept * masks[0]
    return _with_masks(cache, "encoder", masks)


@_bug(_in_cache)
def scatter_to_true_tokens(cache: Cache) -> Cache:
    """The decoder's embedding gradient goes to the true tokens, not to those that were fed."""
    embedding = cache.decoder.side.embedding._replace(ids=cache.batch.inputs)
    return _with_side(cache, "decoder", embedding=embedding)


@_bug(_in_cache)
def fresh_dropout_mask(cache: Cache) -> Cache:
    """The decoder's backward pass draws new dropout masks."""
    rng = np.random.default_rng(0)

    def fresh(mask: Array) -> Array:
        rate = 1 - 1 / max(1.0, float(mask.max()))  # what is kept is scaled by 1 / (1 − rate)
        return dropout_mask(mask.shape, rate, rng, mask.dtype.name, array_module(mask))

    masks = [dropout.mask for dropout, _ in cache.decoder.side.layers]
    return _with_masks(cache, "decoder", map_leaves(fresh, masks))


@_bug(_in_context)
def lost_context_gradient(dcontext: Context) -> Context:
    """The context's gradient never reaches the encoder."""
    return dcontext._replace(state=map_leaves(lambda part: 0 * part, dcontext.state))


@_bug(_in_context, cell="lstm")
def lost_context_dc(dcontext: Context) -> Context:
    """The encoder gets the context's dh, but not its dc."""
    return dcontext._replace(state=[(dh, 0 * dc) for dh, dc in dcontext.state])


@_bug(_in_context, attention="dot")
def lost_value_gradient(dcontext: Context) -> Context:
    """Attention sends the encoder the gradient of the keys, but not of the values."""
    dstate, dmemory = dcontext
    return Context(dstate, dmemory and dmemory._replace(values=0 * dmemory.values))


@_bug(_in_cache, bidirectional=True)
def unreversed_gradient(cache: Cache) -> Cache:
    """The reverse direction's gradients are not put back in the tokens' order."""
    ids = cache.encoder.side.embedding.ids
    unchanged = array_module(ids).arange(len(ids))
    for _, (_, reverse) in cache.encoder.side.layers:
        reverse.packing = reverse.packing._replace(reversal=unchanged)
    return cache


@_bug(_in_cache)
def wrong_permutation(cache: Cache) -> Cache:
    """The context's gradient is put back with the sorting order, not with its inverse."""
    for steps in cache.decoder.side.steps:
        steps.packing = steps.packing._replace(inverse=steps.packing.order)
    return cache


@_bug(_in_cache)
def padding_in_the_loss(cache: Cache) -> Cache:
    """The loss is a mean over the real tokens, but its backward pass counts padding too."""
    packing = cache.batch.packing
    sentences, steps = packing.grid.shape
    real = packing.real * (len(packing.real) / (sentences * steps))  # this multiplies dlosses
    return cache._replace(batch=cache.batch._replace(packing=packing._replace(real=real)))


def _with_side(cache: Cache, name: str, **changes: Any) -> Cache:
    outer = getattr(cache, name)
    return cache._replace(**{name: outer._replace(side=outer.side._replace(**changes))})


def _with_masks(cache: Cache, name: str, masks: list[Array | None]) -> Cache:
    loops = [steps for _, steps in getattr(cache, name).side.layers]
    return _with_side(cache, name, layers=tuple(zip(map(DropoutCache, masks), loops, strict=True)))
