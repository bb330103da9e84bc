"""Call a student's functions on one problem, and record all that they do."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from io import StringIO
from types import ModuleType
from typing import Any

import numpy as np

from minis2s.study.exercises.cases import Case
from minis2s.study.exercises.comparison import agrees
from minis2s.study.exercises.exercise import Gradients, Problem, parts

CPU_SECONDS = 10  # an answer needs milliseconds, and one with a loop for every axis a second or two


class Attempt:
    """The student's functions get copies, so they cannot change what counts as right."""

    def __init__(self, module: ModuleType, problem: Problem) -> None:
        self.module, self.problem, self.right = module, problem, problem.right
        self.forward_differs = False
        self.returned: list[Any] = []  # by the backward function
        self.changed: list[str] = []  # the arguments that were changed in place
        self.error: Exception | None = None

        output = StringIO()
        try:
            with redirect_stdout(output), np.errstate(all="ignore"), time_limit():
                self._call()
        except Exception as error:
            self.error = error
        except SystemExit as error:
            self.error = RuntimeError("this ends the program").with_traceback(error.__traceback__)
        self.printed = output.getvalue()
        self.found = dict(zip(problem.names, self.returned, strict=False))
        self.wrong = [name for name in problem.names if not self.gives(name, self.right)]

    def gives(self, name: str, gradients: Gradients) -> bool:
        return agrees(self.found.get(name), gradients[name])

    def on(self, case: Case) -> "Attempt":
        """The same functions on another case."""
        return Attempt(self.module, Problem(self.problem.exercise, case))

    def _call(self) -> None:
        problem, exercise = self.problem, self.problem.exercise
        watched = deepcopy(problem.arguments)
        before = {name: _contents(value) for name, value in watched.items()}
        given = list(watched.values())

        if exercise.forward is not None:
            result, cache = getattr(self.module, exercise.forward.__name__)(*given)
            found, right = parts(result), parts(problem.result)
            self.forward_differs = len(found) != len(right) or not all(map(agrees, found, right))
            upstream = deepcopy(problem.upstream)
            given = [upstream, cache]
            added = dict(zip(exercise.upstream, parts(upstream), strict=True))
            if not exercise.may_change_cache:
                added["the cache"] = cache
            watched |= added
            before |= {name: _contents(value) for name, value in added.items()}

        self.returned = parts(getattr(self.module, exercise.function)(*given))
        self.changed = [name for name in watched if _contents(watched[name]) != before[name]]


def _contents(value: Any) -> Any:
    """A snapshot of all the arrays in a value, that `==` can compare."""
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    if isinstance(value, dict):
        return _contents(list(value.values()))
    if isinstance(value, tuple | list):
        return [_contents(part) for part in value]
    return None


@contextmanager
def time_limit() -> Iterator[None]:
    """Raise TimeoutError in a loop that never ends, so that the other exercises are marked."""
    deadline = time.process_time() + CPU_SECONDS

    def at_each_line(*_: Any) -> Callable[..., Any]:
        if time.process_time() > deadline:
            raise TimeoutError(f"still running after {CPU_SECONDS} seconds. Does the loop end?")
        return at_each_line

    previous = sys.gettrace()
    sys.settrace(at_each_line)
    try:
        yield
    finally:
        sys.settrace(previous)
