"""Options that several commands share."""

import argparse
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn, get_args

from minis2s.backend import DEVICES
from minis2s.data.datasets import NAMES
from minis2s.data.reading import ReadOptions
from minis2s.errors import InputError, flag
from minis2s.model.config import Architecture
from minis2s.training.recipe import BOTH_SIDES, Recipe, TextOptions
from minis2s.translation.translator import SearchOptions
from minis2s.user_code import run_user_file

RUN_HELP = "a run folder or a .safetensors file"
METAVARS = {int: "N", float: "X", str: "NAME"}
CHOICES_LISTED = 5  # more would crowd the help

SEARCH_OPTIONS = [field.name for field in fields(SearchOptions)]
RECIPE = [*BOTH_SIDES, *(field.name for field in fields(Recipe))]
TEXT_OPTIONS = ["tokenizer", *(field.name for field in fields(TextOptions))]
MODEL_OPTIONS = ["embedding", *(field.name for field in fields(Architecture))]
MODEL_OPTIONS += ["label_smoothing", "teacher_forcing", "seed"]  # these change a forward pass too
MODEL_OPTIONS.remove("embedding_range")  # and this changes only the initial weights
TRAINING_OPTIONS = [name for name in RECIPE if name not in MODEL_OPTIONS + TEXT_OPTIONS]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def given_options(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if vars(args).get(name) is not None}


def add_data(parser: Parser) -> None:
    kinds = f"{', '.join(NAMES)}; a TSV, CSV or JSON file; or a source and a target file"
    parser.add_argument("data", metavar="DATA", nargs="+", help=kinds)
    add = add_options(parser, "files", ["encoding", "format", "header"], ReadOptions).add_argument
    meaning = "the columns to use, by name or by number from 1; 1+3 joins two"
    add("--columns", nargs=2, metavar=("SOURCE", "TARGET"), help=meaning)
    add("--pattern", metavar="REGEX", help="for any other lines: two groups, source and target")


def run_cell_file(path: str) -> Path:
    try:
        run_user_file(Path(path))
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    except SystemExit:
        raise argparse.ArgumentTypeError(f"{path} ends the program: remove its exit()") from None
    return Path(path)


def add_shared(parser: Parser, *flags: str) -> None:
    cell_file = "a Python file that defines your own cell and calls minis2s.register_cell"
    device = "where to compute; default: auto, which takes a GPU only for a large job"
    settings: dict[str, dict[str, Any]] = {
        "--json": {"action": "store_true", "help": "print the results as JSON"},
        "--plot": {"type": Path, "metavar": "FILE", "help": "draw the results (png, svg or pdf)"},
        "--cell-file": {"type": run_cell_file, "metavar": "FILE", "help": cell_file},
        "--device": {"choices": DEVICES, "default": "auto", "help": device},
    }
    for name in flags:
        parser.add_argument(name, **settings[name])


def add_options(parser: Parser, title: str, names: Iterable[str], owner: Any = Recipe) -> Any:
    """Return a group of options, from the fields of `owner`. It or a preset gives the defaults."""
    group = parser.add_argument_group(title)
    known = {field.name: field for field in fields(owner)}
    for name in names:
        field = known[f"source_{name}" if name in BOTH_SIDES else name]
        meaning = field.metadata["help"] + ("; the target likewise" if name in BOTH_SIDES else "")
        kind, *_ = get_args(field.type) or (field.type,)  # int, for int | None
        if kind is bool:
            group.add_argument(flag(name), action=argparse.BooleanOptionalAction, help=meaning)
        else:
            choices = field.metadata["choices"]
            value = None if choices and len(choices) <= CHOICES_LISTED else METAVARS[kind]
            group.add_argument(flag(name), type=kind, choices=choices, metavar=value, help=meaning)
    return group
