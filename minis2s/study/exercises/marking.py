"""Give each exercise in a folder its verdict."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from minis2s.study.exercises.attempt import Attempt
from minis2s.study.exercises.catalogue import EDITIONS
from minis2s.study.exercises.comparison import describe
from minis2s.study.exercises.exercise import Exercise, Problem
from minis2s.study.exercises.folder import edition_of, run_files
from minis2s.study.exercises.hints import find_hint
from minis2s.user_code import describe_failure

PRINTED_LINES = 40  # enough for a few lines at each step of the first case


class Mark(NamedTuple):
    verdict: str  # "ok", "wrong", "to do", "waiting", "missing" or "broken"
    hint: str = ""
    cause: str | None = None  # a short name for what is wrong
    case: str | None = None  # the first that fails
    gradients: Mapping[str, str] = {}  # how each compares with the right one, in that case
    printed: Sequence[str] = ()  # by the student's code, in that case


def mark_folder(folder: Path) -> list[tuple[Exercise, Mark]]:
    edition = edition_of(folder)
    modules, errors = run_files(folder)
    marks, passed = [], set()
    for exercise in EDITIONS[edition]:
        path = folder / exercise.file
        needed = [name for name in exercise.needs if name not in passed]
        if not path.exists():
            if edition == 1:  # its two files can be set apart
                continue
            mark = Mark("missing", f"To write {path} again, leave out --check.")
        elif needed:
            mark = Mark("waiting", f"It needs {needed[0]}_backward first.")
        elif exercise.file in errors:
            mark = Mark("broken", errors[exercise.file])
        else:
            mark = mark_exercise(exercise, modules[exercise.file], path)
        if mark.verdict == "ok":
            passed.add(exercise.name)
        marks.append((exercise, mark))
    return marks


def mark_exercise(exercise: Exercise, module: ModuleType, path: Path) -> Mark:
    for name in exercise.functions:
        if not callable(getattr(module, name, None)):
            return Mark("wrong", f"{path} no longer has {name}.", "no-function")

    for case in exercise.cases:
        answer = Attempt(module, Problem(exercise, case))
        mark = _judge(answer, path)
        if mark.verdict != "ok":
            printed = answer.printed.splitlines()[:PRINTED_LINES]
            return mark._replace(case=str(case) if mark.cause else None, printed=printed)
    return Mark("ok")


def _judge(answer: Attempt, path: Path) -> Mark:
    exercise, names = answer.problem.exercise, answer.problem.names
    if isinstance(answer.error, NotImplementedError):
        return Mark("to do", _where_to_start(getattr(answer.module, exercise.function), path))
    if answer.forward_differs:
        hint = (
            f"{exercise.name}_forward no longer computes what was handed out. Undo your changes "
            "to it, and to the functions that it calls."
        )
        return Mark("wrong", hint, "forward-changed")
    if answer.error:
        return Mark(
            "wrong", describe_failure(answer.error, path) + _shapes(answer.error, path), "error"
        )
    if len(answer.returned) != len(names):
        hint = f"Return {', '.join(names)}. This returns {len(answer.returned)} of them."
        return Mark("wrong", hint, "count")

    gradients = {name: describe(name, answer.found[name], answer.right[name]) for name in names}
    if answer.wrong:
        cause, hint = find_hint(answer)
        return Mark("wrong", hint, cause, gradients=gradients)
    if answer.changed:
        hint = (
            f"The numbers are right, but your code changes {answer.changed[0]}, which the caller "
            "still needs. `b = a` makes no copy, and `+=`, `*=` and `a[k] = ...` work in place."
        )
        return Mark("wrong", hint, "argument-changed", gradients=gradients)
    return Mark("ok")


def _shapes(error: Exception, path: Path) -> str:
    """The shapes of the arrays in the student's line that failed, if shapes may be the cause."""
    shapes = {}
    for frame, number in walk_tb(error.__traceback__):
        if isinstance(error, ValueError) and frame.f_code.co_filename == str(path):
            names = re.findall(r"\w+", path.read_text("utf-8", "replace").split("\n")[number - 1])
            values = {name: frame.f_locals.get(name) for name in names}
            shapes = {name: a.shape for name, a in values.items() if isinstance(a, np.ndarray)}
    listed = ", ".join(f"{name} is {shape}" for name, shape in shapes.items())
    return f". In that line, {listed}. Which axes must match?" if shapes else ""


def _where_to_start(function: Any, path: Path) -> str:
    summary, _, _ = (function.__doc__ or "").partition("\n")
    return f"{path}, line {function.__code__.co_firstlineno}: {summary}".removesuffix(": ")
