"""`check_gradients`: any scalar function of NumPy or CuPy arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from minis2s.backend import Array, array_module, to_host
from minis2s.errors import InputError
from minis2s.gradcheck.report import Report
from minis2s.gradcheck.tensors import check_tensors

MAX_ENTRIES = 64
RTOL = 1e-5  # a smaller relative difference comes from a guard such as log(p + 1e-8), not a bug


def check_gradients(
    loss: Callable[[Any], Any],
    params: Mapping[str, Array],
    grads: Mapping[str, Any],
    *,
    rtol: float = RTOL,
    max_entries: int = MAX_ENTRIES,
    seed: int = 0,
) -> Report:
    """Judge `grads` as the gradient of the scalar `loss(params)`, tensor by tensor.

    The arrays of `params` are nudged in place, and come back bit for bit whatever happens. Tensors
    of up to `max_entries` are checked entry by entry, and larger ones along random directions.
    """
    _validate(params, grads)
    claimed = {name: _real_copy(name, grads[name]) for name in params}  # `loss` may overwrite them
    checked = _scalar(loss)
    return check_tensors(lambda: checked(params), params, claimed, rtol, max_entries, seed)


def _validate(params: Mapping[str, Array], grads: Mapping[str, Any]) -> None:
    if not isinstance(params, Mapping) or not isinstance(grads, Mapping) or not params:
        raise InputError("params and grads must be dicts of arrays, with at least one entry")
    if missing := [name for name in params if grads.get(name) is None]:
        raise InputError(f"grads lacks {missing}: params and grads must have the same keys")
    if extra := [name for name in grads if name not in params]:
        raise InputError(f"params lacks {extra}: params and grads must have the same keys")
    for name, tensor in params.items():
        if not isinstance(tensor, array_module(tensor).ndarray):
            raise InputError(f"{name} is a {type(tensor).__name__}: make it a NumPy or CuPy array")
        if tensor.dtype.kind != "f":
            raise InputError(f"{name} has dtype {tensor.dtype}: only floats can be nudged")
        if isinstance(tensor, np.ndarray) and not tensor.flags.writeable:
            raise InputError(f"{name} is read-only, and is nudged in place: pass a copy")


def _real_copy(name: str, grad: Any) -> Array:
    array = to_host(grad).copy()
    if array.dtype.kind not in "fiub":
        raise InputError(f"the gradient of {name} has dtype {array.dtype}, not a real number's")
    return array


def _scalar(loss: Callable[[Any], Any]) -> Callable[[Any], Array]:
    def checked(params: Any) -> Array:
        result = loss(params)
        value = np.empty(0) if isinstance(result, tuple) else to_host(result)
        if value.size != 1 or value.dtype.kind not in "fiu":
            found = f"shape {value.shape}" if value.size > 1 else type(result).__name__
            raise InputError(f"the loss must return one real number, not {found}")
        return value

    return checked
