"""The `minis2s` command: parse, dispatch, and turn a failure into one line and an exit status."""

import io
import os
import sys
from collections.abc import Sequence

from minis2s import __version__
from minis2s.cli import bench, evaluate, exercises, gradcheck, inspect, train, translate, vanishing
from minis2s.cli.common import Parser, say
from minis2s.errors import CheckFailedError, DivergedError, InputError
from minis2s.user_code import blaming

COMMANDS = {
    "train": train,
    "translate": translate,
    "evaluate": evaluate,
    "gradcheck": gradcheck,
    "inspect": inspect,
    "exercises": exercises,
    "vanishing": vanishing,
    "bench": bench,
}


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        name, arguments = _split_command(sys.argv[1:] if argv is None else argv)
        command = COMMANDS[name]
        parser = Parser(prog=f"minis2s {name}", description=command.__doc__)
        command.add_arguments(parser)
        args = parser.parse_intermixed_args(arguments)
        with blaming(getattr(args, "cell_file", None)):
            return int(command.run(args))
    except InputError as error:
        return _fail(error, 2)
    except MemoryError as error:  # CuPy's OutOfMemoryError is one too
        advice = "lower --batch-size; if that is not enough, --hidden, or shorten the longest lines"
        return _fail(f"out of memory: {advice} ({error})", 2)
    except DivergedError as error:
        return _fail(f"{error}. Saved weights are unchanged; try a lower --lr", 1)
    except BrokenPipeError:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, sys.stdout.fileno())  # or Python's last flush fails too
        return 0
    except (CheckFailedError, OSError) as error:
        return _fail(error, 1)
    except KeyboardInterrupt as interrupt:
        say(f"interrupted: {interrupt}".removesuffix(": "))
        return 130


def _split_command(argv: Sequence[str]) -> tuple[str, Sequence[str]]:
    """Each command has a parser of its own, since only that lets options stand between files."""
    parser = Parser(
        prog="minis2s",
        description="An LSTM encoder-decoder with backpropagation through time derived by hand.",
        epilog="`minis2s COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"minis2s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.__doc__)
    return parser.parse_args(argv[:1]).command, argv[1:]


def _fail(message: object, status: int) -> int:
    say(f"minis2s: error: {message}")
    return status
