"""What a command shows: results on standard output, messages on standard error, and figures."""

import errno
import io
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from minis2s.atomic import replacing
from minis2s.errors import InputError, InputWarning, TrainingWarning, printable

PIPE_IS_CLOSED = (errno.EPIPE, errno.EINVAL)  # the second is Windows' code for it
SECONDS_BEFORE_BAR = 2  # a job that is done sooner needs no sign of life
SECONDS_BETWEEN_LINES = 15


class Output:
    """It discards text once a write has failed, so that `train | head` does not lose the run."""

    def __init__(self, stream: Any, holds_results: bool) -> None:
        self.stream = stream or io.StringIO()  # Python has None for a stream that is closed
        self.holds_results = holds_results
        self.is_read = stream is not None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        """Results reach a file or a pipe as they are, but a terminal only as plain text."""
        shown = printable(text) if self.holds_results and self.stream.isatty() else text
        self._attempt(lambda: self.stream.write(shown))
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
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    results = Output(sys.stdout, holds_results=True)
    messages = Output(sys.stderr, holds_results=False)
    with redirect_stdout(results), redirect_stderr(messages), warnings.catch_warnings():
        for category in (InputWarning, TrainingWarning):
            warnings.simplefilter("always", category)
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        yield


def results_are_read() -> bool:
    return getattr(sys.stdout, "is_read", True)


def say(message: str) -> None:
    """Print a message as plain text, above any progress bar. An empty message prints nothing."""
    from tqdm import tqdm

    if message:
        tqdm.write(printable(message), file=sys.stderr)


@contextmanager
def progress_bar(label: str = "", at_once: bool = False) -> Iterator[Callable[..., None]]:
    """Yield `show(done)`, for 0 to 1. A terminal gets a bar, and a log a line now and then."""
    from tqdm import tqdm

    started = time.monotonic()
    next_line = started if at_once else started + SECONDS_BETWEEN_LINES

    def show(done: float, label: str = label, place: str = "") -> None:
        nonlocal next_line
        now = time.monotonic()
        if not bar.disable:
            bar.set_description_str(label, refresh=False)
            bar.update(done - bar.n)
        elif done and now >= next_line:
            left = tqdm.format_interval((now - started) * (1 - done) / done)
            say(f"{label}, {place or format(done, '.0%')}, {left} left")
            next_line = now + SECONDS_BETWEEN_LINES

    bar = tqdm(
        desc=label,
        total=1,
        disable=not sys.stderr.isatty(),
        delay=0 if at_once else SECONDS_BEFORE_BAR,
        miniters=0,
        smoothing=0,
        leave=False,
        dynamic_ncols=True,
        bar_format="{desc} |{bar}| {percentage:.0f}%, {remaining} left",
    )
    try:
        yield show
    finally:
        bar.clear()  # `say` draws it even before its delay is over, and `close` would leave that
        bar.close()


def require_writable(option: str, path: Path, suffixes: tuple[str, ...]) -> None:
    """Whatever can be wrong with the name of a result is found before the work starts."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{option} {path}: the name must end in one of {', '.join(suffixes)}")
    if not path.parent.is_dir():
        raise InputError(f"{option} {path}: there is no folder {path.parent}")


@contextmanager
def plotting(path: Path | None) -> Iterator[Any]:
    """Yield a figure to draw in, or None without `--plot`. It is saved if the command ends well."""
    if path is None:
        yield None
        return
    require_writable("--plot", path, (".png", ".svg", ".pdf"))
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise InputError('--plot needs matplotlib: in the clone, pip install ".[plot]"') from None
    figure = Figure(layout="constrained", dpi=110)
    yield figure
    with replacing(path) as staged:
        figure.savefig(staged)
