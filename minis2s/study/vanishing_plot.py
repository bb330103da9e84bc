"""The figure of `minis2s vanishing`: a panel for each weight scale."""

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from minis2s.study.vanishing import Curve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = {"rnn": "#009e73", "gru": "#d55e00", "lstm": "#0072b2"}
OTHER_COLOURS = ("#cc79a7", "#000000", "#e69f00", "#56b4e9")  # for users' own cells
DASHES = ("-", "--", ":", "-.")
DRAWN = 1e-150, 1e150  # over more decades than these, a logarithmic axis overflows


def draw_curves(figure: "Figure", curves: Sequence[Curve]) -> None:
    scales = list(dict.fromkeys(curve.weight_scale for curve in curves))
    own_cells = dict.fromkeys(curve.cell for curve in curves if curve.cell not in COLOURS)
    colours = COLOURS | dict(zip(own_cells, cycle(OTHER_COLOURS)))
    variants = dict.fromkeys((curve.trained, curve.forget_bias) for curve in curves)
    dashes = dict(zip(variants, cycle(DASHES)))

    figure.set_size_inches(5.5 + 2.5 * len(scales), 4.6)
    row = figure.subplots(1, len(scales), squeeze=False)[0]
    panels = dict(zip(scales, row, strict=True))
    for curve in curves:
        panel, colour = panels[curve.weight_scale], colours[curve.cell]
        norms = np.where((DRAWN[0] < curve.norms) & (curve.norms < DRAWN[1]), curve.norms, np.nan)
        style = dashes[curve.trained, curve.forget_bias]
        panel.semilogy(np.median(norms, axis=0), style, color=colour, label=curve.label)
        low, high = norms.min(axis=0), norms.max(axis=0)
        panel.fill_between(np.arange(len(low)), low, high, color=colour, alpha=0.15, linewidth=0)

    for scale, panel in panels.items():
        panel.axhline(1, color="grey", linewidth=0.8)
        panel.set(xlabel="steps back from the loss", xlim=(0, curves[0].norms.shape[1] - 1))
        panel.set_title("" if scales == [1] else f"W_hh times {scale:g}")
        panel.grid(alpha=0.3)
    row[0].set_ylabel("norm of the input's gradient, relative to 0 steps back")
    figure.suptitle(f"The median and the range of {len(curves[0].norms)} seeds")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
