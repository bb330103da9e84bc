"""How the classic step's time grows with length, batch and layers, on random sentences."""

import statistics

import numpy as np
from tabulate import tabulate

from minis2s.backend import keep_freed_memory
from minis2s.bench.machine import repeated
from minis2s.bench.suite import Case, TrainingStep
from minis2s.training.recipe import PRESETS

USUAL = {"length": 14, "batch": 128, "layers": 2}
VOCABULARIES = 7900, 5913  # about those of Multi30k
FACTORS = (1, 3, 10)


def seconds(length, batch, layers):
    case = Case(PRESETS["classic"], VOCABULARIES, length)
    case = case.with_options(batch_size=batch, layers=layers)
    return statistics.median(repeated(TrainingStep(case, case.model("cpu")), np, seconds=0))


def main():
    keep_freed_memory()
    rows = []
    for name, usual in USUAL.items():
        times = [seconds(**USUAL | {name: factor * usual}) for factor in FACTORS]
        rows.append([f"{name}, from {usual}", *times])
    print(tabulate(rows, ["seconds a step", *(f"{factor}x" for factor in FACTORS)], floatfmt=".2f"))


if __name__ == "__main__":
    main()
