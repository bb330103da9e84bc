"""Time the same work on the CPU and the GPU."""

import argparse
import json
from pathlib import Path

from minis2s.bench.columns import columns_of, read_columns
from minis2s.bench.plot import draw_sweep
from minis2s.bench.suite import Plan, run_suite
from minis2s.bench.table import render
from minis2s.cli.common import Parser, add_device, add_json, say
from minis2s.cli.figures import add_plot, new_figure
from minis2s.errors import InputError, require_at_least
from minis2s.model.config import DTYPES


def add_arguments(parser: Parser) -> None:
    add, default = parser.add_argument, Plan()
    for flag, sizes in (("--hidden", default.hidden), ("--batch-size", default.batch_size)):
        add(flag, type=int, nargs="+", metavar="N", help=f"default: {' '.join(map(str, sizes))}")
    add("--dtype", choices=DTYPES, help=f"default: {default.dtype}")
    add("--seconds", type=float, metavar="X", help=f"to spend on a row; default: {default.seconds}")
    add("--compare", type=Path, nargs="+", metavar="FILE", help="time nothing: show saved --json")
    add_json(parser)
    add_plot(parser, "the sweep")
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    options = {name: value for name in Plan._fields if (value := getattr(args, name)) is not None}
    plan, figure = Plan(**options), new_figure(args.plot)
    if args.compare:
        if options or args.json:
            raise InputError("--compare shows saved results, and goes with no option but --plot")
        columns = read_columns(args.compare)
        print(render(columns))
    else:
        require_at_least("hidden", min(plan.hidden), 1)
        require_at_least("batch_size", min(plan.batch_size), 1)
        require_at_least("seconds", plan.seconds, 0)
        result = run_suite(plan, args.device, say)
        columns = columns_of(result)
        print(json.dumps(result, indent=1) if args.json else render(columns))
        for note in columns[0].notes if args.json else ():
            say(note)
    if figure is not None:
        draw_sweep(figure, columns)
        figure.savefig(args.plot)
    return 0
