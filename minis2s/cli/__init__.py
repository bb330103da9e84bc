"""The `minis2s` command: parse, dispatch, and turn a failure into one line and an exit status."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from minis2s import errors
from minis2s.cli.common import Parser, given_options
from minis2s.cli.output import guarded_output, plotting, say
from minis2s.errors import CheckFailedError, DivergedError, InputError, TooLargeError
from minis2s.training.parallel import BAD_INPUT, start_mpi
from minis2s.user_code import blaming
from minis2s.version import __version__

DESCRIPTION = "An LSTM encoder-decoder with backpropagation through time derived by hand."
EPILOG = "`minis2s COMMAND --help` lists a command's options."
# Each command is a file in this folder, with the functions `add_arguments` and `run`.
NAMES = "train translate evaluate gradcheck inspect exercises vanishing experiment bench"
COMMANDS = {name: import_module(f"minis2s.cli.{name}") for name in NAMES.split()}

# On Apple's M4, NumPy's Accelerate library reports overflows and divisions by zero that did not
# happen (numpy/numpy#28687). A loss or a weight that really is not finite is an error anyway.
FALSE_WARNINGS_ON_MACOS = ".* encountered in matmul"
SIZES = ("hidden", "embedding", "source_embedding", "target_embedding", "layers", "distance")
AFTER_DIVERGING = ". Saved weights are unchanged; try a lower --lr"


def main(argv: Sequence[str] | None = None) -> int:
    if sys.platform == "darwin":
        warnings.filterwarnings("ignore", FALSE_WARNINGS_ON_MACOS, RuntimeWarning)
    with guarded_output():
        try:
            try:
                return _run(sys.argv[1:] if argv is None else argv)
            finally:
                sys.stdout.flush()  # here, so that a full disk can still change the exit status
        except (InputError, TooLargeError, DivergedError, CheckFailedError, OSError) as error:
            advice = AFTER_DIVERGING if isinstance(error, DivergedError) else ""
            say(f"minis2s: error: {error}{advice}")
            return BAD_INPUT if isinstance(error, InputError | TooLargeError) else 1
        except KeyboardInterrupt as interrupt:
            say(f"interrupted: {interrupt}".removesuffix(": "))
            return 130  # 128, plus the number of SIGINT


def _run(argv: Sequence[str]) -> int:
    top = Parser(prog="minis2s", description=DESCRIPTION, epilog=EPILOG)
    top.add_argument("--version", action="version", version=f"minis2s {__version__}")
    parsers = top.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        # An option cannot be abbreviated, since a new one would break the abbreviation.
        parsers.add_parser(name, help=command.__doc__, allow_abbrev=False)

    # The command's own parser reads the rest, since only that lets options stand between files.
    name, arguments = top.parse_args(argv[:1]).command, argv[1:]
    command, parser = COMMANDS[name], parsers.choices[name]
    parser.description = command.__doc__
    parser.set_defaults(cell_file=None, plot=None)  # not every command has these options
    command.add_arguments(parser)
    try:
        args = parser.parse_intermixed_args(arguments)
    except InputError as error:
        if name == "train" and "--mpi" in arguments:
            start_mpi(problem=str(error))
            return BAD_INPUT
        raise
    sizes = " or ".join(map(errors.flag, given_options(args, SIZES)))
    advice = f"lower {sizes}" if sizes else "close other programs, or use a larger machine"
    advising = errors.if_out_of_memory(advice)  # unless the work that fails knows its own cause
    with blaming(args.cell_file), advising, plotting(args.plot) as args.figure:
        return int(command.run(args))
