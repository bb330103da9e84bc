"""Measure how a gradient vanishes or explodes as it goes back through time."""

import argparse
import json

import numpy as np

from minis2s.backend import choose_device
from minis2s.cells import CELLS
from minis2s.cli import common
from minis2s.cli.output import say
from minis2s.errors import flag, require_between
from minis2s.study.vanishing import DISTANCE, HIDDEN, LIMITS, SEEDS, Curve, draw_curves, vanishing


def add_arguments(parser: common.Parser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", nargs="?", help=f"{common.RUN_HELP}; default: untrained layers")
    add("--cell", nargs="+", metavar="NAME", help="default: rnn gru lstm, and those of --cell-file")
    add("--distance", type=int, metavar="N", help=f"steps back from the loss; default: {DISTANCE}")
    add("--hidden", type=int, metavar="N", help=f"width of the state and input; default: {HIDDEN}")
    add("--seeds", type=int, metavar="N", help=f"sets of weights and inputs; default: {SEEDS}")
    meaning = "add X to the forget gate's bias; default without RUN: 1 3"
    add("--forget-bias", type=float, nargs="+", metavar="X", help=meaning)
    add("--weight-scale", type=float, nargs="+", metavar="X", help="multiply W_hh by X; default: 1")
    common.add_shared(parser, "--json", "--plot", "--cell-file", "--device")


def run(args: argparse.Namespace) -> int:
    options = common.given_options(args, LIMITS)
    for name, given in options.items():
        for value in given if isinstance(given, list) else [given]:
            require_between(flag(name), value, *LIMITS[name])
    if args.cell_file and not args.cell and args.run is None:
        args.cell = ["rnn", "gru", "lstm", *CELLS]  # in this order; each is measured once
    device, note = choose_device(args.device)
    say(note)

    curves = vanishing(args.run, cell=args.cell, device=device, **options)
    if args.json:
        print(json.dumps({"curves": [c._asdict() | {"norms": c.norms.tolist()} for c in curves]}))
    else:
        print(_table(curves))
    if args.figure:
        draw_curves(args.figure, curves)
    return 0


def _table(curves: list[Curve]) -> str:
    from tabulate import tabulate

    distance = curves[0].norms.shape[1] - 1
    shown = sorted({max(1, distance // part) for part in (100, 10, 4, 2, 1)})
    scaled = any(curve.weight_scale != 1 for curve in curves)
    rows = []
    for curve in curves:
        label = f"{curve.label}, W_hh times {curve.weight_scale:g}" if scaled else curve.label
        rows.append([label, *np.median(curve.norms[:, shown], axis=0)])
    table = tabulate(rows, ["steps back", *map(str, shown)], "plain", floatfmt=".1e")
    title = "The norm of an input's gradient, over that of the last input: the median of the seeds"
    return f"{title}\n{table}"
