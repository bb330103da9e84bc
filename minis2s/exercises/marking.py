"""Give each exercise in a folder its verdict, and find a mistake's cause from its numbers alone."""

import inspect
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array
from minis2s.exercises.attempt import Answer, Attempt, outcome_of, try_files
from minis2s.exercises.catalogue import EXERCISES, Gradients, Problem, agrees, differs, is_floats
from minis2s.exercises.child import Child
from minis2s.exercises.handouts import FILES
from minis2s.exercises.mistakes import MISTAKES, QUESTIONS

PRINTED_LINES = 40  # enough for a few lines at each step of the first case
BY_STEP = ("dx", "dsource", "dtarget")  # with three axes, these hold a matrix for each step
LISTED_STEPS = 6
UNCLIPPED = 1e-6  # no limit clips gradients of this size
SURE = ("clips", "return-order", "type", "transposed", "upstream-unused")  # these hints say it all
WHERE_TO_LOOK = "Find the line that every wrong gradient depends on, and work it out by hand."

_source_of = cache(inspect.getsource)


class Mark(NamedTuple):
    verdict: str  # "ok", "wrong", "to do", "missing" or "broken"
    hint: str = ""
    cause: str | None = None  # a short name for what is wrong
    case: str | None = None  # the first that fails
    gradients: Mapping[str, str] = {}  # how each compares with the right one, in that case
    printed: Sequence[str] = ()  # by the student's code, in that case
    borrowed: Sequence[str] = ()  # the earlier exercises of which it used our version


Marks = dict[str, Mark]  # by the exercise's name
Finding = tuple[str, str]  # a cause and its hint


def files_in(folder: Path) -> list[str]:
    return [file for file in FILES if os.path.exists(folder / file)]


def mark_folder(folder: Path, names: Collection[str]) -> Marks:
    """Mark these exercises. Ours take the place of the earlier ones that have not passed."""
    marks: Marks = {}
    running: tuple[str, ...] = ()  # the files that run
    replaced: tuple[str, ...] = ()
    with closing(Child(folder)) as child:  # so the current folder changes no mark
        for file in FILES:
            failure: Mark | None = Mark("missing", f"To write {folder / file}, leave out --check.")
            if file in files_in(folder):
                outcome = outcome_of(child.call(try_files, (*running, file), replaced), file)
                failure = Mark("broken", outcome.message) if outcome.cause else None
            if not failure:
                running += (file,)
            for name in (name for name in EXERCISES if EXERCISES[name].file == file):
                if name not in names:
                    replaced += (name,)
                    continue
                answer = Answer(name, running, replaced)
                mark = marks[name] = failure or mark_answer(child, answer)
                if mark.verdict != "ok":
                    replaced += (name,)
                if mark.verdict == "wrong" and mark.borrowed:
                    # It may be right, and rely on what the student's own version caches or returns.
                    own = mark_answer(child, answer._replace(replaced=()))
                    marks[name] = own if own.verdict == "ok" else mark
    return marks


def mark_answer(child: Child, answer: Answer) -> Mark:
    """The mark of the first case that fails, if one does."""
    borrowed: list[str] = []
    for case in EXERCISES[answer.name].cases:
        attempt = Attempt(child, answer, case)
        borrowed += [name for name in attempt.outcome.borrowed if name not in borrowed]
        if mark := _fault(attempt):
            shown = str(case) if mark.cause else None
            printed = attempt.printed.splitlines()[:PRINTED_LINES]
            return mark._replace(case=shown, printed=printed, borrowed=borrowed)
    return Mark("ok", borrowed=borrowed)


