"""Match the caller's arguments to a function's parameters, and gradients to those arguments."""

import inspect
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from inspect import Parameter
from typing import Any

from minis2s.backend import Array, Path
from minis2s.errors import InputError
from minis2s.gradcheck import arrays
from minis2s.gradcheck.arrays import children, has_names, is_array, leaves, name_of

VARIADIC = {Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD}
GRADIENT = re.compile("d(?!ata)|grad")  # how the name of a gradient begins


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # a compiled function may not tell
        return inspect.signature(lambda *args: None)


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with this many values."""
    try:
        signature_of(function).bind(*range(count))
    except TypeError:
        return False
    return True


def takes_cache(backward: Callable[..., Any], results: int) -> bool:
    """Whether forward's last result is a cache: backward(dhs, dh) and backward(dy) take none."""
    parameters = list(signature_of(backward).parameters.values())
    if not 1 < results <= len(parameters):
        takes_any_number = any(p.kind is Parameter.VAR_POSITIONAL for p in parameters)
        return results > 1 and takes_any_number
    last = parameters[results - 1]
    return "cache" in last.name or (last.default is last.empty and not GRADIENT.match(last.name))


def bind(forward: Callable[..., Any], given: Any) -> tuple[dict[Any, Any], Callable[[Any], Any]]:
    """The arguments as a dict in the parameters' order, and `forward` as a function of it."""
    signature = signature_of(forward)
    kinds = {name: parameter.kind for name, parameter in signature.parameters.items()}
    places = [name for name in kinds if kinds[name] < Parameter.VAR_POSITIONAL]
    names = places + [name for name in kinds if kinds[name] is Parameter.KEYWORD_ONLY]
    optional = [name for name in names if signature.parameters[name].default is not Parameter.empty]
    # If it has **options and no *args, then any further key names one of those options.
    takes_options = set(kinds.values()) & VARIADIC == {Parameter.VAR_KEYWORD}
    if has_names(given):
        given = children(given)
    else:
        values = given if isinstance(given, tuple | list) else [given]
        if isinstance(given, list) and accepts(forward, 1) and not accepts(forward, len(given)):
            values = [given]  # a sequence, such as a list of ids
        keys = places + [f"argument {k}" for k in range(len(places), len(values))]
        given = dict(zip(keys, values, strict=False))

    labels = [key for key in given if key not in names]  # these fill the free places
    free = [p for p in places if p not in given and not (takes_options and p in optional)]
    key_of = {name: name for name in names if name in given} | dict(zip(free, labels, strict=False))
    further = labels[len(free) :]
    for name in optional:
        if (key := key_of.get(name, name)) != name and key_of.keys() & given.keys():
            message = f"forward has no parameter {key}, so its value goes to {name}"
            warnings.warn(message, stacklevel=4)

    # Values go by position up to the first place that stays empty, and by name from there on.
    gap = next((k for k, name in enumerate(places) if name not in key_of), len(places))
    keywords = {key_of[name]: name for name in names[gap:] if name in key_of}
    if takes_options:
        keywords |= {key: str(key) for key in further}
    order = [key_of[name] for name in names if name in key_of] + further

    def call(function: Callable[..., Any], arguments: Mapping[Any, Any]) -> Any:
        positional = [arguments[key] for key in order if key not in keywords]
        return function(*positional, **{name: arguments[key] for key, name in keywords.items()})

    try:
        call(signature.bind, given)
    except TypeError as error:
        problem = f"forward takes ({', '.join(kinds)}), but gets ({', '.join(map(str, given))})"
        raise InputError(f"{problem}: {error}") from None
    return {key: given[key] for key in order}, partial(call, forward)


