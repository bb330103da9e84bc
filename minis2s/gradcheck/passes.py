"""Run the caller's forward and backward pass at any point, whatever form the two have."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import numpy as np

from minis2s.backend import Array, Path, Snapshot, map_leaves
from minis2s.errors import InputError
from minis2s.gradcheck import arrays, matching
from minis2s.gradcheck.arrays import is_float, leaves, name_of, names_of, replaced
from minis2s.gradcheck.check import MAX_ENTRIES, RTOL, shared_memory, views
from minis2s.gradcheck.report import Rows
from minis2s.layers.cell import CellGradients

Point: TypeAlias = dict[Path, Any]  # other values for some of the arguments and weights
Move: TypeAlias = Callable[[Array, np.random.Generator], Array]  # from values to other values

LOWEST_FLOATS = -1e38  # float32 ends here, so an entry below it is the fill of a mask
LARGEST = 0.9  # below 1, so that a probability or a cosine stays one
LARGE = 1e3  # the fill of a mask, such as −1e4 or −inf, is larger than this
STILL = 0.01  # and it changes by less than this share when all the arguments do
PILE_ERROR = 1e-6  # a gradient that is the difference of two sums may be off by this share
FOR_A_CLASS = "For an object, pass weights={'W': layer.W} and grads=lambda: {'W': layer.dW}"
NOT_REPEATABLE = "a second call of backward gives other gradients. Does it keep a sum or a state?"
NOT_READ = (
    "forward does not read this array. Pass the layer's own weights, and no copies. If backward "
    "updates the weights, as in `W = W - lr * dW`, move that out of it"
)


def well_scaled(values: Array, rng: np.random.Generator) -> Array:
    """Random entries, of a size at which a product with the array neither fades nor saturates.

    An array of one sign keeps it, as a variance must. Probabilities still add up to 1, and a
    covariance matrix stays symmetric and positive definite.
    """
    if values.dtype.kind == "c":
        return well_scaled(values.real, rng) + 1j * well_scaled(values.imag, rng)
    new = rng.uniform(0.2, 1, values.shape)
    width = 1 if values.size in (0, *values.shape) else values.size**0.5  # n, for an n × n matrix
    if (values < 0).any() and (values > 0).any():
        new *= rng.choice([-1, 1], values.shape) * min(LARGEST, 1.6 / width**0.5)
    else:  # terms of one sign do not cancel, so they must be smaller
        new *= (-1 if (values < 0).any() else 1) * min(LARGEST, 2 / width)
        for axis in range(values.ndim):
            if values.shape[axis] > 1 and np.allclose(values.sum(axis), 1):
                new /= new.sum(axis, keepdims=True)
    is_symmetric = values.ndim == 2 and np.array_equal(values, values.T)
    if is_symmetric and np.triu(values, 1).any() and np.linalg.eigvalsh(values).min() > 0:
        new = (new @ new.T + np.eye(len(new))) / 2
    return np.where(values > LOWEST_FLOATS, new, values)


def nearby(values: Array, rng: np.random.Generator) -> Array:
    """Zeros grow a little, and other numbers shrink a little."""
    share = rng.uniform(0.1, 0.5, values.shape) * (values.real > LOWEST_FLOATS)
    return np.where(values == 0, share, values * (1 - share))


def at_most_one(values: Array, rng: np.random.Generator) -> Array:
    """For an input with no gradient, whose code may count on its zeros and ones."""
    return np.asarray(values / np.abs(values).max(initial=1))


class Layer:
    """The caller's two functions. Here y and dy are flat vectors of the output's floats."""

    def __init__(
        self,
        forward: Callable[..., Any],
        backward: Callable[..., Any] | None,
        arguments: Any,
        weights: Any = None,
        grads: Any = None,
        constant: str | Collection[str] = (),
        rtol: float = RTOL,
        max_entries: int = MAX_ENTRIES,
        seed: int = 0,
    ) -> None:
        self.inputs, self.forward = matching.bind(forward, arguments)
        self.backward, self.kept_grads = backward, grads
        self.rtol, self.max_entries, self.seed = rtol, max_entries, seed
        self.keeps_weights = weights is not None
        self.weights, self.shared = matching.bind_weights(weights, grads, self.inputs)
        self.inputs = {key: x for key, x in self.inputs.items() if key not in self.shared}
        self.constants = arrays.marked_constant(self.inputs | self.weights, constant)
        numbers = [path for path, leaf in leaves(self.weights).items() if is_float(leaf)]
        self.live = views(self.weights, numbers)
        if pairs := shared_memory(self.live):
            raise InputError(f"{pairs[0]} share their memory: pass one, with the gradients' sum")

        # A copy of each live weight stands among the arguments. `run` writes it into the weight.
        copies = {path: weight.copy() for path, weight in self.live.items()}
        self.arguments = replaced(self.inputs | self.weights, copies)
        self.given = leaves(self.arguments)
        self.floats = list(arrays.float_arrays(self.arguments, self.constants))
        self.takes_dy = backward is not None  # false if it differentiates a loss of its own
        self.latest: Any = None  # the gradients that the caller's code handed out last

        # These are what a check finds.
        self.notes: list[str] = []
        self.overwritten: set[Path] = set()  # the arguments that backward changes in place
        self.unread: list[Path] = []  # the live weights that have no effect
        self.piling: list[Path] = []  # those whose gradients pile up where we cannot clear them
        self.grads: dict[Path, Array] = {}  # at the caller's point
        self.own_rows: Rows = {}  # there
        self.point: Point = {}  # a well-scaled one, unless the layer is not defined there
        self.rows: Rows = {}  # at that point

    @contextmanager
    def borrowing_weights(self) -> Iterator[None]:
        """Whatever happens inside, the live weights come back bit for bit."""
        before = Snapshot(self.live)
        try:
            with np.errstate(all="ignore"):  # saturated gates overflow, and do no harm
                yield
        finally:
            self._clear_gradients()
            before.restore()

    def try_weights(self, dy: Array) -> None:
        """Find the live weights that forward does not read, and the gradients that pile up."""
        with suppress(InputError):  # with dy = 0, an update inside backward changes no number
            self.gradients({}, 0 * dy)
        point = self.moved(self.live, well_scaled)
        for path, other in self.moved(self.live, nearby, point).items():
            with suppress(ValueError, ArithmeticError):  # then it does read them
                if np.array_equal(self.output(point | {path: other}), self.output(point)):
                    self.unread.append(path)
        if self.unread == list(self.live):
            raise InputError(f"{name_of(self.unread[0])}: {NOT_READ}")

        # Copies of a pile cannot be cleared. Then a gradient is the difference of two of them.
        first = self.gradients({}, dy)
        self._clear_gradients()
        kept = arrays.float_arrays([self.kept_grads()] if callable(self.kept_grads) else [])
        if self.takes_dy and any(arrays.read("a gradient", grad).any() for grad in kept.values()):
            pile = self.gradients({}, 0 * dy)
            self._both_passes({}, -dy)
            self.piling = [p for p in first if p in self.live and (first[p] == pile[p]).all()]
            for path in self.piling:
                rounding = np.finfo(pile[path].dtype).eps * abs(pile[path]).max()
                if rounding > PILE_ERROR * abs(self.gradients({}, dy)[path]).max():
                    raise InputError("grads returns copies of large sums: return the arrays")

    def moved(self, paths: Collection[Path], move: Move, at: Point | None = None) -> Point:
        rng = np.random.default_rng([self.seed, 2])
        return {path: self.like(path, move(self.read(path, at), rng)) for path in paths}

    def read(self, path: Path, point: Point | None = None) -> Array:
        return arrays.read(name_of(path), (point or {}).get(path, self.given[path]))

    def like(self, path: Path, values: Array) -> Any:
        """These values in an array like the argument: in its layout too, if they have its shape."""
        original = self.given[path]
        if np.shape(values) != original.shape:
            result = arrays.like(original, values.copy())
            return result.requires_grad_() if getattr(original, "requires_grad", False) else result
        result = arrays.duplicate(original)
        view = arrays.view(name_of(path), result)
        view[...] = arrays.like(view, np.asarray(values))
        return result

    def random_dy(self, point: Point) -> Array:
        """It is tiny for the large constants that a mask puts into y: they would hide the rest."""
        y = self.output(point)
        if not self.takes_dy:
            return np.ones(1)
        # The seed differs from the one that the caller's inputs may come from.
        dy = np.random.default_rng([self.seed, 1]).standard_normal(len(y))
        if (large := np.abs(y) >= LARGE).any():
            with suppress(Exception):  # it may not be defined there
                other = self.output(point | self.moved(self.floats, nearby, point))
                fills = large & np.isclose(other, y, STILL)
                if fills.any() and not fills.all():
                    dy[fills] /= np.abs(y[fills])
                    self.notes.append(f"the outputs that stay at {y[fills][0]:.2g} are left out")
        return dy

    def loss(self, point: Point, dy: Array) -> Array:
        return np.array(dy @ np.where(dy == 0, 0, self.output(point)))

    def output(self, point: Point) -> Array:
        """A complex number takes two places, for its real and its imaginary part."""
        parts = _floats_in(self.run(point)[0]).values()
        wide = [part.astype(np.result_type(part, float)).ravel() for part in parts]
        return np.concatenate([part.view(part.real.dtype) for part in wide])

    def run(self, point: Point) -> tuple[Any, tuple[Any, ...], dict[Path, Any]]:
        """Return the tuple of outputs, what else forward returned, and the arrays that it read."""
        arguments = replaced(self.arguments, point)
        found = leaves(arguments)
        copies = {path: arrays.duplicate(x) for path, x in found.items() if arrays.can_view(x)}
        for path, weight in self.live.items():
            weight[...] = found[path]
        result = self.forward(replaced(arguments, copies) | self.shared)
        copies |= self.live

        is_pair = isinstance(result, tuple) and len(result) > 1
        results = result if is_pair else (result,)
        if self.backward is None:
            has_gradients = is_pair or self.kept_grads is not None
            if not has_gradients or arrays.read("the loss", results[0]).size != 1:
                raise InputError("with no backward, forward must return (loss, gradients)")
            return results[:1], results[1:], copies
        if self.keeps_weights and not matching.takes_cache(self.backward, len(results)):
            return (result,) if matching.accepts(self.backward, 1) else results, (), copies
        if not is_pair:
            raise InputError(f"forward must return a pair: (output, cache). {FOR_A_CLASS}")
        return result[:-1], result[-1:], copies

    def gradients(self, point: Point, dy: Array) -> dict[Path, Array]:
        if self.backward is None and self.keeps_weights:
            self._both_passes(point, dy)  # every run adds gradients, so find the latest arrays
        self._clear_gradients()
        if not self.piling:
            return self._both_passes(point, dy)
        before, after = self._both_passes(point, 0 * dy), self._both_passes(point, dy)
        self._both_passes(point, -dy)  # a pile that grew would drown later gradients in rounding
        return after | {path: after[path] - before[path] for path in self.piling}

    def _clear_gradients(self) -> None:
        """Code that keeps its weights may add to the gradients of its last call."""
        found = leaves(self.latest) if self.keeps_weights else {}
        for leaf in filter(arrays.is_float_array, found.values()):
            with suppress(ValueError):  # it may be read-only
                arrays.view("a gradient", leaf)[...] = 0

    def _both_passes(self, point: Point, dy: Array) -> dict[Path, Array]:
        """Run both passes, and see what they return and what they overwrite."""
        arguments = replaced(self.arguments, point)
        y, cache, copies = self.run(point)
        watched = {path: copy for path, copy in copies.items() if path not in self.constants}
        between, cache_before = arrays.snapshot(watched), arrays.snapshot(leaves(cache))
        by_forward = between.differing(arrays.snapshot(leaves(arguments)).originals)

        written: dict[Path, Any] = {}
        if self.backward is None:
            returned = cache[0] if len(cache) == 1 else cache
            self.overwritten |= self.live.keys() & by_forward
        else:
            given = replaced(arguments, copies) | self.shared
            returned, written = self._call_backward(self.backward, y, dy, cache, given)
        self.overwritten |= set(between.changed()) - set(by_forward)
        for name in (name_of(path) for path in by_forward if path not in self.overwritten):
            note = f"forward changes {name} in place, so its caller cannot use that array again"
            self.notes.append(note)
        if cache_before.changed() and not between.changed():
            self.notes.append("backward changes its cache in place, so it can run only once on it")

        grads = {path: arrays.read("a gradient", buffer) for path, buffer in written.items()}
        optional = [*self.constants, *written]
        if self.keeps_weights:
            kept = self.kept_grads() if callable(self.kept_grads) else self.kept_grads
            inputs = {key: arguments[key] for key in self.inputs}
            self.latest, found = matching.match_kept(inputs, self.weights, returned, kept, optional)
        else:
            found = matching.match_gradients(arguments, returned, optional, "backward returned")
        given = leaves(arguments)
        if extra := [path for path in found if path not in given]:
            known = f"the arrays of floats are {names_of(self.floats)}"
            raise InputError(f"backward returned a gradient for {names_of(extra)}, but {known}")
        return {path: grad for path, grad in (grads | found).items() if path not in self.constants}

    def _call_backward(
        self, backward: Callable[..., Any], y: Any, dy: Array, cache: Any, arguments: Any
    ) -> tuple[Any, dict[Path, Any]]:
        """What it returns, and the arrays that it writes gradients into."""
        self.takes_dy = len(dy) > 1 or not (self.live and matching.accepts(backward, 0))
        values = (*_nested_like(y, dy), *cache) if self.takes_dy else ()
        further = _further_parameters(backward, len(values))
        named = {name: arguments[name] for name in further if name in arguments}
        buffers = {name: _buffer(name, arguments) for name in further if name not in arguments}
        named |= {name: buffer for name, (_, buffer) in buffers.items()}
        try:
            returned = backward(*values, **named)
        except Exception as error:
            given = [f"a gradient of shape {map_leaves(np.shape, d)}" for d in values[: len(y)]]
            given += ["forward's last result"] * len(cache)
            pairs = zip(matching.signature_of(backward).parameters, given, strict=False)
            call = ", ".join(f"{name} = {value}" for name, value in pairs)
            advice = "If it expects other arguments, wrap it in a lambda"
            raise InputError(f"the call backward({call}) raised {error!r}. {advice}") from error
        if isinstance(returned, CellGradients):
            raise InputError("backward is that of a recurrent cell: check the cell with check_cell")
        return returned, arrays.float_arrays(dict(buffers.values()))

    def is_repeatable(self) -> bool:
        again = self.gradients({}, self.random_dy({}))
        same = all(np.allclose(again[p], grad, 1e-3, 0, True) for p, grad in self.grads.items())
        if not same:
            self.notes.append(NOT_REPEATABLE)
        return same


def _floats_in(y: Any) -> dict[Path, Array]:
    found = {}
    for path, leaf in leaves(y).items():
        if arrays.is_float_array(leaf) or isinstance(leaf, float | complex | np.inexact):
            found[path] = arrays.read("the output", leaf)
    if not found:
        raise InputError("the output of forward holds no floats, so nothing can be checked")
    return found


def _nested_like(y: Any, dy: Array) -> Any:
    """The flat dy in the shapes and containers of y. Ids and the like get None."""
    outputs = leaves(y)
    nested = dict.fromkeys(outputs)
    for path, values in _floats_in(y).items():
        kind = complex if values.dtype.kind == "c" else float
        part, dy = np.split(dy, [values.size * (2 if kind is complex else 1)])
        part = part.view(kind).reshape(values.shape).astype(values.dtype)
        nested[path] = arrays.like(outputs[path], part)
    return replaced(y, nested)


def _further_parameters(backward: Callable[..., Any], given: int) -> list[str]:
    """Those that backward needs after a gradient for each output, and the cache."""
    parameters = list(matching.signature_of(backward).parameters.values())
    if len(parameters) < given and not any(p.kind in matching.VARIADIC for p in parameters):
        rule = f"so backward must take as many: ({'dy, ' * (given - 1)}cache)"
        raise InputError(f"forward returns {given} values, {rule}. {FOR_A_CLASS}")
    further = parameters[given:]
    return [p.name for p in further if p.default is p.empty and p.kind not in matching.VARIADIC]


def _buffer(name: str, arguments: Mapping[Any, Any]) -> tuple[Any, Any]:
    """The argument whose gradient backward writes into this parameter, and zeros like it."""
    floats = arrays.float_arrays(arguments)
    keys = list(dict.fromkeys(path[0] for path in floats))
    if name[0] == "d" and name[1:] in keys:
        key: Any = name[1:]
    elif name == "grads" and keys:
        key = ([key for key in keys if key in ("weights", "params")] or keys)[-1]
    else:
        advice = "Wrap it in a lambda; or, if it writes the gradient of x there, call that dx"
        raise InputError(f"backward gets (dy, cache), but it also needs {name}. {advice}")
    own = {path[1:]: leaf for path, leaf in floats.items() if path[0] == key}
    zeros = {p: arrays.like(x, np.zeros_like(arrays.read(key, x))) for p, x in own.items()}
    return key, replaced(arguments[key], zeros)
