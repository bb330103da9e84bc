"""The failures that are not bugs. The command line shows each as one line."""

from collections.abc import Collection


class InputError(ValueError):
    """A file, an option or an argument cannot be used. The message says why."""


class DivergedError(ArithmeticError):
    """Training reached a loss or a gradient that is not finite."""


class CheckFailedError(ArithmeticError):
    """Two computations that must agree do not."""


class TrainingWarning(UserWarning):
    """Training goes on, but not quite as it was asked to."""


def flag(option: str) -> str:
    """An option as the command line spells it: batch_size → --batch-size."""
    return "--" + option.replace("_", "-")


def require_at_least(name: str, value: float, least: float) -> None:
    if not least <= value < float("inf"):
        raise InputError(f"{name} must be at least {least} and finite, not {value}")


def require_one_of(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def require_between(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InputError(f"{name} must be from {least:,} to {most:,}, not {value}")
