"""Write exercises in backpropagation to a folder, check the answers, or train with them."""

import argparse
import csv
import json
import re
from contextlib import redirect_stdout
from glob import glob
from io import StringIO
from itertools import groupby, islice
from multiprocessing.pool import ThreadPool
from pathlib import Path
from statistics import mean
from textwrap import fill

import numpy as np

from minis2s.atomic import replacing
from minis2s.cli import common
from minis2s.cli.output import progress_bar
from minis2s.data.corpus import as_typed
from minis2s.errors import InputError, printable, warn
from minis2s.exercises import small_model
from minis2s.exercises.catalogue import EXERCISES
from minis2s.exercises.handouts import hand_out
from minis2s.exercises.marking import Marks, files_in, mark_folder
from minis2s.training.parallel import usable_cores

MOST_AT_ONCE = 4  # folders. The answers in each may use 1 GB
EXIT_STATUS = {"ok": 0, "wrong": 1, "to do": 1, "missing": 1, "broken": 2}  # by the verdict
STEPS_PER_LINE, TEST_WORDS = 100, 500
# How a name begins if a spreadsheet may take it for a formula, a number, a date or a truth value.
MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
NOT_TEXT = re.compile(rf"(?!\.*[/\\])[\W\d]|({MONTHS})[a-z]*\W*\d|true$|false$", re.IGNORECASE)


def add_arguments(parser: common.Parser) -> None:
    add = parser.add_argument
    add("folders", metavar="DIR", type=Path, nargs="+", help="a folder; --check takes several")
    add("--check", action="store_true", help="check the answers in DIR, and give hints")
    common.add_shared(parser, "--json")
    add("--csv", type=Path, metavar="FILE", help="also write a row of verdicts for each folder")
    only = f"set or check only some of {', '.join(EXERCISES)}"
    add("--only", nargs="+", choices=list(EXERCISES), metavar="NAME", help=only)
    add("--train", action="store_true", help="train a small model with the answers in DIR")
    add("--seed", type=int, metavar="N", help="choose the bugs in find_the_bug.py; default: random")
    common.add_shared(parser, "--device")


def run(args: argparse.Namespace) -> int:
    args.folders = [folder for name in args.folders for folder in _expanded(name)]
    folder, *others = args.folders
    names = [name for name in EXERCISES if name in (args.only or EXERCISES)]
    if args.device == "cuda":
        raise InputError("the exercises are written in NumPy, and run on the CPU")
    if args.train and (args.check or args.only):
        raise InputError("--train goes with neither --check nor --only")
    if (args.json or args.csv or others) and not args.check:
        raise InputError("--json, --csv and several folders are for marking: add --check")
    if (args.check or args.train) and not others and not files_in(folder):
        raise InputError(f"{folder} holds no exercises: write them first, without --check")
    if args.csv and (args.csv.is_dir() or not args.csv.parent.is_dir()):
        raise InputError(f"--csv needs the name of a file in a folder that exists, not {args.csv}")
    if args.train:
        return _train(folder)
    if args.check:
        return _check(args, names)

    for path in hand_out(folder, [EXERCISES[name].file for name in names], args.seed):
        held = [name for name in names if EXERCISES[name].file == path.name]
        print(f"{_one_line(path)}: {', '.join(held) or 'the rules, and what seq2seq.py imports'}")
    check = ["exercises", str(folder), "--check", *(["--only", *names] if args.only else [])]
    print(f"Start at the top. Check with: minis2s {_one_line(as_typed(*check))}")
    return 0


def _expanded(name: Path) -> list[Path]:
    """A Windows shell leaves `class/*` to the program."""
    return [name] if name.exists() else sorted(map(Path, glob(str(name)))) or [name]


def _check(args: argparse.Namespace, names: list[str]) -> int:
    for folder in args.folders:
        if not files_in(folder):
            warn(f"{_one_line(folder)} holds no exercises")
    marked: list[tuple[Path, Marks]] = []
    at_once = min(len(usable_cores()), MOST_AT_ONCE)
    with ThreadPool(at_once) as pool, progress_bar("marking") as show:
        for result in pool.imap(lambda folder: (folder, mark_folder(folder, names)), args.folders):
            marked.append(result)
            show(len(marked) / len(args.folders))

    if args.json:
        reports = [_report(*result) for result in marked]
        print(json.dumps(reports if len(reports) > 1 else reports[0], indent=2))
    elif len(marked) > 1:
        _print_table(marked)
    else:
        _print_marks(*marked[0])
    if args.csv:
        _write_csv(args.csv, marked, names)
    return max(EXIT_STATUS[mark.verdict] for _, marks in marked for mark in marks.values())