def bind_weights(
    weights: Any, grads: Any, arguments: Mapping[Any, Any]
) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """The weights as a dict, and the arguments through which forward gets some of them."""
    if weights is None and grads is not None:
        raise InputError("grads needs weights: the arrays that these are the gradients of")
    named = dict(children(weights) or {}) if has_names(weights) else {"weights": weights}
    live = set(map(id, arrays.float_arrays(named).values()))
    if named and not live and weights is not None:
        raise InputError("weights must hold arrays of floats: in a dict, a list or a tuple")
    shared = {key: x for key, x in arguments.items() if live & set(map(id, leaves(x).values()))}
    if twice := [key for key in arguments if live and key in named and key not in shared]:
        raise InputError(f"{twice[0]} names both an argument and a weight: rename one of them")
    return named if live else {}, shared


def match_kept(
    arguments: Mapping[Any, Any],
    weights: Mapping[Any, Any],
    returned: Any,
    kept: Any,
    optional: Collection[Path],
) -> tuple[Any, dict[Path, Array]]:
    """For code that keeps its weights: their gradients as it holds them, and copies of all."""
    # Unless they are `kept`, they are returned after the arguments', perhaps with a last state.
    tree, x = {**arguments, **weights}, next(iter(arguments.values()), None)
    is_sequence = isinstance(returned, tuple | list) and not has_names(returned)
    values = list(returned) if is_sequence else [returned]
    if kept is None and weights:
        start, stop = _place_of(weights, values)
        kept = values[start] if stop == start + 1 else values[start:stop]
        values = values[:start] or [dx for dx in values[stop : stop + 1] if _may_belong(dx, x)]

    found = match_gradients(tree if has_names(kept) else weights, kept, optional, "there are")
    all_but_x = [path for path in leaves(arguments) if path[0] != next(iter(arguments))]
    readings = [values[:count] for count in range(len(values), 0, -1)]
    for grads in [returned] if has_names(returned) else [*readings, [values]]:
        with suppress(InputError):
            found |= match_gradients(arguments, grads, [*optional, *all_but_x], "")
            break
    return kept, {path: found[path] for path in leaves(tree) if path in found}


def _place_of(weights: Any, values: list[Any]) -> tuple[int, int]:
    """The run of values most like the weights in shape. In a tie a dict wins, then the last."""

    def shapes(tree: Any) -> Counter[tuple[int, ...]]:
        return Counter(tuple(leaf.shape) for leaf in leaves(tree).values() if is_array(leaf))

    def fit(run: tuple[int, int]) -> tuple[int, bool]:
        found = values[slice(*run)]
        return (shapes(found) & shapes(weights)).total(), all(map(has_names, found))

    lengths = 1, len(weights), len(arrays.float_arrays(weights))
    runs = [(k, k + n) for n in lengths for k in reversed(range(max(len(values) - n, 0) + 1))]
    return max(runs, key=fit)


def match_gradients(
    tree: Any, grads: Any, optional: Collection[Path], source: str, path: Path = ()
) -> dict[Path, Array]:
    """Copies of the gradients by path, even under unknown names. `source` begins an error."""
    if grads is None:
        return {}
    if children(tree) is None:
        return _of_leaf(tree, grads, path)
    parts = _parts(tree, path)

    def matched(given: Mapping[Path, Any]) -> dict[Path, Array]:
        found = {p: grad for p, grad in given.items() if p not in parts and grad is not None}
        for p in filter(parts.__contains__, given):
            found |= match_gradients(parts[p], given[p], optional, source, p)
        return found

    if has_names(grads):
        named = children(grads) or {}
        by_path = {_path_named(name, parts, path): grad for name, grad in named.items()}
        if by_path.keys() <= parts.keys() or not isinstance(grads, tuple):
            return matched(by_path)  # otherwise it is a named tuple, whose fields are only labels

    flat = leaves(tree, path)
    needed = [p for p in flat if arrays.is_float_array(flat[p]) and p not in optional]
    top = {p: part for p, part in parts.items() if len(p) == len(path) + 1}
    not_nested = {p: part for p, part in top.items() if p in needed}
    # A list of arrays, such as one for each step, may get their gradients stacked in one array.
    stacked = is_array(grads) and all(
        is_array(part) and grads.shape == (len(top), *part.shape) for part in top.values()
    )
    listed = list(grads) if isinstance(grads, tuple | list) or (stacked and path) else [grads]
    if not_nested:  # a gradient for each part, for each array, or for none of the nested arrays
        readings = [(top, listed), (flat, listed), (not_nested, listed)]
    else:  # or all the gradients belong to one container
        readings = [(top, listed), (top, [grads]), (flat, listed)]
    errors = []
    for candidates, values in readings:
        try:
            if (in_order := _in_order(candidates, values, needed)) is not None:
                return matched(in_order)
        except InputError as error:
            errors.append(error)
    names = arrays.names_of(needed)
    problem = f"{source} {len(listed)} gradients for {len(needed)} arrays of floats ({names})"
    advice = "Give them in this order or by name, and name any without one in constant=[...]"
    raise next(iter(errors), None) or InputError(f"{problem}. {advice}")


