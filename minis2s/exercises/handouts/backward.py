"""Exercises 1 to 7: from a linear layer to backpropagation through time (BPTT). Start here.

The forward passes are given. Replace each `raise NotImplementedError` with the backward pass, and
run `minis2s exercises FOLDER --check` on this file's folder as often as you like.

The rules, for every file:

- dx means ∂loss/∂x. It is a NumPy array of floats, with the shape of x.
- A backward function gets the gradient of the forward's result, and the cache that the forward
  function made. It returns the gradients of the forward's arguments, in their order.
- Do not change what a forward function computes. You may add to its cache.
- Do not change an array that you are given, or one in the cache. `a += b` and `a[k] = b` change
  the array a, under every name that it has. `a = a + b` and `a.copy()` make a new one.
- Do not call the backward passes of the minis2s package. You may call your own earlier answers.
- Read sizes from the arrays: your answer is tested on several.
- You may print. The check shows what an exercise printed, until that exercise passes.

Two facts do all the work. The chain rule: ∂loss/∂x = ∂loss/∂y · ∂y/∂x. The sum rule: if x is used
in several places, its gradient is the sum of what comes back from each.

Shapes: N tokens, T steps, B sequences, E features in, H features out, V vocabulary.
"""

from typing import Any

import numpy as np

import minis2s
from minis2s.layers import Cell, CellGradients, sigmoid

Array = np.ndarray
Arrays = tuple[Array, ...]


# 1. A linear layer


def linear_forward(x: Array, weight: Array, bias: Array) -> tuple[Array, Arrays]:
    """x is (N, E), weight (H, E) and bias (H,)."""
    y = x @ weight.T + bias
    return y, (x, weight)


def linear_backward(dy: Array, cache: Arrays) -> Arrays:
    """Return (dx, dweight, dbias)."""
    x, weight = cache
    return dy @ weight, dy.T @ x, dy.sum(axis=0)  # the answer starts here


# 2. A gate


def gate_forward(z: Array, x: Array) -> tuple[Array, Arrays]:
    """z and x are (N, H). sigmoid(z) = 1 / (1 + exp(−z))."""
    s = sigmoid(z)
    y = s * x
    return y, (s, x)


def gate_backward(dy: Array, cache: Arrays) -> Arrays:
    """Return (dz, dx)."""
    s, x = cache
    ds = dy * x  # the answer starts here
    dx = dy * s
    dz = ds * s * (1 - s)
    return dz, dx


# 3. An embedding


def embedding_forward(ids: Array, table: Array) -> tuple[Array, Arrays]:
    """ids is (N,), of integers, and table is (V, E)."""
    y = table[ids]
    return y, (ids, table)


def embedding_backward(dy: Array, cache: Arrays) -> Array:
    """Return dtable. The ids have no gradient."""
    ids, table = cache
    dtable = np.zeros_like(table)  # the answer starts here
    np.add.at(dtable, ids, dy)
    return dtable


# 4. The softmax with the cross-entropy loss


