"""`check_layer`: a forward function and its backward function, under a random upstream gradient."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from minis2s.backend import Array, array_module, to_host
from minis2s.errors import InputError
from minis2s.gradcheck.check import MAX_ENTRIES, RTOL, check_gradients
from minis2s.gradcheck.report import Report


def check_layer(
    forward: Callable[..., Any],
    backward: Callable[[Any, Any], Any],
    arguments: Mapping[str, Any],
    *,
    rtol: float = RTOL,
    max_entries: int = MAX_ENTRIES,
    seed: int = 0,
) -> Report:
    """Check `backward(dy, cache)` against `forward(*arguments.values())`, which returns (y, cache).

    Each array of floats among the arguments is checked, input or parameter. `backward` returns
    their gradients: in order, or as a dict by name. If y is a tuple of arrays, so is dy.

    The loss is Σ dy ⊙ y with a random dy. A plain sum could hide errors: a softmax's is always 1.
    """
    tensors = {name: value.copy() for name, value in arguments.items() if _holds_floats(value)}
    if not tensors:
        raise InputError("none of the arguments is an array of floats, so nothing can be checked")

    def run() -> tuple[Any, Any]:
        copies = {name: tensor.copy() for name, tensor in tensors.items()}  # it may work in place
        result = forward(*{**arguments, **copies}.values())
        if not isinstance(result, tuple) or len(result) != 2:
            raise InputError("forward must return a pair: (output, cache)")
        return result

    y, cache = run()
    rng = np.random.default_rng([seed, 1])  # not the stream that the caller's inputs may come from
    upstream = [rng.standard_normal(part.shape).astype(part.dtype) for part in _host_parts(y)]
    xp = array_module(next(iter(tensors.values())))
    dy = tuple(xp.array(part) for part in upstream)
    grads = _by_name(backward(dy if isinstance(y, tuple) else dy[0], cache), list(tensors))

    def loss(_: object) -> float:
        pairs = zip(upstream, _host_parts(run()[0]), strict=True)
        return float(sum(np.vdot(dpart.astype(np.float64), part) for dpart, part in pairs))

    return check_gradients(loss, tensors, grads, rtol=rtol, max_entries=max_entries, seed=seed)


def _holds_floats(value: Any) -> bool:
    return isinstance(value, array_module(value).ndarray) and value.dtype.kind == "f"


def _host_parts(output: Any) -> list[Array]:
    return [to_host(part) for part in (output if isinstance(output, tuple) else (output,))]


def _by_name(grads: Any, names: list[str]) -> Mapping[str, Any]:
    if isinstance(grads, Mapping):
        return grads
    grads = grads if isinstance(grads, tuple | list) else (grads,)
    if len(grads) != len(names):
        raise InputError(
            f"backward returned {len(grads)} gradients for {len(names)} arrays of floats "
            f"({', '.join(names)})"
        )
    return dict(zip(names, grads, strict=True))
