"""Standard output and standard error, made so that a closed pipe does not stop a command.

`train ... 2>&1 | head` must not lose the run, and `gradcheck | true` must keep its exit status.
"""

import errno
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

PIPE_IS_CLOSED = (errno.EPIPE, errno.EINVAL)  # the second is Windows' code for it


class Output:
    """A text stream that discards what it is given once a write has failed."""

    def __init__(self, stream: Any, holds_results: bool) -> None:
        self.stream = stream or io.StringIO()  # Python has None for a stream that is closed
        self.holds_results = holds_results
        self.is_read = stream is not None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        self._attempt(lambda: self.stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self.stream.flush)

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            self.is_read = False
            with open(os.devnull, "wb") as nowhere:  # or Python's own last flush fails too
                os.dup2(nowhere.fileno(), self.stream.fileno())
            if self.holds_results and error.errno not in PIPE_IS_CLOSED:
                raise OSError(f"cannot write to standard output: {error.strerror}") from None


@contextmanager
def guarded_output() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    results = Output(sys.stdout, holds_results=True)
    messages = Output(sys.stderr, holds_results=False)
    with redirect_stdout(results), redirect_stderr(messages):
        yield


def results_are_read() -> bool:
    """Whether there is a point in printing more."""
    return getattr(sys.stdout, "is_read", True)