def _passed(marks: Marks) -> int:
    return sum(mark.verdict == "ok" for mark in marks.values())


def _unaided(marks: Marks) -> set[str]:
    """The exercises that pass with the student's code alone."""
    return {name for name, mark in marks.items() if mark.verdict == "ok" and not mark.borrowed}


def _report(folder: Path, marks: Marks) -> dict[str, object]:
    each = [{"name": name, "file": EXERCISES[name].file, **marks[name]._asdict()} for name in marks]
    counts = {"passed": _passed(marks), "total": len(marks)}
    return {"folder": str(folder), "edition": 2, **counts, "exercises": each}


def _write_csv(path: Path, marked: list[tuple[Path, Marks]], names: list[str]) -> None:
    with replacing(path) as staged, staged.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(["folder", "passed", "total", *names])
        for folder, marks in marked:
            label = _one_line(folder)
            if NOT_TEXT.match(label):
                label = f"./{label}"  # the same folder
            writer.writerow([label, _passed(marks), len(marks), *(marks[n].verdict for n in names)])


def _print_table(marked: list[tuple[Path, Marks]]) -> None:
    from tabulate import tabulate

    rows = []
    for folder, marks in marked:
        failed: dict[str, list[str]] = {}
        for name, mark in marks.items():
            if mark.verdict != "ok":
                failed.setdefault(mark.verdict, []).append(name)
        lines = [fill(f"{verdict}: {', '.join(names)}", 50) for verdict, names in failed.items()]
        rows.append([_one_line(folder), f"{_passed(marks)} of {len(marks)}", "\n".join(lines)])
    print(tabulate(rows, ["folder", "passed", "not passed"], disable_numparse=True))


def _print_marks(folder: Path, marks: Marks) -> None:
    for file, names in groupby(marks, key=lambda name: EXERCISES[name].file):
        print(_one_line(folder / file))
        for name in names:
            mark = marks[name]
            aided = f", with our version of {', '.join(mark.borrowed)}" if mark.borrowed else ""
            print(f"  {EXERCISES[name].functions[-1]:22}{mark.verdict}{aided}")
            lines = [f"For {mark.case}:"] if mark.case else []
            lines += [f"printed: {line}" for line in mark.printed]
            lines += [f"{gradient}: {finding}" for gradient, finding in mark.gradients.items()]
            lines += (f"Hint: {mark.hint}" if mark.gradients else mark.hint).splitlines()
            for line in lines:
                print(f"      {_one_line(line)}")
    print(f"\n{_passed(marks)} of {len(marks)} pass.")
    if "cell" in _unaided(marks):
        cell = f"--cell-file {_one_line(as_typed(folder / 'backward.py'))} --cell mine"
        print(f"Train with your cell: minis2s train dates {cell} --out runs/mine")
    if _unaided(marks).issuperset(small_model.USES):
        print(f"Train with your BPTT: minis2s exercises {_one_line(as_typed(folder))} --train")


def _one_line(text: object) -> str:
    """A folder's name or a student's output cannot command a terminal, or start a row."""
    escaped = printable(str(text)).replace("\n", "\\n").replace("\t", "\\t")
    return escaped.encode(errors="backslashreplace").decode()  # a name need not be UTF-8


def _train(folder: Path) -> int:
    passed = _unaided(mark_folder(folder, EXERCISES))
    if needed := [name for name in small_model.USES if name not in passed]:
        raise InputError(f"these exercises must pass first: {', '.join(needed)}. Run --check")

    mine = small_model.load_answers(folder)
    print("An encoder-decoder with attention learns to reverse words, with your gradients alone.")
    rng = np.random.default_rng(0)
    weights = small_model.initial_weights(rng)
    losses = small_model.train(mine, weights, rng, small_model.STEPS)
    for done in range(STEPS_PER_LINE, small_model.STEPS + 1, STEPS_PER_LINE):
        with redirect_stdout(StringIO()):  # the answers may still print
            loss = mean(islice(losses, STEPS_PER_LINE))
        print(f"step {done}: mean loss {loss:.3f}", flush=True)

    examples, words = ["drawer", "straw", "live"], small_model.random_words(rng, TEST_WORDS)
    with redirect_stdout(StringIO()):
        outputs = small_model.reverse(mine, weights, examples + words)
    for word in examples:
        print(f"{word} → {outputs[word]}")
    right = sum(outputs[word] == word[::-1] for word in words)
    print(f"It reverses {right} of {TEST_WORDS} random words.")
    return 0
