"""Train a plain RNN by SGD, with and without clipping, at several learning rates."""

from typing import TYPE_CHECKING

import numpy as np

from minis2s.study.experiments.runs import BLUE, ORANGE, Experiment, RunsBySetting

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Adam divides by the gradient's usual size, which would hide much of what clipping does.
MODEL = {"cell": "rnn", "hidden": 64, "optimizer": "sgd"}
RATES = (0.5, 1.0, 2.0, 4.0)
SHOWN_RATE = 2.0  # the runs that are drawn step by step
LIMIT = 0.5


def _name(rate: float, clip: float) -> str:
    return f"--lr {rate:g} --clip {clip:g}"


def draw(figure: "Figure", runs: RunsBySetting) -> None:
    figure.set_size_inches(11, 4.2)
    norms, losses, finals = figure.subplots(1, 3)
    for clip, colour, marker in ((0, ORANGE, "s"), (LIMIT, BLUE, "o")):
        for run in runs[_name(SHOWN_RATE, clip)]:
            steps = np.arange(1, len(run.losses) + 1)
            norms.semilogy(steps, run.gradient_norms, color=colour, linewidth=0.5, alpha=0.6)
            losses.semilogy(steps, run.losses, color=colour, linewidth=0.5, alpha=0.6)
        final = [[run.valid_loss for run in runs[_name(rate, clip)]] for rate in RATES]
        label = f"norm clipped to {clip:g}" if clip else "no clipping"
        finals.loglog(RATES, final, marker, color=colour, markersize=4, alpha=0.6)
        finals.loglog(RATES, np.median(final, axis=1), color=colour, label=label)

    title = f"Each seed, at a learning rate of {SHOWN_RATE:g}"
    norms.set(title=title, xlabel="step", ylabel="gradient's norm, before clipping")
    losses.set(title=title, xlabel="step", ylabel="training loss")
    finals.set(title="Each seed, and the median", xlabel="learning rate", ylabel="validation loss")
    finals.set_xticks(RATES, [f"{rate:g}" for rate in RATES])
    finals.set_xticks([], minor=True)
    for panel in (norms, losses, finals):
        panel.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)


CLIPPING = Experiment(
    question="what does gradient clipping do for a plain RNN?",
    settings={
        _name(rate, clip): MODEL | {"lr": rate, "clip": clip}
        for rate in RATES
        for clip in (0, LIMIT)
    },
    seeds=5,
    steps=600,
    draw=draw,
)
