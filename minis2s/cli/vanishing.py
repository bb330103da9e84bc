"""Measure how fast a gradient fades with distance in the RNN, the GRU and the LSTM."""

import argparse
import json

import numpy as np

from minis2s.backend import choose_device, device_module
from minis2s.cli.common import Parser, add_device, add_json, say_device
from minis2s.cli.figures import add_plot, new_figure
from minis2s.errors import InputError
from minis2s.study.vanishing import Curve, draw_fading, experiment

SIZES = {  # each option's default, its limit and its meaning
    "distance": (100, 1000, "steps back from the loss"),
    "hidden": (128, 512, "width of the state and of the input"),
    "seeds": (10, 100, "sets of weights and inputs"),
}
MAX_BIAS = 20


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    for name, (default, _, meaning) in SIZES.items():
        add(
            f"--{name}",
            type=int,
            default=default,
            metavar="N",
            help=f"{meaning}; default: {default}",
        )
    add(
        "--forget-bias", type=float, nargs="+", default=[1.0, 3.0], metavar="X", help="default: 1 3"
    )
    add_json(parser)
    add_plot(parser, "the curves")
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    for name, (_, most, _) in SIZES.items():
        if not 1 <= getattr(args, name) <= most:
            raise InputError(f"--{name} must be from 1 to {most:,}, not {getattr(args, name)}")
    if not all(abs(bias) <= MAX_BIAS for bias in args.forget_bias):
        raise InputError(f"--forget-bias must be from -{MAX_BIAS} to {MAX_BIAS}")
    device, note = choose_device(args.device)
    figure, xp = new_figure(args.plot), device_module(device)
    say_device(note)
    curves = experiment(args.distance, args.hidden, args.seeds, args.forget_bias, xp)
    if args.json:
        print(json.dumps({"curves": [c._asdict() | {"norms": c.norms.tolist()} for c in curves]}))
    else:
        print(_table(curves, args.distance))
    if figure is not None:
        draw_fading(figure, curves)
        figure.savefig(args.plot)
    return 0


def _table(curves: list[Curve], distance: int) -> str:
    shown = sorted({max(1, distance // part) for part in (100, 10, 4, 2, 1)})
    lines = [
        "The length of an input's gradient, over that of the last input: the median of the seeds",
        f"{'steps back':16}" + "".join(f"{steps:10}" for steps in shown),
    ]
    for curve in curves:
        medians = np.median(curve.norms[:, shown], axis=0)
        lines.append(f"{curve.label:16}" + "".join(f"{norm:10.1e}" for norm in medians))
    return "\n".join(lines)
