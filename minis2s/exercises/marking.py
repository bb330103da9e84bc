"""Give each exercise in a folder its verdict."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from minis2s.exercises.attempt import Answer, Attempt, outcome_of, try_files
from minis2s.exercises.catalogue import EXERCISES
from minis2s.exercises.child import Child
from minis2s.exercises.exercise import agrees
from minis2s.exercises.handouts import FILES
from minis2s.exercises.hints import describe, find_hint

PRINTED_LINES = 40  # enough for a few lines at each step of the first case
HINT_CHARACTERS = 1000  # a hint may quote the student's own exception


class Mark(NamedTuple):
    verdict: str  # "ok", "wrong", "to do", "missing" or "broken"
    hint: str = ""
    cause: str | None = None  # a short name for what is wrong
    case: str | None = None  # the first that fails
    gradients: Mapping[str, str] = {}  # how each compares with the right one, in that case
    printed: Sequence[str] = ()  # by the student's code, in that case
    borrowed: Sequence[str] = ()  # the earlier exercises of which it used our version


Marks = dict[str, Mark]  # by the exercise's name


def files_in(folder: Path) -> list[str]:
    return [file for file in FILES if os.path.exists(folder / file)]


def mark_folder(folder: Path, names: Collection[str]) -> Marks:
    """Mark these exercises. Ours take the place of the earlier ones that have not passed."""
    marks: Marks = {}
    running: tuple[str, ...] = ()  # the files that run
    replaced: tuple[str, ...] = ()
    with closing(Child()) as child:
        for file in FILES:
            failure = _failure_to_run(child, folder, (*running, file), replaced)
            if not failure:
                running += (file,)
            for name in (name for name in EXERCISES if EXERCISES[name].file == file):
                if name not in names:
                    replaced += (name,)
                    continue
                answer = Answer(name, folder, running, replaced)
                mark = failure or mark_answer(child, answer)
                if mark.verdict != "ok":
                    replaced += (name,)
                if mark.verdict == "wrong" and mark.borrowed:
                    # It may be right, and rely on what the student's own version caches or returns.
                    own = mark_answer(child, answer._replace(replaced=()))
                    mark = own if own.verdict == "ok" else mark
                marks[name] = mark
    return marks


def _failure_to_run(
    child: Child, folder: Path, files: tuple[str, ...], replaced: tuple[str, ...]
) -> Mark | None:
    """The mark of every exercise in the last of these files, if it is missing or does not run."""
    path = folder / files[-1]
    if path.name not in files_in(folder):
        return Mark("missing", f"To write {path}, leave out --check.")
    outcome = outcome_of(child.call(try_files, folder, files, replaced), path)
    return Mark("broken", outcome.message[:HINT_CHARACTERS]) if outcome.cause else None


def mark_answer(child: Child, answer: Answer) -> Mark:
    """The mark of the first case that fails, if one does."""
    borrowed: list[str] = []
    for case in EXERCISES[answer.name].cases:
        attempt = Attempt(child, answer, case)
        borrowed += [name for name in attempt.outcome.borrowed if name not in borrowed]
        mark = _judge(attempt)._replace(borrowed=borrowed)
        if mark.verdict != "ok":
            printed = attempt.printed.splitlines()[:PRINTED_LINES]
            return mark._replace(case=str(case) if mark.cause else None, printed=printed)
    return Mark("ok", borrowed=borrowed)


def _judge(attempt: Attempt) -> Mark:
    outcome, problem, names = attempt.outcome, attempt.problem, attempt.problem.names
    message = outcome.message[:HINT_CHARACTERS]
    if outcome.cause in ("to do", "missing"):
        return Mark(outcome.cause, message)
    found, right = outcome.results, problem.results
    if found is not None and (len(found) != len(right) or not all(map(agrees, found, right))):
        hint = (
            f"{problem.exercise.name}_forward no longer computes what was handed out. Undo your "
            "changes to it, and to the functions that it calls."
        )
        return Mark("wrong", hint, "forward-changed")
    if outcome.cause:
        return Mark("wrong", message, outcome.cause)
    if len(outcome.returned) != len(names):
        hint = f"Return {', '.join(names)}. This returns {len(outcome.returned)} of them."
        return Mark("wrong", hint, "count")

    gradients = {name: describe(name, attempt.found[name], attempt.right[name]) for name in names}
    if attempt.wrong:
        cause, hint = find_hint(attempt)
        return Mark("wrong", hint, cause, gradients=gradients)
    if outcome.changed:
        hint = (
            f"The numbers are right, but your code changes {outcome.changed[0]}, which the caller "
            "still needs. `b = a` makes no copy, and `+=`, `*=` and `a[k] = ...` work in place."
        )
        return Mark("wrong", hint, "argument-changed", gradients=gradients)
    return Mark("ok")
