"""Options and output that several commands share."""

import argparse
import sys
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from minis2s.backend import DEVICES
from minis2s.data.datasets import NAMES
from minis2s.data.reading import FORMATS, ReadOptions
from minis2s.errors import InputError
from minis2s.model.config import ATTENTIONS, DTYPES
from minis2s.training.recipe import Recipe
from minis2s.translation.translator import BATCH_SIZES, LENGTH_PENALTY
from minis2s.user_code import run_user_file

RUN_HELP = "a run folder or a .safetensors file"


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)  # a new flag would break an abbreviation

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def say(message: str) -> None:
    """Progress and warnings go to standard error. An empty message prints nothing."""
    if message:
        print(message, file=sys.stderr, flush=True)


def given_options(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Those of these options that the user gave."""
    return {name: getattr(args, name) for name in names if vars(args).get(name) is not None}


def recipe_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options on the command line that override a recipe."""
    names = {"embedding", "tokenizer", *(field.name for field in fields(Recipe))}
    return given_options(args, [name for name in vars(args) if name in names])


def add_data(parser: Parser) -> None:
    kinds = f"{', '.join(NAMES)}; a TSV, CSV or JSON file; or a source and a target file"
    parser.add_argument("data", metavar="DATA", nargs="+", help=kinds)
    add_encoding(parser)
    add = parser.add_argument_group("a file of pairs").add_argument
    add("--format", choices=FORMATS, help="default: by the file's extension, or else tsv")
    add(
        "--columns",
        nargs=2,
        metavar=("SOURCE", "TARGET"),
        help="the columns to use, by name or by number from 1; 1+3 joins two",
    )
    add("--header", action=argparse.BooleanOptionalAction, help="whether a row names the columns")


def reading_options(args: argparse.Namespace) -> ReadOptions:
    return ReadOptions(args.encoding, args.format, args.columns, args.header)


def add_encoding(parser: Parser) -> None:
    parser.add_argument(
        "--encoding", default="UTF-8", metavar="NAME", help="the text's encoding; default: UTF-8"
    )


def add_device(parser: Parser) -> None:
    meaning = "where to compute; default: auto, which takes a GPU only for a large job"
    parser.add_argument("--device", choices=DEVICES, default="auto", help=meaning)


def add_cell_file(parser: Parser) -> None:
    parser.add_argument(
        "--cell-file",
        type=run_cell_file,
        metavar="FILE",
        help="a Python file that defines your own cell and calls minis2s.register_cell",
    )


def run_cell_file(path: str) -> Path:
    try:
        run_user_file(Path(path))
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    except SystemExit:
        raise argparse.ArgumentTypeError(f"{path} ends the program: remove its exit()") from None
    return Path(path)


def add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print the results as JSON")


def add_search_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--beam", type=int, default=1, metavar="K", help="beam width; default: 1 (greedy decoding)")
    add(
        "--length-penalty",
        type=float,
        default=LENGTH_PENALTY,
        metavar="X",
        help=f"rank translations by log probability / length^X; default: {LENGTH_PENALTY:g}",
    )
    sizes = (
        f"sentences per batch; default: {BATCH_SIZES['cpu']} (CPU) or {BATCH_SIZES['cuda']} (GPU)"
    )
    add("--batch-size", type=int, metavar="N", help=sizes)


def add_model_options(parser: Parser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--cell", metavar="NAME", help="the cell: lstm, gru, rnn, or one from --cell-file")
    add("--layers", type=int, metavar="N", help="layers in the encoder and in the decoder")
    add("--hidden", type=int, metavar="N", help="width of the hidden state")
    add("--embedding", type=int, metavar="N", help="width of both embeddings")
    add("--source-embedding", type=int, metavar="N", help="width of the source embedding")
    add("--target-embedding", type=int, metavar="N", help="width of the target embedding")
    add("--bidirectional", action=argparse.BooleanOptionalAction, help="encode in both directions")
    add("--attention", choices=ATTENTIONS, help="how attention scores the source tokens")
    add(
        "--tie-weights",
        action=argparse.BooleanOptionalAction,
        help="use the target embedding as the output layer's weight",
    )
    add("--embedding-scale", type=float, metavar="X", help="multiply the embeddings by X")
    add("--label-smoothing", type=float, metavar="P", help="amount of label smoothing")
    add("--dropout", type=float, metavar="P", help="dropout on embeddings and between layers")
    add(
        "--teacher-forcing",
        type=float,
        metavar="P",
        help="probability of feeding the decoder the true token",
    )
    add("--dtype", choices=DTYPES, help="floating-point precision")
    add("--seed", type=int, metavar="N", help="seed of the random numbers")
