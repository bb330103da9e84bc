"""Options and output that several commands share."""

import argparse
import sys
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
    """Progress and warnings go to standard error."""
    print(message, file=sys.stderr, flush=True)


def say_device(note: str) -> None:
    """Say which device `auto` took, and why. There is no note if the user chose."""
    if note:
        say(note)


def recipe_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options on the command line that override a recipe."""
    names = {"embedding", "tokenizer", *(field.name for field in fields(Recipe))}
    return {
        name: value for name, value in vars(args).items() if name in names and value is not None
    }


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
        help="names, or numbers from 1; 1+3 joins two",
    )
    add("--header", action=argparse.BooleanOptionalAction, help="whether a row names the columns")


def reading_options(args: argparse.Namespace) -> ReadOptions:
    return ReadOptions(args.encoding, args.format, args.columns, args.header)


def add_encoding(parser: Parser) -> None:
    parser.add_argument("--encoding", default="UTF-8", metavar="NAME", help="default: UTF-8")


def add_device(parser: Parser) -> None:
    meaning = "default: auto, which takes a GPU only for a large job"
    parser.add_argument("--device", choices=DEVICES, default="auto", help=meaning)


def add_cell_file(parser: Parser) -> None:
    parser.add_argument(
        "--cell-file",
        type=run_cell_file,
        metavar="FILE",
        help="run this Python file first; it calls minis2s.register_cell",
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
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_search_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--beam", type=int, default=1, metavar="K", help="default: 1, which is greedy decoding")
    add(
        "--length-penalty",
        type=float,
        default=LENGTH_PENALTY,
        metavar="X",
        help=f"rank by log probability / length^X; default: {LENGTH_PENALTY:g}",
    )
    sizes = f"default: {BATCH_SIZES['cpu']} on a CPU, and {BATCH_SIZES['cuda']} on a GPU"
    add("--batch-size", type=int, metavar="N", help=sizes)


def add_model_options(parser: Parser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--cell", metavar="NAME", help="lstm, gru, rnn, or one from --cell-file")
    add("--layers", type=int, metavar="N", help="recurrent layers on each side")
    add("--hidden", type=int, metavar="N", help="width of the hidden state")
    add("--embedding", type=int, metavar="N", help="width of both embeddings")
    add("--source-embedding", type=int, metavar="N")
    add("--target-embedding", type=int, metavar="N")
    add("--bidirectional", action=argparse.BooleanOptionalAction, help="for the encoder")
    add("--attention", choices=ATTENTIONS)
    add("--tie-weights", action=argparse.BooleanOptionalAction, help="output layer = embedding")
    add("--embedding-scale", type=float, metavar="X", help="multiplies what is looked up")
    add("--label-smoothing", type=float, metavar="P")
    add("--dropout", type=float, metavar="P", help="on embeddings and between layers")
    add("--teacher-forcing", type=float, metavar="P", help="chance of feeding the true token")
    add("--dtype", choices=DTYPES)
    add("--seed", type=int, metavar="N")
