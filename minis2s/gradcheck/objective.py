"""The caller's loss as something that can be nudged, and how much rounding noise is in it."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from minis2s.backend import Array, array_module, to_host

NOISE_SAMPLES = 14
NOISE_SPAN = 2.0**-17  # of each entry's size: enough to change its rounding even in float32


def precision(values: Array) -> float:
    """The machine epsilon that these values were computed with, whatever type they are kept in."""
    with np.errstate(over="ignore"):
        fits_float32 = values.dtype.itemsize > 4 and (values.astype(np.float32) == values).all()
    return float(np.finfo(np.float32 if fits_float32 else values.dtype).eps)


def entry_scales(tensor: Array) -> Array:
    """The unit that steps are measured in: an entry's size, or the tensor's typical one if more."""
    sizes = np.abs(np.nan_to_num(tensor.astype(np.float64).ravel(), posinf=0, neginf=0))
    scales: Array = np.maximum(sizes, np.median(sizes[sizes > 0]) if sizes.any() else 1.0)
    return scales


class Objective:
    """Tensors are nudged in place, since a loss may well reach them through a model of its own."""

    def __init__(self, loss: Callable[[Any], Any], params: Mapping[str, Array]) -> None:
        self.loss = loss
        self.params = params
        self.originals = {name: to_host(tensor).copy() for name, tensor in params.items()}
        self.value = math.nan  # at the original point
        self.noise = 0.0  # the standard deviation of the rounding error in one value
        self.finer_noise: float | None = None  # if `noise` may really be fine detail of the loss
        self.eps = 0.0  # of the arithmetic that makes the value

    def restore(self) -> None:
        for name, original in self.originals.items():
            self._write(name, original)

    def at(self, directions: Mapping[str, Array], step: float) -> float:
        """The loss with `step · direction` added to each of these tensors. Directions are flat."""
        try:
            for name, direction in directions.items():
                original = self.originals[name]
                self._write(name, original + step * direction.reshape(original.shape))
            return float(self.loss(self.params).item())
        except (OverflowError, np.linalg.LinAlgError):
            if not directions:
                raise
            return math.nan  # the step left the loss's domain
        finally:
            for name in directions:
                self._write(name, self.originals[name])

    def calibrate(self, rng: np.random.Generator, should_move: bool) -> float:
        """Set `value`, `noise` and `eps`. Return how far repeated calls differ from each other."""
        repeats = [self.at({}, 0) for _ in range(4)]
        self.value = repeats[0]
        if not np.isfinite(repeats).all():
            return math.inf

        directions = {}
        for name, original in self.originals.items():
            sizes = np.nan_to_num(original.astype(np.float64).ravel(), posinf=0, neginf=0)
            sizes = np.where(sizes == 0, entry_scales(original), sizes)
            directions[name] = sizes * rng.uniform(-1, 1, len(sizes))
        coarsest = max(float(np.finfo(tensor.dtype).eps) for tensor in self.originals.values())

        span = max(NOISE_SPAN, 64 * coarsest)
        values, scatter = self._scatter(directions, span, rng)
        finer = math.inf
        if coarsest < 1e-10 and not scatter <= 1e-13 * abs(self.value):
            # Either float32 is at work somewhere, or the loss bends sharply. Look more closely.
            closer, less = self._scatter(directions, span**2, rng)
            if len(set(closer)) > NOISE_SAMPLES // 2:
                finer = less
                if not scatter <= 1e-5 * abs(self.value):  # too much even for float32
                    values, scatter = closer, less
        while should_move and len(set(values)) < 4 and span < 1 / 16:
            span *= 16  # the loss moves in coarse jumps, if at all: go far enough to see some
            values, scatter = self._scatter(directions, span, rng)

        self.eps = precision(np.array([self.value, *values]))
        floor = self.eps * abs(self.value) / 3
        self.noise = max(floor, scatter) if math.isfinite(scatter) else floor
        if 1000 * max(floor, finer) < self.noise:
            self.finer_noise = max(floor, finer)
        return max(repeats) - min(repeats)

    def sharper(self) -> "Objective | None":
        """The same loss, with what looked like noise taken for detail. None if nothing did."""
        if self.finer_noise is None:
            return None
        twin = copy.copy(self)
        twin.noise = self.finer_noise
        return twin

    def _scatter(
        self, directions: Mapping[str, Array], span: float, rng: np.random.Generator
    ) -> tuple[Array, float]:
        """Values along a line so short that all a cubic fails to fit is rounding noise."""
        t = (np.arange(NOISE_SAMPLES) + rng.uniform(0.2, 1, NOISE_SAMPLES)) / NOISE_SAMPLES
        values = np.array([self.at(directions, span * point) for point in t.tolist()])
        if not np.isfinite(values).all():
            return values[np.isfinite(values)], math.inf
        changes = values - values[0]
        residuals = changes - np.polyval(np.polyfit(t, changes, 3), t)
        return values, math.hypot(*residuals) / math.sqrt(NOISE_SAMPLES - 4)

    def _write(self, name: str, values: Array) -> None:
        tensor = self.params[name]
        tensor[...] = array_module(tensor).asarray(values, dtype=tensor.dtype)
