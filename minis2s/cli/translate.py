"""Translate a file or standard input: one line out for each line in."""

import argparse
import sys
from itertools import islice
from pathlib import Path

from minis2s.cli.common import RUN_HELP, Parser, add_device, add_search_options, say_device
from minis2s.data.reading import decode_lines, read_lines
from minis2s.training.checkpoints import load
from minis2s.training.translator import check_search_options

BATCHES_AT_ONCE = 8  # read together, so that each batch can hold lines of similar length


def add_arguments(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument("file", metavar="FILE", nargs="?", default="-", help="default: stdin")
    add_search_options(parser)
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    check_search_options(args.beam, args.batch_size)
    translator = load(args.run, args.device)
    piped = args.file == "-"
    lines = (
        decode_lines(sys.stdin.buffer, "standard input") if piped else read_lines(Path(args.file))
    )
    say_device(args.device, translator.model)
    at_once = 1 if piped and sys.stdin.isatty() else BATCHES_AT_ONCE * args.batch_size

    while sentences := list(islice(lines, at_once)):
        translations = translator.translate(sentences, beam=args.beam, batch_size=args.batch_size)
        print(*translations, sep="\n", flush=True)
    return 0
