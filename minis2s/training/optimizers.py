"""Gradient clipping, SGD and Adam, with PyTorch's arithmetic.

The weights are a model's `params`, or any arrays in dicts, lists and named tuples. The gradients
are nested in the same way.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from minis2s.backend import Array, array_module, in_blocks, kernels, on_gpu
from minis2s.backend.shapes import float_arrays, matched, require_updatable, zeros_like
from minis2s.errors import DivergedError, InputError, checked
from minis2s.model.params import Parameters

CLIP_EPSILON = 1e-6  # avoids a division by zero, as in PyTorch


def global_norm(grads: Any) -> Array:
    """The norm of the whole gradient, as a scalar on its device."""
    arrays = float_arrays("grads", grads.flat if isinstance(grads, Parameters) else grads).values()
    squares = sum(sum_of_squares(array.ravel()) for array in arrays)
    norm: Array = array_module(squares).sqrt(squares)
    return norm


@on_gpu(kernels.sum_of_squares)
def sum_of_squares(vector: Array) -> Any:
    return vector @ vector


def clip_factor(norm: float | Array, limit: float) -> float:
    """The factor that scales a gradient of this norm down to `limit`. A limit of 0 means none."""
    if not limit >= 0:
        raise InputError(f"limit must be at least 0, which means no clipping, not {limit}")
    if math.isnan(norm):
        raise DivergedError("the gradient's norm is NaN, so no factor can clip it")
    return min(1.0, limit / (float(norm) + CLIP_EPSILON)) if limit else 1.0


class Optimizer:
    def __init__(self, params: Any, lr: float) -> None:
        require_updatable(params)
        self.params = params
        self.lr = checked("lr", lr, float)
        self.steps = 0
        self.moments: dict[str, Any] = {}

    def step(self, grads: Any, scale: float = 1.0) -> None:
        """Update the weights in place with the gradient `scale · grads`. `grads` is only read."""
        if isinstance(self.params, Parameters) and self.params.matches(grads):  # all in one array
            groups = [[tree.flat for tree in (self.params, grads, *self.moments.values())]]
        else:
            groups = matched(self.params, grads=grads, **self.moments)
        update = self._update(self.steps + 1, float(scale))
        for arrays in groups:
            in_blocks(update, *arrays)
        self.steps += 1
        if isinstance(self.params, Parameters):
            self.params.version += 1

    def _update(self, step: int, scale: float) -> partial[None]:
        """The function that updates one weight, given its gradient and its moments."""
        raise NotImplementedError


class SGD(Optimizer):
    def _update(self, step: int, scale: float) -> partial[None]:
        return partial(sgd_update, rate=self.lr * scale)


class Adam(Optimizer):
    """Kingma and Ba (2015): a step along the gradient's running mean m, divided by its RMS √v."""

    def __init__(
        self,
        params: Any,
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__(params, lr)
        self.betas = betas
        self.eps = eps
        self.moments = {"m": zeros_like(params), "v": zeros_like(params)}

    def _update(self, step: int, scale: float) -> partial[None]:
        # m and v start at zero, so they are too small by 1 − βᵗ. Correcting the rate and ε for that
        # equals lr · m̂ / (√v̂ + ε), and spares two passes over the weights.
        beta1, beta2 = self.betas
        root = (1 - beta2**step) ** 0.5
        rate = self.lr * root / (1 - beta1**step)
        return partial(adam_update, step=(scale, beta1, beta2, rate, self.eps * root))


def sgd_update(w: Array, grad: Array, rate: float) -> None:
    w -= rate * grad


@on_gpu(kernels.adam_update)
def adam_update(w: Array, grad: Array, m: Array, v: Array, step: tuple[float, ...]) -> None:
    """With g = scale · grad. One temporary array, t, is reused, which suits the CPU's cache."""
    xp = array_module(w)
    scale, beta1, beta2, rate, eps = step

    t = ((1 - beta1) * scale) * grad  # m = β₁ m + (1 − β₁) g
    m *= beta1
    m += t

    xp.multiply(grad, (1 - beta2) ** 0.5 * scale, out=t)  # v = β₂ v + (1 − β₂) g²
    t *= t
    v *= beta2
    v += t

    xp.sqrt(v, out=t)  # w = w − rate · m / (√v + ε)
    t += eps
    xp.divide(m, t, out=t)
    t *= rate
    w -= t


OPTIMIZERS: dict[str, type[Optimizer]] = {"adam": Adam, "sgd": SGD}

# The share of the learning rate to use, once this share of the epochs is done.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "cooldown": lambda done: min(1.0, (1 - done) / 0.4),  # straight down to 0 over the last 40%
    # Up from just above 0 over the first 4%, then level, and down to 0 over the last 60%.
    "trapezoid": lambda done: min((done + 0.001) / 0.04, 1.0, (1 - done) / 0.6),
}