def loss_forward(logits: Array, targets: Array) -> tuple[Array, Arrays]:
    """logits is (N, V) and targets (N,), of integers. There is one loss for each token."""
    p = np.exp(logits - logits.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    losses = -np.log(p[np.arange(len(p)), targets])
    return losses, (p, targets)


def loss_backward(dlosses: Array, cache: Arrays) -> Array:
    """dlosses is (N,). Return dlogits. The targets have no gradient."""
    p, targets = cache
    onehot = np.eye(p.shape[1])[targets]  # the answer starts here
    dlogits: Array = (p - onehot) * dlosses[:, None]
    return dlogits


# 5. The plain RNN through time


def rnn_forward(x: Array, h0: Array, w_ih: Array, w_hh: Array, bias: Array) -> tuple[Array, Any]:
    """x is (T, B, E), h0 (B, H), w_ih (H, E), w_hh (H, H) and bias (H,). y is every step's h."""
    h = h0
    outputs, steps = [], []
    for x_t in x:
        h_prev = h
        z = x_t @ w_ih.T + h_prev @ w_hh.T + bias
        h = np.tanh(z)
        outputs.append(h)
        steps.append((x_t, h_prev, h))
    return np.stack(outputs), (steps, w_ih, w_hh)


def rnn_backward(dy: Array, cache: Any) -> Arrays:
    """dy is (T, B, H). Return (dx, dh0, dw_ih, dw_hh, dbias).

    dy[t] is only the gradient that reaches step t's h as an output. What else was that h used for?
    """
    steps, w_ih, w_hh = cache
    dx = np.zeros((*dy.shape[:2], w_ih.shape[1]))  # the answer starts here
    dw_ih, dw_hh, dbias = np.zeros_like(w_ih), np.zeros_like(w_hh), np.zeros(len(w_hh))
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


# 6. One step of the LSTM cell


def cell_forward(
    zi: Array, zf: Array, zg: Array, zo: Array, c_prev: Array
) -> tuple[Arrays, Arrays]:
    """Every array is (B, H)."""
    i = sigmoid(zi)
    f = sigmoid(zf)
    g = np.tanh(zg)
    o = sigmoid(zo)
    c = f * c_prev + i * g
    tanh_c = np.tanh(c)
    h = o * tanh_c
    return (h, c), (i, f, g, o, c_prev, tanh_c)


def cell_backward(dstate: Arrays, cache: Arrays) -> Arrays:
    """Return (dzi, dzf, dzg, dzo, dc_prev). dc_next is what the next step sends back to c."""
    dh, dc_next = dstate
    i, f, g, o, c_prev, tanh_c = cache
    do = dh * tanh_c  # the answer starts here
    dc = dh * o * (1 - tanh_c**2) + dc_next
    dzi = dc * g * i * (1 - i)
    dzf = dc * c_prev * f * (1 - f)
    dzg = dc * i * (1 - g**2)
    dzo = do * o * (1 - o)
    dc_prev = dc * f
    return dzi, dzf, dzg, dzo, dc_prev


# 7. The LSTM through time


def bptt_forward(
    x: Array, h0: Array, c0: Array, w_ih: Array, w_hh: Array, bias: Array
) -> tuple[Array, Any]:
    """x is (T, B, E), h0 and c0 (B, H), w_ih (4H, E), w_hh (4H, H) and bias (4H,)."""
    h, c = h0, c0
    outputs, steps = [], []
    for x_t in x:
        h_prev = h
        z = x_t @ w_ih.T + h_prev @ w_hh.T + bias
        zi, zf, zg, zo = np.split(z, 4, axis=1)
        (h, c), cell_cache = cell_forward(zi, zf, zg, zo, c)
        outputs.append(h)
        steps.append((x_t, h_prev, cell_cache))
    return np.stack(outputs), (steps, w_ih, w_hh)


def bptt_backward(dy: Array, cache: Any) -> Arrays:
    """dy is (T, B, H). Return (dx, dh0, dc0, dw_ih, dw_hh, dbias). Use your cell_backward."""
    steps, w_ih, w_hh = cache
    dx = np.zeros((*dy.shape[:2], w_ih.shape[1]))  # the answer starts here
    dw_ih, dw_hh, dbias = np.zeros_like(w_ih), np.zeros_like(w_hh), np.zeros(len(w_hh))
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


# What follows needs no change. It hands your cell to the real model, under the name "mine".


def step_forward(zx: Array, zh: Array, previous: Arrays) -> tuple[Arrays, Arrays]:
    zi, zf, zg, zo = np.split(zx + zh, 4, axis=1)
    return cell_forward(zi, zf, zg, zo, previous[1])


def step_backward(dstate: Arrays, cache: Arrays) -> CellGradients:
    *dgates, dc_prev = cell_backward(dstate, cache)
    dz = np.concatenate(dgates, axis=1)
    return CellGradients(dzx=dz, dzh=dz, dprevious=(None, dc_prev))


def register() -> None:
    gates, states = ("i", "f", "g", "o"), ("h", "c")
    mine = Cell(gates, states, step_forward, step_backward, adds_projections=True)
    minis2s.register_cell("mine", mine)
