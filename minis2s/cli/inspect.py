"""Write a page that shows the backward pass for one sentence pair."""

import argparse
from pathlib import Path

from minis2s.atomic import replacing
from minis2s.backend import choose_device
from minis2s.cli import common
from minis2s.cli.output import progress_bar, require_writable, say
from minis2s.study.report import inspect


def add_arguments(parser: common.Parser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help=common.RUN_HELP)
    add("source", metavar="SOURCE", help="the source sentence")
    add("target", metavar="TARGET", nargs="?", help="its target; default: the model's translation")
    add("--out", type=Path, required=True, metavar="FILE.html", help="the page to write")
    add("--unit", type=int, metavar="N", help="the unit to explain; default: that of largest dh")
    add("--truncate", type=int, default=0, metavar="K", help="truncate BPTT to chunks of K steps")
    common.add_shared(parser, "--cell-file", "--device")


def run(args: argparse.Namespace) -> int:
    require_writable("--out", args.out, (".html", ".htm"))
    device, note = choose_device(args.device)
    options = {"unit": args.unit, "truncate": args.truncate, "device": device}
    with progress_bar("inspecting") as show:
        page = inspect(args.run, args.source, args.target, **options, show_progress=show)
    say(note)
    with replacing(args.out) as staged:
        staged.write_text(page.html, encoding="utf-8")
    print(args.out)
    return 0
