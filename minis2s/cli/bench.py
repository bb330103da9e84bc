"""Time the same work on the CPU and the GPU."""

import argparse
import json
from pathlib import Path

from minis2s.backend import DEVICES
from minis2s.bench.columns import columns_of, read_columns
from minis2s.bench.plan import GPU_BATCH_SIZE, GPU_HIDDEN, Plan
from minis2s.bench.plot import draw_sweep
from minis2s.bench.suite import run_suite
from minis2s.bench.table import render
from minis2s.cli.common import Parser, add_json, given_options, say
from minis2s.cli.figures import add_plot, new_figure
from minis2s.errors import InputError, require_at_least
from minis2s.model.config import DTYPES


def add_arguments(parser: Parser) -> None:
    add, default = parser.add_argument, Plan()
    for flag, sizes, larger in (
        ("--hidden", default.hidden, GPU_HIDDEN),
        ("--batch-size", default.batch_size, GPU_BATCH_SIZE),
    ):
        meaning = f"sizes to time; default: {' '.join(map(str, sizes))}, with a GPU also {larger}"
        add(flag, type=int, nargs="+", metavar="N", help=meaning)
    add("--dtype", choices=DTYPES, help=f"floating-point precision; default: {default.dtype}")
    add("--seconds", type=float, metavar="X", help=f"time for each row; default: {default.seconds}")
    add("--compare", type=Path, nargs="+", metavar="FILE", help="show saved --json files")
    add_json(parser)
    add_plot(parser, "the speeds")
    add("--device", choices=DEVICES, default="auto", help="default: auto, the CPU and any GPU")


def run(args: argparse.Namespace) -> int:
    options = given_options(args, Plan._fields)
    plan = Plan(**options, fill_the_gpu=not (args.hidden or args.batch_size))
    figure = new_figure(args.plot)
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
        for column in columns if args.json else ():
            for note in column.notes:
                say(f"{column.label}: {note}")
    if figure is not None:
        draw_sweep(figure, columns)
        figure.savefig(args.plot)
    return 0
