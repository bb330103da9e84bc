"""The launchers of kernels.cu. Each takes the arguments of the NumPy function of the same name."""

import numpy as np

from minis2s.backend.arrays import Array
from minis2s.backend.cuda import Kernel

PROBABILITIES = Kernel(__file__, "logits_to_probabilities")
GRADIENT = Kernel(__file__, "probabilities_to_gradient")
MASK = Kernel(__file__, "dropout_mask")
SCATTER_ADD = Kernel(__file__, "scatter_add")
ADAM = Kernel(__file__, "adam_update")


def logits_to_probabilities(z: Array, targets: Array, losses: Array) -> None:
    PROBABILITIES.over_rows(z.shape, z, targets, losses, z.shape[1])


def probabilities_to_gradient(p: Array, targets: Array, dlosses: Array, smoothing: float) -> None:
    GRADIENT.over_rows(p.shape, p, targets, dlosses, smoothing, p.shape[1])


def fill_mask(mask: Array, dropped: int, scale: float, rng: np.random.Generator) -> None:
    """The kernel computes NumPy's own random numbers, from the two 128-bit integers of a PCG64."""
    generator = rng.bit_generator
    assert isinstance(generator, np.random.PCG64)
    stream = generator.state["state"]
    halves = (*divmod(stream["state"], 1 << 64), *divmod(stream["inc"], 1 << 64))
    draws = (mask.size + 3) // 4
    MASK.over_entries(draws, mask, mask.size, dropped, scale, *halves)
    generator.advance(draws)


def scatter_add(table: Array, ids: Array, rows: Array) -> None:
    SCATTER_ADD.over_entries(rows.size, table, ids, rows, rows.size, table.shape[1])


def adam_update(w: Array, grad: Array, m: Array, v: Array, step: tuple[float, ...]) -> None:
    scale, beta1, beta2, rate, eps = step
    ADAM.over_entries(w.size, w, grad, m, v, w.size, scale, 1 - beta1, 1 - beta2, rate, eps)
