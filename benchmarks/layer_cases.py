"""Layers as research code has them, each with a right and a wrong backward pass."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class LayerCase(NamedTuple):
    forward: Callable  # **arguments → y, cache
    arguments: dict
    right: Callable  # dy, cache → a dict with the gradients
    wrong: Callable
    constant: tuple = ()
    in_memory: bool = False  # the mistake needs arrays that have a layout and can be overwritten


def keyword(rng):
    def forward(x, eps=1e-5, training=False):
        return (x - x.mean() if training else x.copy()), None

    arguments = {"x": rng.standard_normal(5), "training": True}
    return LayerCase(
        forward, arguments, lambda dy, _: {"x": dy - dy.mean()}, lambda dy, _: {"x": dy}
    )


def nested(rng):
    def right(dy, cache):
        x, p = cache
        return {"x": dy * p["w"], "p": {"w": dy * x}}

    def wrong(dy, cache):
        return right(dy, cache) | {"p": {"w": dy}}

    arguments = {"p": {"w": rng.standard_normal(5)}, "x": rng.standard_normal(5)}
    return LayerCase(lambda x, p: (x * p["w"], (x, p)), arguments, right, wrong)


def state(rng):
    def forward(x, state):
        return x * state[0] + state[1], (x, state[0])

    def right(dy, cache):
        return wrong(dy, cache) | {"state": (dy * cache[0], dy)}

    def wrong(dy, cache):
        return {"x": dy * cache[1]}

    x, h, c = rng.standard_normal((3, 5))
    return LayerCase(forward, {"x": x, "state": (h, c)}, right, wrong)


def masked_lookup(rng):
    def forward(ids, table, mask):
        return table[ids] * mask, (ids, mask)

    def right(dy, cache):
        return wrong(dy * cache[1], cache)

    def wrong(dy, cache):
        return {"ids": None, "table": np.eye(4)[cache[0]].T @ dy}

    arguments = {"ids": np.array([0, 1, 0]), "table": rng.random((4, 2)), "mask": np.eye(3, 2)}
    return LayerCase(forward, arguments, right, wrong, constant=("mask",))


def sine(x):
    return np.sin(x), x


def sine_backward(dy, x):
    return {"x": dy * np.cos(x)}


def transposed(rng):
    def wrong(dy, x):
        return sine_backward(dy, x.ravel("K").reshape(x.shape))

    arguments = {"x": rng.standard_normal((4, 3)).T}
    return LayerCase(sine, arguments, sine_backward, wrong, in_memory=True)


def overwriting(rng):
    def wrong(dy, x):
        return {"x": dy * np.cos(x, out=x)}

    return LayerCase(sine, {"x": rng.standard_normal(5)}, sine_backward, wrong, in_memory=True)


def phase(rng):
    def right(dy, x):
        return {"x": dy.imag * np.cos(x) - dy.real * np.sin(x)}

    def wrong(dy, x):
        return {"x": -dy.real * np.sin(x)}

    return LayerCase(lambda x: (np.exp(1j * x), x), {"x": rng.standard_normal(5)}, right, wrong)


LAYER_CASES = {
    "layer with `training=True`; ignored": keyword,
    "layer with a dict of weights; one wrong": nested,
    "layer with a state (h, c); no gradient for it": state,
    "layer with ids and a mask; mask forgotten": masked_lookup,
    "layer with a transposed input; read row by row": transposed,
    "layer whose backward pass overwrites x": overwriting,
    "layer with a complex output; imaginary path lost": phase,
}
