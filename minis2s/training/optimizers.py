"""Gradient clipping, SGD and Adam, with PyTorch's arithmetic. Each works on the flat buffer."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from minis2s.arguments import checked
from minis2s.backend import Array, Kernel, array_module, by_device, in_blocks
from minis2s.model.params import Parameters

CLIP_EPSILON = 1e-6  # avoids a division by zero, as in PyTorch


def global_norm(grads: Parameters) -> Array:
    """The norm of the whole gradient, as a scalar on its device."""
    xp = array_module(grads.flat)
    norm: Array = xp.sqrt(xp.dot(grads.flat, grads.flat))
    return norm


def clip_factor(norm: float | Array, limit: float) -> float:
    """The factor that scales a gradient of this norm down to a norm of at most `limit`."""
    return min(1.0, limit / (float(norm) + CLIP_EPSILON))


class Optimizer:
    def __init__(self, params: Parameters, lr: float) -> None:
        self.params = params
        self.lr = checked("lr", lr, float)
        self.steps = 0
        self.moments: dict[str, Parameters] = {}

    def step(self, grads: Parameters, scale: float = 1.0) -> None:
        """Update the parameters with the gradient `scale · grads`. `grads` is left as it is."""
        self.steps += 1
        moments = [moment.flat for moment in self.moments.values()]
        self._update(float(scale), self.params.flat, grads.flat, *moments)

    def _update(self, scale: float, w: Array, grad: Array, *moments: Array) -> None:
        raise NotImplementedError


class SGD(Optimizer):
    def _update(self, scale: float, w: Array, grad: Array, *moments: Array) -> None:
        in_blocks(partial(sgd_update, rate=self.lr * scale), w, grad)


class Adam(Optimizer):
    """Kingma and Ba (2015): a step along the gradient's running mean m, divided by its RMS √v."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__(params, lr)
        self.betas = betas
        self.eps = eps
        self.moments = {"m": params.zeros_like(), "v": params.zeros_like()}

    def _update(self, scale: float, w: Array, grad: Array, *moments: Array) -> None:
        # m and v start at zero, so they are too small by 1 − βᵗ. Correcting the rate and ε for that
        # equals lr · m̂ / (√v̂ + ε), and spares two passes over the weights.
        beta1, beta2 = self.betas
        root = (1 - beta2**self.steps) ** 0.5
        rate = self.lr * root / (1 - beta1**self.steps)
        step = AdamStep(scale, beta1, beta2, rate, self.eps * root)
        update = partial(by_device(adam_update, fused_adam_update), step=step)
        in_blocks(update, w, grad, *moments)


def sgd_update(w: Array, grad: Array, *, rate: float) -> None:
    w -= rate * grad


class AdamStep(NamedTuple):
    scale: float
    beta1: float
    beta2: float
    rate: float
    eps: float


def adam_update(w: Array, grad: Array, m: Array, v: Array, step: AdamStep) -> None:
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


ADAM = Kernel(__file__, "adam_update")


def fused_adam_update(w: Array, grad: Array, m: Array, v: Array, step: AdamStep) -> None:
    scale, beta1, beta2, rate, eps = step
    ADAM.over_entries(w.size, w, grad, m, v, w.size, scale, 1 - beta1, 1 - beta2, rate, eps)


OPTIMIZERS: dict[str, type[Optimizer]] = {"adam": Adam, "sgd": SGD}

# The share of the learning rate to use, once this share of the epochs is done.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "cooldown": lambda done: min(1.0, (1 - done) / 0.4),  # straight down to 0 over the last 40%
    # Up from just above 0 over the first 4%, then level, and down to 0 over the last 60%.
    "trapezoid": lambda done: min((done + 0.001) / 0.04, 1.0, (1 - done) / 0.6),
}
