"""Write exercises in backpropagation to a folder, check your answers, or train with them."""

import argparse
import json
import shlex
from contextlib import redirect_stdout
from io import StringIO
from itertools import islice
from pathlib import Path
from statistics import mean

import numpy as np

from minis2s.cli.common import Parser, add_device, add_json
from minis2s.errors import InputError
from minis2s.study.exercises import catalogue, small_model
from minis2s.study.exercises.exercise import Exercise
from minis2s.study.exercises.folder import edition_of, hand_out
from minis2s.study.exercises.marking import Mark, mark_folder

PURPOSES = {
    catalogue.BACKWARD: "start here, and go from a linear layer to BPTT",
    catalogue.SEQ2SEQ: "a padding mask, and the hand-over from decoder to encoder",
    catalogue.ATTENTION: "attention",
    catalogue.TRAINING: "the loss of a padded batch, and clipping",
    catalogue.FIND_THE_BUG: "find what is wrong in a backward pass",
}
STEPS_PER_LINE, TEST_WORDS = 100, 500

Marks = list[tuple[Exercise, Mark]]


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="the folder for the exercises")
    add("--check", action="store_true", help="check the answers in DIR, and give hints")
    add_json(parser)
    add("--train", action="store_true", help="train a small model with the answers in DIR")
    add("--seed", type=int, metavar="N", help="choose the bugs in find_the_bug.py; default: random")
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    if args.device == "cuda":
        raise InputError("the exercises are written in NumPy, and run on the CPU")
    if args.train and args.check:
        raise InputError("give --check or --train, not both")
    if args.json and not args.check:
        raise InputError("--json prints the marks, so it needs --check")
    if args.train:
        return _train(args.folder)
    if args.check:
        return _check(args.folder, args.json)
    for path in hand_out(args.folder, args.seed):
        print(f"{path}: {PURPOSES[path.name]}")
    print(f"Check your answers with: minis2s exercises {shlex.quote(str(args.folder))} --check")
    return 0


def _check(folder: Path, as_json: bool) -> int:
    marks = mark_folder(folder)
    passed = _passed(marks)
    if as_json:
        results = [{"name": e.name, "file": e.file, **mark._asdict()} for e, mark in marks]
        summary = {"edition": edition_of(folder), "passed": len(passed), "total": len(marks)}
        print(json.dumps({**summary, "exercises": results}, indent=2, ensure_ascii=False))
    else:
        _print_marks(folder, marks)
        print(f"\n{len(passed)} of {len(marks)} pass.")
        if "cell" in passed:
            cell = f"--cell-file {shlex.quote(str(folder / catalogue.BACKWARD))}"
            print(f"Train with your cell: minis2s train dates {cell} --cell mine --out runs/mine")
        if set(small_model.USES) <= passed:
            print(f"Train with your BPTT: minis2s exercises {shlex.quote(str(folder))} --train")
    if any(mark.verdict == "broken" for _, mark in marks):
        return 2
    return 0 if len(passed) == len(marks) else 1


def _passed(marks: Marks) -> set[str]:
    return {exercise.name for exercise, mark in marks if mark.verdict == "ok"}


def _print_marks(folder: Path, marks: Marks) -> None:
    file = None
    for exercise, mark in marks:
        if exercise.file != file:
            file = exercise.file
            print(folder / file)
        print(f"  {exercise.function:22}{mark.verdict}")
        lines = [f"For {mark.case}:"] if mark.case else []
        lines += [f"printed: {line}" for line in mark.printed]
        lines += [f"{name}: {finding}" for name, finding in mark.gradients.items()]
        if mark.hint:
            lines.append(f"Hint: {mark.hint}" if mark.gradients else mark.hint)
        for line in lines:
            print(f"      {line}")


def _train(folder: Path) -> int:
    if edition_of(folder) == 1:
        raise InputError(
            f"{folder} lacks the exercises on padding, attention and clipping that --train needs: "
            "write the exercises to a new folder, and copy your answers into it"
        )
    passed = _passed(mark_folder(folder))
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

    words = ["drawer", "straw", "live", *small_model.random_words(rng, TEST_WORDS)]
    with redirect_stdout(StringIO()):
        outputs = small_model.reverse(mine, weights, words)
    pairs = list(zip(words, outputs, strict=True))
    for word, output in pairs[:-TEST_WORDS]:
        print(f"{word} → {output}")
    right = sum(output == word[::-1] for word, output in pairs[-TEST_WORDS:])
    print(f"It reverses {right} of {TEST_WORDS} random words.")
    return 0
