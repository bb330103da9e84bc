"""Decide which of a function's parameters each of the caller's arguments goes to."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from minis2s.errors import InputError
from minis2s.gradcheck.arrays import is_array
from minis2s.gradcheck.trees import children, has_names

Parameter = inspect.Parameter
BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Binding(NamedTuple):
    arguments: dict[Any, Any]  # in the order of the function's parameters
    keywords: list[str]  # the keys that are passed by name; the others go by position

    def call(self, function: Callable[..., Any], arguments: Mapping[Any, Any]) -> Any:
        """Call it with these arguments, which have the same keys as ours."""
        positional = [value for key, value in arguments.items() if key not in self.keywords]
        return function(*positional, **{key: arguments[key] for key in self.keywords})


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # a compiled function may not tell
        return inspect.signature(lambda *args: None)


def bind(forward: Callable[..., Any], given: Any) -> Binding:
    """A key that is a parameter's name goes to it. Any other is a label, and goes by position."""
    signature = signature_of(forward)
    parameters = signature.parameters
    positions = _positions(signature)
    if not has_names(given):
        values = given if isinstance(given, tuple | list) else [given]
        labels = positions + [f"argument {k}" for k in range(len(positions), len(values))]
        return _first_that_fits(signature, dict(zip(labels, values, strict=False)), [[]])

    arguments = children(given) or {}
    if arguments.keys() <= parameters.keys():
        arguments = {name: arguments[name] for name in parameters if name in arguments}
    binding = _first_that_fits(signature, arguments, _keyword_choices(signature, arguments))

    if arguments.keys() & parameters.keys():  # a label among names may be a misspelt name
        positional = [key for key in arguments if key not in binding.keywords]
        for key, name in zip(positional, positions, strict=False):
            if key != name and _is_option(parameters[name]) and not is_array(arguments[key]):
                message = f"forward has no parameter {key}, so its value goes to {name}"
                warnings.warn(message, stacklevel=3)
    return binding


def _keyword_choices(
    signature: inspect.Signature, arguments: Mapping[Any, Any]
) -> Iterator[list[str]]:
    """Which keys to pass by name, the likeliest choice first."""
    parameters, keys = signature.parameters, list(arguments)
    positions = _positions(signature)
    if keys == positions[: len(keys)]:
        yield []

    options = [key for key in keys if key in parameters and _is_option(parameters[key])]
    unknown = [key for key in keys if key not in parameters]
    if Parameter.VAR_POSITIONAL not in [parameter.kind for parameter in parameters.values()]:
        yield options + [key for key in unknown if not is_array(arguments[key])]  # to **kwargs
    yield options
    yield []  # every key is only a label
    yield options + unknown
    yield options + keys[len(positions) :]


def _positions(signature: inspect.Signature) -> list[str]:
    return [name for name, p in signature.parameters.items() if p.kind in BY_POSITION]


def _is_option(parameter: Parameter) -> bool:
    return parameter.default is not Parameter.empty or parameter.kind is Parameter.KEYWORD_ONLY


def _first_that_fits(
    signature: inspect.Signature, arguments: dict[Any, Any], choices: Iterable[list[str]]
) -> Binding:
    errors = []
    for keywords in choices:
        binding = Binding(arguments, keywords)
        try:
            binding.call(signature.bind, arguments)
        except TypeError as error:
            errors.append(error)
        else:
            return binding
    raise InputError(
        f"forward takes ({', '.join(signature.parameters)}), but the arguments are "
        f"({', '.join(map(str, arguments))}): {errors[0]}"
    )
