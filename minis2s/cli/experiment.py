"""Train small models to see what clipping, truncated BPTT or a wrong gradient does."""

import argparse
import json

import numpy as np

from minis2s.backend import choose_device
from minis2s.cli.common import Parser, add_device, add_json, given_options, say
from minis2s.cli.figures import add_plot, new_figure
from minis2s.errors import require_between
from minis2s.study.experiments.bugs import PLANTED_BUGS
from minis2s.study.experiments.clipping import CLIPPING
from minis2s.study.experiments.runs import Run, RunsBySetting, run_seed
from minis2s.study.experiments.truncation import TRUNCATION

EXPERIMENTS = {"clipping": CLIPPING, "truncation": TRUNCATION, "bugs": PLANTED_BUGS}
LIMITS = {"seeds": 100, "steps": 20_000}  # every step's pairs and loss are kept in memory


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("name", choices=EXPERIMENTS, metavar="NAME", help="one of the experiments below")
    add("--seeds", type=int, metavar="N", help="runs with each setting; default: as listed below")
    add("--steps", type=int, metavar="N", help="training steps per run; default: as listed below")
    add_json(parser)
    add_plot(parser, "the result")
    add_device(parser)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "experiments:"
    for name, own in EXPERIMENTS.items():
        parser.epilog += f"\n  {name:12}{own.question} ({own.seeds} seeds, {own.steps} steps)"


def run(args: argparse.Namespace) -> int:
    experiment = EXPERIMENTS[args.name]
    for name, value in given_options(args, LIMITS).items():
        require_between(f"--{name}", value, 1, LIMITS[name])
        experiment = experiment._replace(**{name: value})
    figure = new_figure(args.plot)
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
    if figure is not None:
        experiment.draw(figure, runs)
        figure.savefig(args.plot)
    return 0


def _table(runs: RunsBySetting) -> str:
    width = max(map(len, runs))
    lines = [
        "The median of the seeds, and in brackets their range",
        f"{'':{width}}  {'validation loss':22}{'accuracy':22}largest gradient norm",
    ]
    for setting, own in runs.items():
        loss = _spread([one.valid_loss for one in own], ".2f")
        accuracy = _spread([one.accuracy for one in own], ".0%")
        norm = _spread([max(one.gradient_norms) for one in own], ".3g")
        lines.append(f"{setting:{width}}  {loss:21} {accuracy:21} {norm}")
    return "\n".join(lines)


def _spread(values: list[float], style: str) -> str:
    return f"{np.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"
