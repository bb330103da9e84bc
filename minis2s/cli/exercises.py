"""Write exercises in backpropagation to a folder, or check your answers."""

import argparse
import shlex
from pathlib import Path

from minis2s.cli.common import Parser, add_device
from minis2s.errors import InputError
from minis2s.study.exercises import BACKWARD, FIND_THE_BUG, hand_out
from minis2s.study.marking import mark_folder

PURPOSES = {
    BACKWARD: "write six backward passes, from a linear layer to BPTT",
    FIND_THE_BUG: "find the one wrong line",
}


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path)
    add("--check", action="store_true", help="check the answers in DIR, and give hints")
    add("--seed", type=int, metavar="N", help="which bug to hide; default: any")
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    if args.device == "cuda":
        raise InputError("the exercises are written in NumPy, and run on the CPU")
    if not args.check:
        for path in hand_out(args.folder, args.seed):
            print(f"{path}: {PURPOSES[path.name]}")
        print(f"Check your answers with: minis2s exercises {shlex.quote(str(args.folder))} --check")
        return 0

    marks, file = list(mark_folder(args.folder)), None
    for exercise, verdict, hints in marks:
        if exercise.file != file:
            print(args.folder / (file := exercise.file))
        print(f"  {exercise.name + '_backward':20}{verdict}")
        for hint in hints:
            print(f"      {hint}")
    passed = [mark.exercise.name for mark in marks if mark.verdict == "ok"]
    print(f"\n{len(passed)} of {len(marks)} pass.")
    if "cell" in passed:
        cell = f"--cell-file {shlex.quote(str(args.folder / BACKWARD))}"
        print(f"Train with your cell: minis2s train dates {cell} --cell mine --out runs/mine")
    return 0 if len(passed) == len(marks) else 1