def _fault(attempt: Attempt) -> Mark | None:
    outcome, problem, names = attempt.outcome, attempt.problem, attempt.problem.names
    if outcome.cause in ("to do", "missing"):
        return Mark(outcome.cause, outcome.message)
    found, right = outcome.results, problem.results
    if found is not None and (len(found) != len(right) or not all(map(agrees, found, right))):
        hint = f"{problem.exercise.name}_forward no longer computes what was handed out. "
        hint += "Undo your changes to it, and to the functions that it calls."
        return Mark("wrong", hint, "forward-changed")
    if outcome.cause:
        return Mark("wrong", outcome.message, outcome.cause)
    if len(outcome.returned) != len(names):
        hint = f"Return {', '.join(names)}. This returns {len(outcome.returned)} of them."
        return Mark("wrong", hint, "count")

    gradients = {name: _describe(name, attempt.found[name], attempt.right[name]) for name in names}
    if attempt.wrong:
        cause, hint = next(_findings(attempt))
        if problem.exercise.name in QUESTIONS and cause not in SURE:
            hint += f" {QUESTIONS[problem.exercise.name]}"
        return Mark("wrong", hint, cause, gradients=gradients)
    if outcome.changed:
        hint = f"The numbers are right, but your code changes {outcome.changed[0]}, which the "
        hint += "caller still needs. `b = a` copies nothing, and `+=` and `a[k] =` work in place."
        return Mark("wrong", hint, "argument-changed", gradients=gradients)
    return None


def _describe(name: str, found: Any, right: Array) -> str:
    """Say "ok", or what is wrong: the type, the shape, or which steps and the worst entry."""
    if not is_floats(found):
        return f"must be an array of floats, not {found}"
    if found.shape != right.shape:
        return f"has shape {found.shape}, but must have {right.shape}"
    wrong = differs(found, right)
    if not wrong.any():
        return "ok"

    where = f"in {wrong.sum()} of {wrong.size} entries"
    if name in BY_STEP and right.ndim == 3:
        steps = np.flatnonzero(wrong.any(axis=(1, 2)))
        where = "at t = " + ", ".join(map(str, steps))
        if len(steps) > LISTED_STEPS:
            where = f"at {len(steps)} steps, from t = {steps[0]} to {steps[-1]}"
    worst = np.unravel_index(np.argmax(np.abs(found - right)), right.shape)
    index = ", ".join(str(k) for k in worst)
    return f"wrong {where}; [{index}] is {found[worst]:.6g}, but should be {right[worst]:.6g}"


def _findings(attempt: Attempt) -> Iterator[Finding]:
    """What may be the cause of the wrong gradients. The surest finding comes first."""
    if not attempt.but(upstream=UNCLIPPED).wrong:
        text = "It is right when the given gradients are tiny, so your code seems to clip. "
        yield "clips", text + "Leave that out: clipping is a step after the backward pass."
    searches = [_other_sizes, _empty_step, _simpler_case]
    if not attempt.problem.case.lasting:  # if only the long case fails, its length is to blame
        searches = [_wrong_order, _known_mistake, _unused_gradient, _pattern, *searches]
    for search in searches:
        yield from search(attempt)
    yield "unknown", WHERE_TO_LOOK


def _wrong_order(attempt: Attempt) -> Iterator[Finding]:
    """Some values are right for another place in what is returned."""
    places = {}
    for name, other in permutations(attempt.wrong, 2):
        if attempt.right[other].any() and agrees(attempt.found[name], attempt.right[other]):
            places[name] = f"{other} where {name} belongs"
    if len(places) > 1:
        listed = ", and ".join(places.values())
        yield "return-order", f"The values are returned in the wrong order: {listed}."


def _known_mistake(attempt: Attempt, at_least: int = 1) -> Iterator[Finding]:
    """The mistake that reproduces the most of the wrong gradients. Zeros agree by chance."""
    scores = []
    for cause, mistake in MISTAKES.items():
        for form in mistake.forms:
            made = gradients_with(form, attempt.problem)
            same = [name for name in made if agrees(attempt.found.get(name), made[name])]
            explained = [name for name in same if name in attempt.wrong]
            if len(explained) >= at_least and any(made[name].any() for name in explained):
                scores.append((len(explained), len(same), cause))
    if scores:
        *_, cause = max(scores, key=lambda score: score[:2])
        yield cause, MISTAKES[cause].hint


def gradients_with(form: dict[str, str], problem: Problem) -> Gradients:
    """Our solution's gradients with one mistake in it. Empty, if it cannot be made here."""
    source = _source_of(problem.solution)
    for right, wrong in form.items():
        if right not in source:
            return {}
        source = source.replace(right, wrong)
    names = dict(problem.solution.__globals__)
    exec(source, names)
    try:
        with np.errstate(all="ignore"):
            return problem.solve_with(names[problem.solution.__name__])
    except (ValueError, NameError):  # the wrong line does not fit these sizes, or this solution
        return {}


