"""Call functions in a child process, and limit their time, memory and output. It is no sandbox."""

import io
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread, main_thread
from typing import IO, Any, NamedTuple, cast

CPU_SECONDS = 10  # an answer needs milliseconds, and one with a loop for every axis a second or two
# Only Linux tells a process that sleeps from one that a busy machine keeps from running.
# Elsewhere, all the time of a call counts as idle, so the limit is longer.
IS_LINUX = sys.platform == "linux"
AT_WORK = ("running", "disk-sleep")
IDLE_SECONDS = 10 if IS_LINUX else 60
MEMORY_GB = 1
RESULT_MB = 10  # the largest right result has less than a hundredth of this
PRINTED_BYTES = 10_000  # the rest is dropped, so printing never makes an answer wrong
POLL_SECONDS = 0.05
GRACE_SECONDS = 2  # for a child that is being stopped to say where it is

HOME = Path(__file__).resolve().parents[2]  # the folder from which minis2s is imported
START = "import sys; sys.path[:] = sys.argv[1:]; from minis2s.exercises import child; child.serve()"
# The spare threads of a matrix library spin, and that would count as CPU time.
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OPENBLAS", "OMP", "MKL")}


class Reply(NamedTuple):
    value: Any = None
    printed: str = ""
    cause: str | None = None  # a short name
    message: str = ""
    lines: Mapping[str, int | None] = {}  # for each file, the line at which it was stopped


class Child:
    """A process that starts in `folder` at the first call, and again after it has been stopped."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.process: Any = None

    def call(self, function: Callable[..., Any], *arguments: Any) -> Reply:
        if self.process is None:
            self._start()
        with suppress(OSError):  # if the child has ended, the wait says so
            _send(self.process.stdin, pickle.dumps((function, arguments)))
        reply = self._wait()
        if reply.cause is None:
            return reply
        last = self.close(0 if reply.cause == "memory-limit" else GRACE_SECONDS)
        return reply._replace(printed=last.printed, lines=last.lines)

    def close(self, grace: float = 0) -> Reply:
        """End the child. Return what it has printed and where it is, if it tells us in time."""
        import psutil

        if self.process is None:
            return Reply()
        descendants = []  # the programs that the function has started
        with suppress(psutil.Error):
            descendants = self.watched.children(recursive=True)
        last = None
        with suppress(OSError, Empty):
            self.process.stdin.close()
            last = self.replies.get(timeout=grace)
        for process in [*descendants, self.process]:
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()
        self.process = None
        return last or Reply()

    def _start(self) -> None:
        import psutil

        # `python -m` also imports from the current folder, but marks must not depend on that.
        paths = [Path(path).resolve() for path in sys.path]
        paths = [path for path in paths if path != Path.cwd() or path == HOME]
        self.process = subprocess.Popen(
            [sys.executable, "-B", "-c", START, *paths],
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | ONE_THREAD,
        )
        self.replies = _listen(self.process.stdout, at_end=lambda: None)
        pid = self.replies.get()  # on Windows, our own child may be only a launcher
        if pid is None:
            self.process = None
            raise OSError(f"{sys.executable} cannot be started to run the answers")
        self.watched = psutil.Process(pid)

    def _wait(self) -> Reply:
        """The clock is never read, so neither a busy machine nor a suspended one uses up time."""
        import psutil

        with suppress(psutil.Error):
            start = sum(self.watched.cpu_times()[:2])  # user and system
            idle = 0.0
            while self.process.poll() is None:
                with suppress(Empty):
                    if reply := self.replies.get(timeout=POLL_SECONDS):
                        return cast(Reply, reply)
                if not IS_LINUX or self.watched.status() not in AT_WORK:
                    idle += POLL_SECONDS
                if self.watched.memory_info().rss > MEMORY_GB * 1e9:
                    message = f"uses over {MEMORY_GB} GB of memory. Does a list or an array grow?"
                    return Reply(cause="memory-limit", message=message)
                if sum(self.watched.cpu_times()[:2]) - start > CPU_SECONDS:
                    message = f"still running after {CPU_SECONDS} seconds. Does the loop end?"
                    return Reply(cause="time-limit", message=message)
                if idle > IDLE_SECONDS:
                    message = f"still waiting after {IDLE_SECONDS} seconds. What does it wait for?"
                    return Reply(cause="time-limit", message=message)
        return Reply(cause="crash", message="Python itself ended while this ran")


def _send(stream: IO[bytes], value: Any) -> None:
    stream.write(pickle.dumps(value))
    stream.flush()


def _listen(stream: IO[bytes], at_end: Callable[[], None]) -> SimpleQueue[Any]:
    """A queue of all that comes through a pipe, and then None. A pipe has no timeout on Windows."""
    queue: SimpleQueue[Any] = SimpleQueue()

    def read() -> None:
        with stream, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                queue.put(pickle.load(stream))
        at_end()
        queue.put(None)

    Thread(target=read, daemon=True).start()
    return queue


class Screen(io.BytesIO):
    def write(self, data: Any) -> int:
        super().write(data[: PRINTED_BYTES - self.tell()])
        return len(data)

    def close(self) -> None:
        """exit() closes the terminal, and what was printed must outlast that."""


class Terminal(io.TextIOWrapper):
    """The child's standard streams: a screen of limited size, and no keyboard."""

    def __init__(self) -> None:
        self.screen = Screen()
        super().__init__(self.screen, "utf-8", "backslashreplace", write_through=True)

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        raise RuntimeError("nobody can type during a check: remove breakpoint() and input()")

    def printed(self) -> str:
        return self.screen.getvalue().decode(errors="replace")


def serve() -> None:
    """The child's whole life. It ends when its parent closes the pipe, or is killed."""
    from_parent, to_parent = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for standard_stream in (0, 1):  # so that nothing else can use the pipes
        os.dup2(os.open(os.devnull, os.O_RDWR), standard_stream)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it even in the middle of C code
    terminal, home = Terminal(), os.getcwd()

    def leave() -> None:
        try:
            stack = traceback.extract_stack(sys._current_frames()[main_thread().ident or 0])
            lines = {frame.filename: frame.lineno for frame in stack}
            _send(to_parent, Reply(printed=terminal.printed(), lines=lines))
        finally:
            os._exit(0)

    requests = _listen(from_parent, at_end=leave)
    _send(to_parent, os.getpid())
    while True:
        function, arguments = pickle.loads(requests.get())
        os.chdir(home)  # in case the last call has left it
        sys.stdin = sys.stdout = sys.stderr = terminal = Terminal()
        reply = Reply(function(*arguments), terminal.printed())
        if len(pickle.dumps(reply)) > RESULT_MB * 1e6:
            reply = Reply(cause="output-limit", message=f"returns over {RESULT_MB} MB")
        _send(to_parent, reply)
