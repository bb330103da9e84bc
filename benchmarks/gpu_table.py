"""Measure the GPU against each of its goals, and print one table. It takes a few minutes."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

import minis2s
from benchmarks import machine
from benchmarks.contestants import PRESETS_OWN, eager_field, ours
from benchmarks.train_step import GPU_BATCHES, lead, race, require_replays, table, trainer_for
from minis2s.backend import to_host
from minis2s.training.run import prepare
from minis2s.training.run_folder import writing_to

ROUNDS = 5
REPLAYED_STEPS, CHECKED_STEPS = 30, 2  # a checked step takes the eager gradient
SMALL_FLOAT64 = {"dtype": "float64", "hidden": 64, "embedding": 32}  # so that the CPU is quick


class Result(NamedTuple):
    what: str
    measured: str
    goal: str
    met: bool


def against_pytorch(trainer, title, device):
    """Whole steps on the preset's own batches. `device` is PyTorch's."""
    field = eager_field(trainer, GPU_BATCHES, device, kinds=[PRESETS_OWN])
    rates = race(field, trainer, ROUNDS)
    print(f"\n{title}\n{table(field, rates)}", flush=True)
    for forcing in sorted({contestant.teacher_forcing for contestant in field}, reverse=True):
        goal = 2 if forcing == 1 else 10
        ratio, best = lead(field, rates, forcing)
        what = f"{title}, forcing {forcing}, against {best.name}"
        yield Result(what, f"{ratio:.2f}x", f"{goal}x", ratio >= goal)


def against_the_cpu(cpu, gpu):
    """Two trainers that differ only in their device take the same steps."""
    batches = cpu.batches(epoch=1)[: REPLAYED_STEPS + CHECKED_STEPS]
    forcing = cpu.recipe.teacher_forcing
    on_cpu, on_gpu = (ours(trainer, PRESETS_OWN, batches, forcing) for trainer in (cpu, gpu))
    on_cpu.train()
    on_gpu.train()
    require_replays(on_gpu.replayer, on_gpu.replayer.replays, REPLAYED_STEPS)
    difference = np.abs(to_host(gpu.model.params.flat) - cpu.model.params.flat).max()
    what = f"weights after {REPLAYED_STEPS} replayed steps against the CPU's: float64, dropout"
    return Result(what, f"{difference:.1e}", "1e-9", bool(difference <= 1e-9))


def whole_run(data, options):
    """What `minis2s train --preset attention` does, from reading the data to the last save."""
    with tempfile.TemporaryDirectory() as temporary:
        folder, start = Path(temporary, "run"), time.perf_counter()
        prepared = prepare(data, None, "attention", "cuda", options, folder=folder)
        with writing_to(folder, prepared) as events:
            for _ in events:
                pass
        seconds = time.perf_counter() - start
        gradients, steps = prepared.trainer.stepper.gradients, prepared.trainer.progress.step
        require_replays(gradients, gradients.replays, 1)
        bleu = minis2s.evaluate(folder, data, beam=5, device="cuda")["bleu"]
    print(f"\nthe whole run replayed {gradients.replays:,} of its {steps:,} steps")
    what = f"the whole attention run, which reached BLEU {bleu:.1f} at beam 5"
    return Result(what, f"{seconds:.0f} s", "60 s", seconds <= 60)


def render(results):
    rows = [(*figures, "met" if met else "MISSED") for *figures, met in results]
    goals = tabulate(rows, ["", "measured", "goal", ""], "plain", disable_numparse=True)
    return f"{goals}\ndocs/benchmarks.md has the BLEU of the same run on a CPU."


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    classic = trainer_for("classic", "cuda")
    machine.match_precision()
    print(machine.describe("cuda"), flush=True)
    results = [
        *against_pytorch(classic, "classic", "cuda"),
        *against_pytorch(trainer_for("attention", "cuda"), "attention", "cuda"),
        against_the_cpu(*(trainer_for("classic", on, SMALL_FLOAT64) for on in ("cpu", "cuda"))),
        whole_run("multi30k", {}),
    ]
    print(f"\n{render(results)}")
    raise SystemExit(0 if all(result.met for result in results) else 1)


if __name__ == "__main__":
    main()
