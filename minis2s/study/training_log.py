"""What a run folder tells the report about how its model was trained."""

import math
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from minis2s.errors import InputError
from minis2s.training import run_folder


class TrainingLog(NamedTuple):
    epochs: list[dict[str, Any]]  # the lines of the log
    steps: list[dict[str, Any]]  # empty if the run keeps no record of its steps
    clip: float  # 0: no clipping, or the recipe is not known
    truncate: int
    plant: str | None


def read_training_log(run: Path) -> TrainingLog | None:
    """None, if `run` is a weight file."""
    if not run.is_dir():
        return None
    recipe = {}
    with suppress(InputError):  # the model is whole, so a damaged checkpoint need not stop a report
        if saved := run_folder.read_saved(run):
            recipe = asdict(saved.recipe)
    return TrainingLog(
        epochs=[_finite(line) for line in run_folder.read_metrics(run)],
        steps=[_finite(line) for line in run_folder.read_steps(run)],
        clip=recipe.get("clip", 0),
        truncate=recipe.get("truncate", 0),
        plant=recipe.get("plant"),
    )


def _finite(line: dict[str, Any]) -> dict[str, Any]:
    """The numbers that a chart can show."""
    numbers = {name: value for name, value in line.items() if isinstance(value, int | float)}
    return {name: value for name, value in numbers.items() if math.isfinite(value)}
