"""Train with each planted bug, and compare with the same model under a correct backward pass."""

from typing import TYPE_CHECKING, Any

import numpy as np

from minis2s.diagnosis.bugs import BUGS
from minis2s.study.experiments.runs import (
    BLUE,
    GREY,
    GUESSING_LOSS,
    ORANGE,
    Experiment,
    RunsBySetting,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Wide enough that every kind of model learns the task when it has no bug.
MODEL = {"hidden": 48, "embedding": 32, "lr": 0.01}
# Without these training options, these two bugs would change nothing.
TRAINING_NEEDS: dict[str, dict[str, Any]] = {
    "fresh-dropout-mask": {"dropout": 0.1},
    "scatter-to-true-tokens": {"teacher_forcing": 0.8},
}


def _needs(bug: str) -> dict[str, Any]:
    return {"cell": "lstm"} | BUGS[bug].needs | TRAINING_NEEDS.get(bug, {})


def _correct(bug: str) -> str:
    """The name of the setting that has this bug's model, without the bug."""
    needs = _needs(bug)
    return "no bug: " + ", ".join([needs.pop("cell"), *needs]).replace("_", " ")


def _settings() -> dict[str, dict[str, Any]]:
    correct = {_correct(bug): MODEL | _needs(bug) for bug in BUGS}
    planted = {bug: MODEL | _needs(bug) | {"plant": bug} for bug in BUGS}
    return correct | planted


def draw(figure: "Figure", runs: RunsBySetting) -> None:
    figure.set_size_inches(9, 6.4)
    axes = figure.subplots()
    final = {setting: [run.valid_loss for run in own] for setting, own in runs.items()}
    names = sorted(BUGS, key=lambda name: -np.median(final[name]))
    rows = np.arange(len(names))

    correct = axes.plot([final[_correct(name)] for name in names], rows, "|", color=BLUE, ms=11)
    planted = axes.plot([final[name] for name in names], rows, "o", color=ORANGE, ms=5, alpha=0.7)
    first_losses = [run.losses[0] for own in runs.values() for run in own]
    untrained = axes.axvline(float(np.mean(first_losses)), color=GREY)
    guessing = axes.axvline(GUESSING_LOSS, color=GREY, linestyle="--")

    steps = max(len(run.losses) for own in runs.values() for run in own)
    axes.set_yticks(rows, names)
    axes.set(title="A mark for each seed", xlabel=f"validation loss after {steps:,} steps")
    axes.set_xlim(left=-0.05)  # so that a mark at 0 does not hide in the frame
    axes.grid(alpha=0.3)
    figure.legend(
        [planted[0], correct[0], guessing, untrained],
        [
            "with the bug",
            "the same model without it",
            "best without reading the source",
            "untrained",
        ],
        loc="outside lower center",
        ncols=4,
        frameon=False,
    )


PLANTED_BUGS = Experiment(
    question="does the loss still fall when the gradient is wrong?",
    settings=_settings(),
    seeds=3,
    steps=200,
    draw=draw,
)
