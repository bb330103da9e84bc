"""Check a student's backward passes with the gradient checker, and turn its report into hints."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minis2s.errors import InputError
from minis2s.gradcheck.layer import check_layer
from minis2s.gradcheck.report import Report
from minis2s.study.exercises import Arguments, Exercise, exercises
from minis2s.user_code import describe_failure, run_user_file


class Mark(NamedTuple):
    exercise: Exercise
    verdict: str  # "ok", "wrong", "to do" or "waiting"
    hints: list[str]


def mark_folder(folder: Path) -> Iterator[Mark]:
    paths = dict.fromkeys(folder / exercise.file for exercise in exercises())
    answers = {path.name: run_user_file(path) for path in paths if path.exists()}
    if not answers:
        raise InputError(f"{folder} holds no exercises: write them first, without --check")
    passed: set[str | None] = {None}
    for exercise in exercises():
        if exercise.file not in answers:
            continue
        if exercise.needs not in passed:
            yield Mark(exercise, "waiting", [f"It needs {exercise.needs}_backward first."])
            continue
        mark = _mark(exercise, answers[exercise.file], folder / exercise.file)
        if mark.verdict == "ok":
            passed.add(exercise.name)
        yield mark


def _mark(exercise: Exercise, names: dict[str, Any], path: Path) -> Mark:
    functions = [f"{exercise.name}_{direction}" for direction in ("forward", "backward")]
    if missing := [name for name in functions if not callable(names.get(name))]:
        return Mark(exercise, "wrong", [f"{path} no longer has the function {missing[0]}."])
    forward, backward = (names[name] for name in functions)
    try:
        with np.errstate(all="ignore"):
            report = _check(forward, backward, exercise.arguments, path)
    except NotImplementedError:
        line = backward.__code__.co_firstlineno
        return Mark(exercise, "to do", [f"{path}, line {line}: {backward.__doc__ or ''}"])
    except InputError as error:
        return Mark(exercise, "wrong", [str(error)])
    except Exception as error:
        return Mark(exercise, "wrong", [describe_failure(error, path)])
    if report.ok:
        return Mark(exercise, "ok", [])

    wrong = [name for name, verdict in report.verdicts.items() if verdict != "ok"]
    hints = [f"d{name}: {_finding(report, name)}" for name in report.tensors]
    special = (
        easier.hint
        for easier in exercise.easier
        if _passes(forward, backward, easier.arguments(exercise.arguments), easier.silenced)
    )
    return Mark(exercise, "wrong", [*hints, f"Hint: {next(special, exercise.hints[wrong[0]])}"])


def _finding(report: Report, name: str) -> str:
    check = report.tensors[name]
    if check.verdict == "ok":
        return "ok"
    return "; ".join(str(part) for part in (check.verdict, check.reason, check.worst) if part)


def _check(forward: Any, backward: Any, arguments: Arguments, path: Path) -> Report:
    """The report; or an error at the function's last line if it returns the wrong kind of thing."""
    shapes = {f"d{name}": x.shape for name, x in arguments.items() if x.dtype.kind == "f"}
    where = f"{path}, line {max(line or 0 for *_, line in backward.__code__.co_lines())}"

    def checked_backward(dy: Any, cache: Any) -> Any:
        found = backward(dy, cache)
        grads = found if isinstance(found, tuple | list) else [found]
        if found is None or len(grads) != len(shapes):
            count = 0 if found is None else len(grads)
            raise InputError(f"{where}: return {', '.join(shapes)}; this returns {count} of them.")
        for (name, shape), grad in zip(shapes.items(), grads, strict=True):
            if not isinstance(grad, np.ndarray) or grad.dtype.kind != "f":
                kind = getattr(grad, "dtype", type(grad).__name__)
                raise InputError(f"{where}: {name} must be an array of floats, not {kind}.")
            if grad.shape != shape:
                raise InputError(
                    f"{where}: {name} has shape {grad.shape}, but must have that of {name[1:]}, "
                    f"{shape}."
                )
        return grads

    return check_layer(forward, checked_backward, arguments)


def _passes(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    arguments: Arguments,
    silenced: int | None,
) -> bool:
    def quiet(parts: Any) -> Any:
        return (
            parts if silenced is None else tuple(p * (k != silenced) for k, p in enumerate(parts))
        )

    def quiet_forward(*values: Any) -> tuple[Any, Any]:
        y, cache = forward(*values)
        return quiet(y), cache

    try:
        with np.errstate(all="ignore"):
            return check_layer(quiet_forward, lambda dy, c: backward(quiet(dy), c), arguments).ok
    except Exception:  # an answer that cannot even run on the special case gets the usual hint
        return False