def _unused_gradient(attempt: Attempt) -> Iterator[Finding]:
    """A wrong gradient should change when one of the given gradients is zero, and does not."""
    for upstream in attempt.problem.upstream:
        without = attempt.but(silenced=(upstream,))
        for name in attempt.wrong:
            found = attempt.found[name]
            stays = is_floats(found) and found.any() and agrees(without.found.get(name), found)
            if stays and not agrees(without.right[name], attempt.right[name]):
                text = f"Your {name} does not change with {upstream}, so {upstream} is left out. "
                yield "upstream-unused", text + "Which two factors does the chain rule multiply?"


def _pattern(attempt: Attempt) -> Iterator[Finding]:
    """The first wrong gradient is the right one after a simple change."""
    name = attempt.wrong[0]
    found, right = attempt.found[name], attempt.right[name]
    if not is_floats(found):
        yield "type", f"Return {name} as one NumPy array of floats."
    elif agrees(found.T, right):
        yield "transposed", f"The numbers in {name} are right, but it is transposed."
    elif found.shape != right.shape:
        yield "shape", f"Print the shapes on the way to {name}. Which axis is gained or lost?"
    elif not np.isfinite(found).all():
        yield "not-finite", f"{name} holds NaN or infinity. Can a divisor be zero?"
    elif not found.any():
        question = "Does its line run, does the given gradient reach it, and is it stored?"
        yield "zero", f"{name} is all zeros. {question} Is a loop's range empty?"
    elif agrees(-found, right):
        yield "sign", f"In {name}, the sign is flipped, and all else is right."
    elif right.size > 1 and right.any():
        factor = np.vdot(found, right) / np.vdot(right, right)
        if agrees(found, factor * right):
            text = f"{name} is {factor:.4g} times the right value. "
            yield "factor", text + "Is a constant missing, or is a sum taken as a mean?"


def _other_sizes(attempt: Attempt) -> Iterator[Finding]:
    exercise, case = attempt.problem.exercise, attempt.problem.case
    if case != exercise.cases[0]:
        text = f"It is right for {exercise.cases[0]}, but not for {case}. "
        yield "some-inputs", text + "Is a size, a number of steps or a limit in your code?"

    steps = case.sizes.get("T", 1)
    for fewer in reversed(range(3, steps)):  # two steps hide too many other mistakes
        if not attempt.but(T=fewer).wrong:
            text = f"It is right for T = {fewer}, but not for T = {steps}. "
            yield "fixed-length", text + "Is a number of steps written into your code?"


def _empty_step(attempt: Attempt) -> Iterator[Finding]:
    if "dx" in attempt.wrong and attempt.right["dx"].ndim == 3:
        for t, right in enumerate(attempt.right["dx"]):
            if right.any() and not attempt.found["dx"][t].any():
                yield "empty-step", f"dx is zero at step {t}. Does any gradient get there?"


def _simpler_case(attempt: Attempt) -> Iterator[Finding]:
    """A case on which the answer is right, or on which one known mistake explains all of it."""
    problem = attempt.problem
    if "mask" in problem.arguments:
        text = "without padding. Undo each line that uses the mask, for a step where it is 0."
        yield from _explained_by(attempt.but(padded=False), "padding", text)
    for kept in problem.upstream:
        if others := tuple(name for name in problem.upstream if name != kept):
            text = f"when only {kept} is given. Where must {' and '.join(others)} enter?"
            yield from _explained_by(attempt.but(silenced=others), "upstream-misplaced", text)
    for letter, unit in {"N": "token", "B": "sequence", "T": "step"}.items():
        if letter in problem.case.sizes:
            text = f"for a single {unit}. What do {unit}s share, and how do gradients combine?"
            yield from _explained_by(attempt.but(**{letter: 1}), f"across-{unit}s", text)


def _explained_by(simple: Attempt, cause: str, text: str) -> Iterator[Finding]:
    if not simple.wrong:
        yield cause, f"It is right {text}"
    elif simple.found:
        yield from _known_mistake(simple, at_least=len(simple.wrong))
