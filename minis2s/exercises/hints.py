"""Say how a wrong answer differs from the right one, and find the cause from its numbers alone."""

import inspect
from collections.abc import Iterator
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array
from minis2s.exercises.attempt import Attempt
from minis2s.exercises.exercise import ANY, Gradients, Problem, agrees, differs, is_floats
from minis2s.exercises.mistakes import MISTAKES

BY_STEP = ("dx", "dsource", "dtarget")  # with three axes, these hold a matrix for each step
LISTED_STEPS = 6

_source_of = cache(inspect.getsource)


def describe(name: str, found: Any, right: Array) -> str:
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


class Hint(NamedTuple):
    cause: str  # a short name, for the JSON
    text: str


def find_hint(attempt: Attempt) -> Hint:
    """The surest finding comes first."""
    if attempt.problem.case.lasting:  # the short cases passed, so only the length is to blame
        return next(_other_sizes(attempt))
    found = chain(
        _wrong_order(attempt),
        _known_mistake(attempt),
        _nothing_arrives(attempt),
        _pattern(attempt),
        _unused_gradient(attempt),
        _other_sizes(attempt),
        _empty_step(attempt),
        _simpler_case(attempt),
    )
    hints = attempt.problem.exercise.hints
    return next(found, Hint("unknown", hints.get(attempt.wrong[0]) or hints[ANY]))


def _wrong_order(attempt: Attempt) -> Iterator[Hint]:
    """Some values are right for another place in what is returned."""
    belongs_to = {
        name: other
        for name in attempt.wrong
        for other in attempt.wrong
        if attempt.right[other].any() and agrees(attempt.found[name], attempt.right[other])
    }
    if len(belongs_to) > 1:
        places = ", and ".join(
            f"{other} where {name} belongs" for name, other in belongs_to.items()
        )
        yield Hint("return-order", f"The values are returned in the wrong order: {places}.")


def _known_mistake(attempt: Attempt, at_least: int = 1) -> Iterator[Hint]:
    """The mistake that reproduces the most of the wrong gradients, and `at_least` of them.

    One is usually enough, since wrong random numbers do not agree by chance. Zeros do.
    """
    scores = []
    for cause, mistake in MISTAKES.items():
        for form in mistake.forms:
            made = gradients_with(form, attempt.problem)
            same = [name for name in made if attempt.gives(name, made)]
            explained = [name for name in same if name in attempt.wrong]
            if len(explained) >= at_least and any(made[name].any() for name in explained):
                scores.append((len(explained), len(same), Hint(cause, mistake.hint)))
    if scores:
        *_, best = max(scores, key=lambda score: score[:2])
        yield best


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


def _nothing_arrives(attempt: Attempt) -> Iterator[Hint]:
    upstream, found = attempt.problem.exercise.upstream, attempt.found.values()
    if upstream and all(is_floats(gradient) and not gradient.any() for gradient in found):
        text = f"All that you return is zero, so nothing of {upstream[0]} arrives. Where is it used"
        yield Hint(
            "all-zero", text + ", and does that line run? A loop over an empty range does not."
        )


def _pattern(attempt: Attempt) -> Iterator[Hint]:
    """The first wrong gradient is the right one after a simple change."""
    name = attempt.wrong[0]
    found, right = attempt.found[name], attempt.right[name]
    if not is_floats(found):
        yield Hint("type", f"Return {name} as one NumPy array of floats.")
    elif agrees(found.T, right):
        yield Hint("transposed", f"The numbers in {name} are right, but it is transposed.")
    elif found.shape != right.shape:
        yield Hint("shape", f"Print the shapes on the way to {name}. Which axis is gained or lost?")
    elif not np.isfinite(found).all():
        yield Hint("not-finite", f"{name} holds NaN or infinity. Can a divisor be zero?")
    elif not found.any():
        yield Hint("zero", f"{name} is all zeros. Is it computed, stored and returned?")
    elif agrees(-found, right):
        yield Hint("sign", f"In {name}, the sign is flipped, and all else is right.")
    elif right.size > 1 and right.any():
        factor = np.vdot(found, right) / np.vdot(right, right)
        if agrees(found, factor * right) and not _ignores(
            attempt, attempt.problem.exercise.upstream
        ):
            text = f"{name} is {factor:.4g} times the right value. "
            yield Hint("factor", text + "Is a constant missing, or is a sum taken as a mean?")


def _unused_gradient(attempt: Attempt) -> Iterator[Hint]:
    for upstream in attempt.problem.exercise.upstream:
        if name := _ignores(attempt, (upstream,)):
            text = (
                f"Your {name} stays the same when {upstream} changes, so {upstream} is left out. "
            )
            yield Hint("upstream-unused", text + "Which two factors does the chain rule multiply?")


def _ignores(attempt: Attempt, upstream: tuple[str, ...]) -> str | None:
    """A wrong gradient that should change when these given gradients are zero, and does not."""
    without = attempt.but(silenced=upstream)
    for name in attempt.wrong:
        found = attempt.found[name]
        stays = is_floats(found) and found.any() and agrees(without.found.get(name), found)
        if stays and not agrees(without.right[name], attempt.right[name]):
            return name
    return None


def _other_sizes(attempt: Attempt) -> Iterator[Hint]:
    exercise, case = attempt.problem.exercise, attempt.problem.case
    if case != exercise.cases[0]:
        text = f"It is right for {exercise.cases[0]}, but not for {case}. "
        yield Hint("some-inputs", text + "Is a size, a number of steps or a limit in your code?")

    steps = case.sizes.get("T", 1)
    for fewer in reversed(range(3, steps)):  # two steps hide too many other mistakes
        if not attempt.but(T=fewer).wrong:
            text = f"It is right for T = {fewer}, but not for T = {steps}. "
            yield Hint("fixed-length", text + "Is a number of steps written into your code?")


def _empty_step(attempt: Attempt) -> Iterator[Hint]:
    if "dx" in attempt.wrong and attempt.right["dx"].ndim == 3:
        for t, right in enumerate(attempt.right["dx"]):
            if right.any() and not attempt.found["dx"][t].any():
                yield Hint("empty-step", f"dx is zero at step {t}. Does any gradient get there?")


def _simpler_case(attempt: Attempt) -> Iterator[Hint]:
    """A case on which the answer is right, or on which one known mistake explains all of it."""
    for changes, cause, text in _simplifications(attempt.problem):
        simple = attempt.but(**changes)
        if not simple.wrong:
            yield Hint(cause, f"It is right {text}")
        elif simple.found:
            yield from _known_mistake(simple, at_least=len(simple.wrong))


def _simplifications(problem: Problem) -> Iterator[tuple[dict[str, Any], str, str]]:
    """Each change that makes the case simpler, with a cause and a hint for when it helps."""
    if "mask" in problem.arguments:
        question = "Undo each line that uses the mask, for a step where it is 0."
        yield {"padded": False}, "padding", f"without padding. {question}"
    for kept in problem.upstream:
        if others := tuple(name for name in problem.upstream if name != kept):
            text = f"when only {kept} is given. Where must {' and '.join(others)} enter?"
            yield {"silenced": others}, "upstream-misplaced", text
    for letter, unit in {"N": "token", "B": "sequence", "T": "step"}.items():
        if letter in problem.case.sizes:
            question = f"What do {unit}s share, and how do their gradients combine?"
            yield {letter: 1}, f"across-{unit}s", f"for a single {unit}. {question}"
