"""The usual mistakes, as edits of our own solutions.

To find a student's mistake, marking makes each known one itself, and compares the numbers. It never
reads the student's code, so the student's style and names do not matter.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

Edit = dict[str, str]  # from pieces of a solution's code to what takes their place


class Mistake(NamedTuple):
    cause: str  # a short name, for the JSON
    hint: str  # names the cause and asks a question. It never holds the right line
    forms: list[Edit]  # the ways to make it that give different numbers


def edited(solution: Callable[..., Any], edit: Edit) -> Callable[..., Any] | None:
    """The solution with this edit, or None if it lacks a piece that the edit replaces."""
    source = inspect.getsource(solution)
    for right, wrong in edit.items():
        if right not in source:
            return None
        source = source.replace(right, wrong)
    names = dict(solution.__globals__)
    exec(source, names)
    function: Callable[..., Any] = names[solution.__name__]
    return function
