"""Train an LSTM by truncated BPTT with chunks of each length, with and without attention."""

from typing import TYPE_CHECKING

import numpy as np

from minis2s.study.experiments.runs import BLUE, LENGTHS, ORANGE, Experiment, RunsBySetting

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LONGEST = max(LENGTHS) + 2  # steps of the encoder, with <sos> and <eos>: such a chunk cuts nothing
CHUNKS = (1, 2, 3, 4, 6, LONGEST)
STYLES = {"none": ("without attention", ORANGE, "s"), "dot": ("with attention", BLUE, "o")}


def _name(attention: str, chunk: int) -> str:
    return f"--attention {attention} --truncate {chunk}"


def draw(figure: "Figure", runs: RunsBySetting) -> None:
    figure.set_size_inches(7, 4.2)
    axes = figure.subplots()
    for attention, (label, colour, marker) in STYLES.items():
        percent = [[100 * run.accuracy for run in runs[_name(attention, k)]] for k in CHUNKS]
        axes.plot(CHUNKS, percent, marker, color=colour, markersize=4, alpha=0.6)
        axes.plot(CHUNKS, np.median(percent, axis=1), color=colour, label=label)
    axes.set_xticks(CHUNKS, [f"{k} (no cut)" if k == LONGEST else str(k) for k in CHUNKS])
    axes.set(
        title=f"Reversing {min(LENGTHS)} to {max(LENGTHS)} symbols: each seed, and the median",
        xlabel="steps in a chunk of truncated BPTT",
        ylabel="outputs that are wholly right, in %",
        xlim=(0.6, LONGEST + 0.6),
        ylim=(-3, 103),
    )
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")


TRUNCATION = Experiment(
    question="how short can the chunks of truncated BPTT be?",
    settings={
        _name(attention, chunk): {"attention": attention, "truncate": chunk, "lr": 0.02}
        for attention in STYLES
        for chunk in CHUNKS
    },
    seeds=4,
    steps=400,
    draw=draw,
)
