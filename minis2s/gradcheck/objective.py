"""The caller's loss, as a function of how far its tensors are nudged."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from minis2s.backend import Array, array_module, to_host


def entry_scales(tensor: Array) -> Array:
    """The unit that steps are measured in: an entry's size, or the tensor's typical one if more."""
    sizes = np.abs(np.nan_to_num(tensor.astype(np.float64).ravel(), posinf=0, neginf=0))
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
    scales: Array = np.maximum(sizes, typical)
    return scales


class Objective:
    """Tensors are nudged in place, since a loss may well reach them through a model of its own."""

    def __init__(self, loss: Callable[[Any], Any], params: Mapping[str, Array]) -> None:
        self.loss = loss
        self.params = params
        self.originals = {name: to_host(tensor).copy() for name, tensor in params.items()}
        self.overwritten: list[str] = []  # the tensors that the loss itself writes into

        # These are measured by noise.py.
        self.value = math.nan  # at the original point
        self.eps = 0.0  # of the arithmetic that makes the value
        self.noise = 0.0  # the standard deviation of the rounding error in one value
        self.has_fine_detail = False  # such as a ripple, which the usual step passes over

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
            for name in (*directions, *self.overwritten):
                self._write(name, self.originals[name])

    def find_overwritten(self) -> None:
        """Call the loss once. A tensor that it changes is from then on put back after each call."""
        self.at({}, 0)
        for name, original in self.originals.items():
            if to_host(self.params[name]).tobytes() != original.tobytes():
                self.overwritten.append(name)
                self._write(name, original)

    def noise_of(self, value: float) -> float:
        """The standard deviation of one rounding: that of a uniform error of width eps · value."""
        return self.eps * abs(value) / 3  # 3 is √12, rounded to the safe side

    def restore(self) -> None:
        for name, original in self.originals.items():
            self._write(name, original)

    def _write(self, name: str, values: Array) -> None:
        tensor = self.params[name]
        tensor[...] = array_module(tensor).asarray(values, dtype=tensor.dtype)
