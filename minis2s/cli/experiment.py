"""Train small models to see what clipping, truncated BPTT or a wrong gradient does."""

import argparse
import json

import numpy as np

from minis2s.backend import choose_device
from minis2s.cli import common
from minis2s.cli.output import say
from minis2s.errors import require_between
from minis2s.study.experiments import EXPERIMENTS, Run, RunsBySetting, run_seed

LIMITS = {"seeds": 100, "steps": 20_000}  # every step's pairs and loss are kept in memory


def add_arguments(parser: common.Parser) -> None:
    add = parser.add_argument
    add("name", choices=EXPERIMENTS, metavar="NAME", help="one of the experiments below")
    add("--seeds", type=int, metavar="N", help="runs with each setting; default: as listed below")
    add("--steps", type=int, metavar="N", help="training steps per run; default: as listed below")
    common.add_shared(parser, "--json", "--plot", "--device")
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "experiments:"
    for name, own in EXPERIMENTS.items():
        parser.epilog += f"\n  {name:12}{own.draw.__doc__} ({own.seeds} seeds, {own.steps} steps)"


def run(args: argparse.Namespace) -> int:
    experiment = EXPERIMENTS[args.name]
    for name, value in common.given_options(args, LIMITS).items():
        require_between(f"--{name}", value, 1, LIMITS[name])
        experiment = experiment._replace(**{name: value})
    device, note = choose_device(args.device)
    say(note)

    runs: dict[str, list[Run]] = {setting: [] for setting in experiment.settings}
    for seed in range(experiment.seeds):
        say(f"seed {seed + 1} of {experiment.seeds}: training {len(runs)} models")
        for one in run_seed(experiment, seed, device):
            runs[one.setting].append(one)
            if (taken := len(one.losses)) < experiment.steps:
                say(f"{one.setting}: stopped after {taken:,} steps, since its numbers overflowed")

    if args.json:
        print(json.dumps({"runs": [one._asdict() for own in runs.values() for one in own]}))
    else:
        print(_table(runs))
    if args.figure:
        experiment.draw(args.figure, runs)
        for axes in args.figure.axes:
            axes.grid(alpha=0.3)
    return 0


def _table(runs: RunsBySetting) -> str:
    from tabulate import tabulate

    rows = []
    for setting, own in runs.items():
        loss = _spread([one.valid_loss for one in own], ".2f")
        accuracy = _spread([one.accuracy for one in own], ".0%")
        norm = _spread([max(one.gradient_norms) for one in own], ".3g")
        rows.append([setting, loss, accuracy, norm])
    table = tabulate(rows, ["", "validation loss", "accuracy", "largest gradient norm"], "plain")
    return f"The median of the seeds, and in brackets their range\n{table}"


def _spread(values: list[float], style: str) -> str:
    return f"{np.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"