def _parts(tree: Any, path: Path) -> dict[Path, Any]:
    """The containers and the leaves inside the tree, at any depth."""
    parts = {(*path, key): part for key, part in (children(tree) or {}).items()}
    for leaf in leaves(tree, path):
        for outer in [leaf[:depth] for depth in range(len(path) + 1, len(leaf))]:
            if leaf[: len(outer) + 1] not in parts:
                parts |= {(*outer, key): x for key, x in (children(parts[outer]) or {}).items()}
    return parts


def _path_named(name: Any, parts: Collection[Path], path: Path) -> Path:
    """The gradient of p["W"] may be called W, dW or p.W. The least deeply nested W is meant."""
    spellings = [name, name.removeprefix("d")] if isinstance(name, str) else [name]
    for depth in sorted(set(map(len, parts))):
        for spelling in spellings:
            found = [p for p in parts if len(p) == depth and spelling in (p[-1], name_of(p))]
            if len(found) > 1:
                choices = " or ".join(str(name_of(p)) for p in found)
                raise InputError(f"the gradient {name} could be that of {choices}: use that name")
            if found:
                return found[0]
    return (*path, name)


def _in_order(
    parts: Mapping[Path, Any], grads: list[Any], needed: Collection[Path]
) -> dict[Path, Any] | None:
    """Give each part the next gradient. One that needs none takes it only if some are to spare."""
    needy = [p for p in parts if any(leaf[: len(p)] == p for leaf in needed)]
    spare, rest, taken = len(grads) - len(needy), list(grads), {}
    if spare < 0:
        return None
    for p, part in parts.items():
        if p in needy:
            taken[p] = rest.pop(0)
        elif spare and _may_belong(rest[0], part):
            taken[p] = rest.pop(0)
            spare -= 1
    return taken if all(grad is None for grad in rest) else None


def _may_belong(grad: Any, part: Any) -> bool:
    """Whether it can be the gradient of a constant, of ids or of a setting."""
    if grad is None or part is None:  # None may stand for zeros, such as an initial state
        return True
    if children(part) is not None:
        inside = [leaf for leaf in leaves(grad).values() if is_array(leaf)]
        places = [*leaves(part).values(), *(children(part) or {}).values()]  # with any None
        fits = [any(_may_belong(leaf, place) for place in places) for leaf in inside]
        return children(grad) is not None and all(fits)
    if getattr(grad, "shape", ()) != getattr(part, "shape", ()):
        return False
    has_gradient = arrays.is_float_array(part) or arrays.is_float(part)
    return has_gradient or not arrays.read("a gradient", grad).any()


def _of_leaf(leaf: Any, grad: Any, path: Path) -> dict[Path, Array]:
    if leaf is None or (not is_array(leaf) and (grad is leaf or isinstance(grad, str))):
        return {}  # gradients in a record of the arguments' own class repeat its settings
    name = name_of(path)
    values = arrays.read(f"the gradient of {name}", grad)
    if arrays.is_float_array(leaf) or (arrays.is_float(leaf) and values.ndim == 0):
        return {path: values}
    if values.any():
        found = f"has dtype {leaf.dtype}" if is_array(leaf) else f"is {leaf!r}"
        advice = "Make it an array of floats, or give None as its gradient"
        raise InputError(f"{name} {found}, but gets a gradient of shape {values.shape}. {advice}")
    return {}
