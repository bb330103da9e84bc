"""Translate a file or standard input: one line out for each line in."""

import argparse
import json
import sys
from itertools import islice
from pathlib import Path

from minis2s.cli.common import (
    RUN_HELP,
    Parser,
    add_cell_file,
    add_device,
    add_search_options,
    say_device,
)
from minis2s.data.reading import decode_lines, read_lines
from minis2s.errors import InputError
from minis2s.training.checkpoints import load
from minis2s.training.translator import check_search_options

BATCHES_AT_ONCE = 8  # read together, so that each batch can hold lines of similar length


def add_arguments(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument("file", metavar="FILE", nargs="?", default="-", help="default: stdin")
    add_search_options(parser)
    parser.add_argument(
        "--n-best", type=int, metavar="N", help="make each line a JSON list of N with their scores"
    )
    add_cell_file(parser)
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    search = {name: getattr(args, name) for name in ("beam", "length_penalty", "batch_size")}
    check_search_options(**search)
    if args.n_best is not None and not 1 <= args.n_best <= args.beam:
        raise InputError(f"--n-best must be from 1 to --beam, {args.beam}, not {args.n_best}")
    translator = load(args.run, args.device)
    piped = args.file == "-"
    lines = (
        decode_lines(sys.stdin.buffer, "standard input") if piped else read_lines(Path(args.file))
    )
    say_device(args.device)
    at_once = 1 if piped and sys.stdin.isatty() else BATCHES_AT_ONCE * args.batch_size

    while sentences := list(islice(lines, at_once)):
        if args.n_best:
            results = [
                json.dumps([entry._asdict() for entry in found[: args.n_best]], ensure_ascii=False)
                for found in translator.n_best(sentences, **search)
            ]
        else:
            results = translator.translate(sentences, **search)
        print(*results, sep="\n", flush=True)
    return 0
