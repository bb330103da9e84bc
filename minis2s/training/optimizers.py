"""Gradient clipping, SGD and Adam, with PyTorch's arithmetic, for any nesting of arrays."""

import math
from collections.abc import Callable
from typing import Any

from minis2s.backend import Array, array_module, in_blocks, kernels, leaves, on_gpu
from minis2s.backend.shapes import float_arrays, matched, require_updatable, zeros_like
from minis2s.backend.trees import path_name
from minis2s.backend.tuning import quick_adam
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
    if not math.isfinite(norm):
        found = "NaN" if math.isnan(norm) else "infinite"
        raise DivergedError(f"the gradient's norm is {found}, so no factor can clip it")
    return min(1.0, limit / (float(norm) + CLIP_EPSILON)) if limit else 1.0


class Optimizer:
    update: Callable[..., None]  # takes step t for one weight, given its gradient and its moments

    def __init__(self, params: Any, lr: float) -> None:
        require_updatable(params.flat if isinstance(params, Parameters) else params)
        self.params = params
        self.lr = checked("lr", lr, float)
        self.steps = 0
        self.moments: dict[str, Any] = {}

    def step(self, grads: Any, scale: float = 1.0, *, check_finite: bool = True) -> None:
        """Update the weights in place with the gradient `scale · grads`. `grads` is only read."""
        params, t, scale = self.params, self.steps + 1, float(scale)
        if check_finite:  # this reads every entry, and waits for a GPU
            _require_finite(grads, scale)
        is_model = isinstance(params, Parameters)
        if is_model and params.matches(grads):  # all in one array
            groups = [[tree.flat for tree in (params, grads, *self.moments.values())]]
        else:
            groups = matched(params, grads=grads, **self.moments)
        for w, grad, *moments in groups:
            if is_model:
                self.quick_update(t, scale, w, grad, *moments)
            else:
                self.update(t, w, scale * grad, *moments)
        self.steps = t
        if is_model:
            params.version += 1

    def quick_update(self, t: int, scale: float, *arrays: Array) -> None:
        """The twin of `update` for a `Seq2Seq`, whose weights are one large array."""
        in_blocks(lambda w, grad, *moments: self.update(t, w, scale * grad, *moments), *arrays)


class SGD(Optimizer):
    def update(self, t: int, w: Array, g: Array) -> None:
        w -= self.lr * g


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
        if not all(0 <= beta < 1 for beta in betas):
            raise InputError(f"each of betas must be at least 0 and below 1, not {betas}")
        if any(weight.dtype == "float16" for weight in leaves(params)):
            raise InputError("Adam needs float32 or float64: in float16, g² and eps round to 0")
        self.betas = betas
        self.eps = eps
        self.moments = {"m": zeros_like(params), "v": zeros_like(params)}

    def update(self, t: int, w: Array, g: Array, m: Array, v: Array) -> None:
        beta1, beta2 = self.betas
        m[...] = beta1 * m + (1 - beta1) * g  # the running mean of the gradient
        v[...] = beta2 * v + (1 - beta2) * g**2  # and that of its square

        # Both started at zero, so after t steps they are too small by the factor 1 − βᵗ.
        m_hat = m / (1 - beta1**t)
        v_hat = v / (1 - beta2**t)
        w -= self.lr * m_hat / (array_module(w).sqrt(v_hat) + self.eps)

    def quick_update(self, t: int, scale: float, *arrays: Array) -> None:
        quick_adam(*arrays, t=t, scale=scale, lr=self.lr, betas=self.betas, eps=self.eps)


def _require_finite(grads: Any, scale: float) -> None:
    arrays = {path_name("grads", path): g for path, g in float_arrays("grads", grads).items()}
    for name, values in {**arrays, "scale": scale}.items():
        if not array_module(values).isfinite(values).all():
            raise DivergedError(f"{name} is not finite, so no weight was changed")


OPTIMIZERS: dict[str, type[Optimizer]] = {"adam": Adam, "sgd": SGD}

# The share of the learning rate to use, once this share of the epochs is done.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "cooldown": lambda done: min(1.0, (1 - done) / 0.4),  # straight down to 0 over the last 40%
    # Up from just above 0 over the first 4%, then level, and down to 0 over the last 60%.
    "trapezoid": lambda done: min((done + 0.001) / 0.04, 1.0, (1 - done) / 0.6),
}
