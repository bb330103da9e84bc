"""What an exercise is, and the problem that it poses for one case."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array
from minis2s.study.exercises.cases import Arguments, Case, Draw
from minis2s.study.exercises.mistakes import Mistake

Gradients = dict[str, Array]

ANY = "any"  # the key of a hint that serves for every gradient
WITHOUT_GRADIENT = ("ids", "targets", "mask")


class Simpler(NamedTuple):
    """A special case. If a wrong answer is right here, that says where to look."""

    cause: str
    hint: str
    simplify: Callable[[Case], Case]


class Exercise(NamedTuple):
    name: str
    file: str
    forward: Callable[..., Any] | None  # ours. Clipping has none
    solution: Callable[..., Any]
    draw: Callable[[Draw], Arguments]
    cases: Sequence[Case]
    hints: dict[str, str]  # by the first gradient that is wrong, for when nothing more is known
    mistakes: Sequence[Mistake] = ()
    simpler: Sequence[Simpler] = ()
    upstream: tuple[str, ...] = ("dy",)  # the names of the gradients that the answer is given
    needs: tuple[str, ...] = ()  # the exercises that must pass first
    may_change_cache: bool = False

    @property
    def function(self) -> str:
        """The name of the function that the student writes."""
        return self.solution.__name__

    @property
    def functions(self) -> list[str]:
        """The names of the forward function, if there is one, and of the student's."""
        return [self.forward.__name__, self.function] if self.forward else [self.function]


class Problem:
    """An exercise on one case: what the student's functions are given, and what is right.

    All that is right comes from our own forward pass, and nothing from the student's.
    """

    def __init__(self, exercise: Exercise, case: Case) -> None:
        self.exercise, self.case = exercise, case
        self.arguments = exercise.draw(Draw(case))
        if exercise.forward is None:
            self.names = [f"result[{k}]" for k in range(len(self.arguments["grads"]))]
            self._given = list(self.arguments.values())
        else:
            self.names = [f"d{name}" for name in self.arguments if name not in WITHOUT_GRADIENT]
            self.result, cache = exercise.forward(*self.arguments.values())
            self.upstream = self._random_upstream()
            self._given = [self.upstream, cache]
        self.right = self.solve_with(exercise.solution)

    def solve_with(self, function: Callable[..., Any]) -> Gradients:
        """What one of our own functions returns, by name."""
        return dict(zip(self.names, parts(function(*self._given)), strict=True))

    def _random_upstream(self) -> Any:
        """A gradient for the forward pass's result, or a tuple of them for several results."""
        rng = np.random.default_rng(1)  # not the stream that the arguments came from
        upstream = []
        for name, result in zip(self.exercise.upstream, parts(self.result), strict=True):
            scale = 0.0 if name in self.case.silenced else self.case.upstream
            upstream.append(scale * rng.standard_normal(np.shape(result)))
        return tuple(upstream) if len(upstream) > 1 else upstream[0]


def parts(returned: Any) -> list[Any]:
    """The values that a function returned, whether it returned none, one or several."""
    if isinstance(returned, tuple | list):
        return list(returned)
    return [] if returned is None else [returned]
