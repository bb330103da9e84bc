"""The answers. If you are doing the exercises, stop reading here.

The tests check each one against finite differences of the handout's forward pass. The known
mistakes are edits of these very lines, so a line that changes here must change there too.
"""

from typing import Any

import numpy as np

from minis2s.backend import Array

Arrays = tuple[Array, ...]


def linear_backward(dy: Array, cache: Arrays) -> Arrays:
    x, weight = cache
    return dy @ weight, dy.T @ x, dy.sum(axis=0)


def gate_backward(dy: Array, cache: Arrays) -> Arrays:
    s, x = cache
    ds = dy * x
    dx = dy * s
    dz = ds * s * (1 - s)
    return dz, dx


def embedding_backward(dy: Array, cache: Arrays) -> Array:
    ids, table = cache
    dtable = np.zeros_like(table)
    np.add.at(dtable, ids, dy)
    return dtable


def loss_backward(dlosses: Array, cache: Arrays) -> Array:
    p, targets = cache
    onehot = np.eye(p.shape[1])[targets]
    return (p - onehot) * dlosses[:, None]


def _zero_gradients(dy: Array, w_ih: Array, w_hh: Array) -> Arrays:
    """Return (dx, dw_ih, dw_hh, dbias) for a time loop to fill."""
    dx = np.zeros((*dy.shape[:2], w_ih.shape[1]))
    return dx, np.zeros_like(w_ih), np.zeros_like(w_hh), np.zeros(len(w_hh))


def rnn_backward(dy: Array, cache: Any) -> Arrays:
    steps, w_ih, w_hh = cache
    dx, dw_ih, dw_hh, dbias = _zero_gradients(dy, w_ih, w_hh)
    dh_next = np.zeros_like(dy[0])
    for t in reversed(range(len(steps))):
        x_t, h_prev, h = steps[t]
        dh = dy[t] + dh_next
        dz = dh * (1 - h**2)
        dx[t] = dz @ w_ih
        dw_ih += dz.T @ x_t
        dw_hh += dz.T @ h_prev
        dbias += dz.sum(axis=0)
        dh_next = dz @ w_hh
    return dx, dh_next, dw_ih, dw_hh, dbias


def cell_backward(dstate: Arrays, cache: Arrays) -> Arrays:
    dh, dc_next = dstate
    i, f, g, o, c_prev, tanh_c = cache
    do = dh * tanh_c
    dc = dh * o * (1 - tanh_c**2) + dc_next
    dzi = dc * g * i * (1 - i)
    dzf = dc * c_prev * f * (1 - f)
    dzg = dc * i * (1 - g**2)
    dzo = do * o * (1 - o)
    dc_prev = dc * f
    return dzi, dzf, dzg, dzo, dc_prev


def bptt_backward(dy: Array, cache: Any) -> Arrays:
    steps, w_ih, w_hh = cache
    dx, dw_ih, dw_hh, dbias = _zero_gradients(dy, w_ih, w_hh)
    dh_next = np.zeros_like(dy[0])
    dc_next = np.zeros_like(dy[0])
    for t in reversed(range(len(steps))):
        x_t, h_prev, cell_cache = steps[t]
        dh = dy[t] + dh_next
        *dgates, dc_prev = cell_backward((dh, dc_next), cell_cache)
        dz = np.hstack(dgates)
        dx[t] = dz @ w_ih
        dw_ih += dz.T @ x_t
        dw_hh += dz.T @ h_prev
        dbias += dz.sum(axis=0)
        dh_next = dz @ w_hh
        dc_next = dc_prev
    return dx, dh_next, dc_next, dw_ih, dw_hh, dbias


def masked_lstm_backward(dresults: Arrays, cache: Any) -> Arrays:
    dy, dh_final, dc_final = dresults
    steps, w_ih, w_hh = cache
    dx, dw_ih, dw_hh, dbias = _zero_gradients(dy, w_ih, w_hh)
    dh_next = dh_final
    dc_next = dc_final
    for t in reversed(range(len(steps))):
        x_t, real, h_prev, cell_cache = steps[t]
        dh_kept = (1 - real) * dh_next  # at padding, the state went around the cell
        dc_kept = (1 - real) * dc_next
        dh = dy[t] + dh_next
        *dgates, dc_prev = cell_backward((real * dh, real * dc_next), cell_cache)
        dz = np.hstack(dgates)
        dx[t] = dz @ w_ih
        dw_ih += dz.T @ x_t
        dw_hh += dz.T @ h_prev
        dbias += dz.sum(axis=0)
        dh_next = dz @ w_hh + dh_kept
        dc_next = dc_prev + dc_kept
    return dx, dh_next, dc_next, dw_ih, dw_hh, dbias


def handover_backward(dresults: Arrays, cache: Any) -> Arrays:
    dmemory, ddecoded = dresults
    encoder_cache, decoder_cache = cache
    dtarget, dh0, dc0, *ddecoder = bptt_backward(ddecoded, decoder_cache)
    dsource, _, _, *dencoder = masked_lstm_backward((dmemory, dh0, dc0), encoder_cache)
    return dsource, dtarget, *dencoder, *ddecoder


def attention_backward(dy: Array, cache: Arrays) -> Arrays:
    queries, keys, values, _, weights = cache
    dvalues = weights.swapaxes(1, 2) @ dy
    dweights = dy @ values.swapaxes(1, 2)
    shared = (weights * dweights).sum(axis=2, keepdims=True)  # through the softmax's denominator
    dscores = weights * (dweights - shared)
    dproducts = dscores / np.sqrt(keys.shape[2])
    return dproducts @ keys, dproducts.swapaxes(1, 2) @ queries, dvalues


def masked_mean_backward(dmean: float, cache: Array) -> Array:
    mask = cache
    dlosses: Array = dmean * mask / mask.sum()
    return dlosses


def clip_gradients(grads: list[Array], limit: float) -> list[Array]:
    entries = np.concatenate([grad.ravel() for grad in grads])
    norm = np.linalg.norm(entries)
    scale = limit / norm if norm > limit else 1.0
    return [grad * scale for grad in grads]
