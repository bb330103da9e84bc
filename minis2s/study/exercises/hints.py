"""Find the cause of a wrong answer from its numbers alone. The surest finding comes first."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from minis2s.study.exercises.attempt import Attempt
from minis2s.study.exercises.comparison import agrees, is_floats
from minis2s.study.exercises.exercise import ANY, Gradients, Problem
from minis2s.study.exercises.mistakes import Edit, edited


class Hint(NamedTuple):
    cause: str  # a short name, for the JSON
    text: str


def find_hint(answer: Attempt) -> Hint:
    if answer.problem.case.lasting:  # the short cases passed, so only the length is to blame
        return next(_other_sizes(answer))
    found = chain(
        _wrong_order(answer),
        _known_mistake(answer),
        _nothing_arrives(answer),
        _pattern(answer),
        _unused_gradient(answer),
        _other_sizes(answer),
        _empty_step(answer),
        _simpler_case(answer),
    )
    hints = answer.problem.exercise.hints
    return next(found, Hint("unknown", hints.get(answer.wrong[0]) or hints[ANY]))


def _wrong_order(answer: Attempt) -> Iterator[Hint]:
    """Some values are right for another place in what is returned."""
    belongs_to = {
        name: other
        for name in answer.wrong
        for other in answer.wrong
        if answer.right[other].any() and agrees(answer.found[name], answer.right[other])
    }
    if len(belongs_to) > 1:
        places = ", and ".join(
            f"{other} where {name} belongs" for name, other in belongs_to.items()
        )
        yield Hint("return-order", f"The values are returned in the wrong order: {places}.")


def _known_mistake(answer: Attempt, at_least: int = 1) -> Iterator[Hint]:
    """The mistake that reproduces the most of the wrong gradients, and `at_least` of them.

    One is usually enough, since wrong random numbers do not agree by chance. Zeros do.
    """
    scores = []
    for mistake in answer.problem.exercise.mistakes:
        for form in mistake.forms:
            made = gradients_with(form, answer.problem)
            same = [name for name in made if answer.gives(name, made)]
            explained = [name for name in same if name in answer.wrong]
            if len(explained) >= at_least and any(made[name].any() for name in explained):
                scores.append((len(explained), len(same), Hint(mistake.cause, mistake.hint)))
    if scores:
        *_, best = max(scores, key=lambda score: score[:2])
        yield best


def gradients_with(form: Edit, problem: Problem) -> Gradients:
    """Our solution's gradients with one mistake in it. Empty, if it cannot be made here."""
    function = edited(problem.exercise.solution, form)
    try:
        with np.errstate(all="ignore"):
            return problem.solve_with(function) if function else {}
    except ValueError:  # with these sizes, NumPy refuses the wrong line
        return {}


def _nothing_arrives(answer: Attempt) -> Iterator[Hint]:
    upstream, found = answer.problem.exercise.upstream, answer.found.values()
    if upstream and all(is_floats(gradient) and not gradient.any() for gradient in found):
        text = f"All that you return is zero, so nothing of {upstream[0]} arrives. Where is it used"
        yield Hint(
            "all-zero", text + ", and does that line run? A loop over an empty range does not."
        )


def _pattern(answer: Attempt) -> Iterator[Hint]:
    """The first wrong gradient is the right one after a simple change."""
    name = answer.wrong[0]
    found, right = answer.found[name], answer.right[name]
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
        if agrees(found, factor * right) and not _ignores(answer, answer.problem.exercise.upstream):
            text = f"{name} is {factor:.4g} times the right value. "
            yield Hint("factor", text + "Is a constant missing, or is a sum taken as a mean?")


def _unused_gradient(answer: Attempt) -> Iterator[Hint]:
    for upstream in answer.problem.exercise.upstream:
        if name := _ignores(answer, (upstream,)):
            text = (
                f"Your {name} stays the same when {upstream} changes, so {upstream} is left out. "
            )
            yield Hint("upstream-unused", text + "Which two factors does the chain rule multiply?")


def _ignores(answer: Attempt, upstream: tuple[str, ...]) -> str | None:
    """A wrong gradient that should change when these given gradients are zero, and does not."""
    without = answer.on(answer.problem.case._replace(silenced=upstream))
    for name in answer.wrong:
        found = answer.found[name]
        stays = is_floats(found) and found.any() and agrees(without.found.get(name), found)
        if stays and not agrees(without.right[name], answer.right[name]):
            return name
    return None


def _other_sizes(answer: Attempt) -> Iterator[Hint]:
    exercise, case = answer.problem.exercise, answer.problem.case
    if case != exercise.cases[0]:
        text = f"It is right for {exercise.cases[0]}, but not for {case}. "
        yield Hint("some-inputs", text + "Is a size, a number of steps or a limit in your code?")

    steps = case.sizes.get("T", 1)
    for fewer in reversed(range(3, steps)):  # two steps hide too many other mistakes
        if not answer.on(case.resized(T=fewer)).wrong:
            text = f"It is right for T = {fewer}, but not for T = {steps}. "
            yield Hint("fixed-length", text + "Is a number of steps written into your code?")


def _empty_step(answer: Attempt) -> Iterator[Hint]:
    if "dx" in answer.wrong and answer.right["dx"].ndim == 3:
        for t, right in enumerate(answer.right["dx"]):
            if right.any() and not answer.found["dx"][t].any():
                yield Hint("empty-step", f"dx is zero at step {t}. Does any gradient get there?")


def _simpler_case(answer: Attempt) -> Iterator[Hint]:
    """A case on which the answer is right, or on which one known mistake explains all of it."""
    for simpler in answer.problem.exercise.simpler:
        simple = answer.on(simpler.simplify(answer.problem.case))
        if not simple.wrong:
            yield Hint(simpler.cause, simpler.hint)
        elif simple.found:
            yield from _known_mistake(simple, at_least=len(simple.wrong))
