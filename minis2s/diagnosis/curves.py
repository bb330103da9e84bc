"""The error of a plain central difference against its step. It is large at both ends, like a V."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from minis2s.backend import to_host
from minis2s.diagnosis.frozen import FrozenBatch
from minis2s.gradcheck.differences import Line
from minis2s.gradcheck.objective import Objective, entry_scales

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEVELS = range(-44, 1)  # the steps are 2^level: from too small for float64 to far too large
TENSORS = ("encoder.embedding.weight", "decoder.rnn.weight_hh_l0", "decoder.fc_out.bias")


def error_curves(frozen: FrozenBatch) -> dict[str, list[float]]:
    """For each of a few tensors, the relative gap to the gradient at each step 2^level."""
    objective, grads = Objective(frozen.loss, frozen.model.params), frozen.gradients()
    objective.value = objective.at({}, 0)
    curves = {}
    for name in TENSORS:
        grad = to_host(grads[name]).ravel()
        # Each entry moves the way in which the loss rises, so that their effects do not cancel.
        direction = np.copysign(entry_scales(objective.originals[name]), grad)
        line, analytic = Line(objective, name, direction), float(grad @ direction)
        curves[name] = [_relative_gap(line, level, analytic) for level in LEVELS]
    return curves


def _relative_gap(line: Line, level: int, analytic: float) -> float:
    above, below = line.changes(level)
    numeric = (above - below) / (2 * 2.0**level)
    size = max(abs(numeric), abs(analytic))
    return abs(numeric - analytic) / size if size else 0.0


def draw_curves(figure: "Figure", batches: Sequence[FrozenBatch]) -> None:
    """A panel for each frozen batch; they differ in precision."""
    figure.set_size_inches(10, 5.2)
    panels = figure.subplots(1, len(batches), sharey=True, squeeze=False)[0]
    for panel, frozen in zip(panels, batches, strict=True):
        for (name, errors), marker in zip(error_curves(frozen).items(), "os^", strict=True):
            shown = [error or np.nan for error in errors]  # a log scale has no place for zero
            panel.loglog(np.exp2(LEVELS), shown, marker=marker, markersize=3, label=name)
        panel.set(title=frozen.model.config.dtype, xlabel="step, relative to the weights' size")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("relative gap between gradient and central difference")
    figure.suptitle(
        "Rounding spoils small steps (left arm), and curvature spoils large ones (right arm).\n"
        "A correct gradient gives a V. With a wrong one, the gap stays large at every step."
    )
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=len(TENSORS), frameon=False)
