"""Ctrl-C while the `minis2s` command is still importing gives one line, and no traceback.

The package imports this module first. It does nothing to a program that uses the package.
"""

import os
import signal
import sys

INTERRUPTED = 130  # the exit status: 128, plus the number of SIGINT


def _leave(*_: object) -> None:
    os.write(2, b"interrupted\n")
    os._exit(INTERRUPTED)  # an exception could come out of a half-imported library as any other


def hand_back() -> None:
    """From here on, Ctrl-C raises KeyboardInterrupt as usual."""
    if signal.getsignal(signal.SIGINT) is _leave:
        signal.signal(signal.SIGINT, signal.default_int_handler)


_program, *_ = sys.orig_argv[-len(sys.argv) :] or [""]  # the script, or the module after `-m`
_is_the_command = os.path.basename(_program) in ("minis2s", "minis2s.exe")
if _is_the_command and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _leave)
