"""Compare a part of a gradient with finite differences, apart from any clipping or factor."""

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from minis2s.backend import Array, Path
from minis2s.gradcheck import arrays
from minis2s.gradcheck.check import check_tensors
from minis2s.gradcheck.passes import Layer, Point
from minis2s.gradcheck.probes import DIRECTIONS
from minis2s.gradcheck.report import TensorCheck, Verdict

Sign: TypeAlias = Verdict | Literal["zero"]  # "zero" agrees, but tests nothing
Values: TypeAlias = dict[Path, Array]  # in place of some arguments. Time is the first axis of x
Entries: TypeAlias = tuple[Path, Any]  # an argument, and an index into it

SMALL = 2.0**-24  # no limit clips a dy this small. A power of two changes no digit
COARSE = 3e-3  # float32 may allow no sharper check, or measure a factor no better than this
SAME = 1e-6  # two results that differ only by the rounding of float32


class UnknownError(Exception):
    """The trials cannot locate the bug. The message is the end of a sentence."""


class Trials:
    def __init__(self, layer: Layer, time_axis: int) -> None:
        self.layer, self.time_axis = layer, time_axis
        key, self.sequence = next(iter(layer.arguments.items()))
        self.input: Path = (key,)
        self.x_paths = list(arrays.leaves(self.sequence, self.input))  # several, if x is a list
        self.has_dx = all(map(self.has_gradient, self.x_paths))
        self.values = self.values_at(layer.point)
        self.weights = {path: w for path, w in self.values.items() if path != self.input}
        self.x = self.values[self.input]
        self.rng = np.random.default_rng([layer.seed, 3])
        self.dy = layer.random_dy(layer.point)
        self.dy_scale = 1.0  # SMALL, if the code clips
        self.limits: set[float] = set()  # at which the code was seen to clip
        self.factor = 1.0  # by which all gradients are too large
        self.factor_error = 0.0  # the most by which a measured factor may be off, as a share

    def has_gradient(self, path: Path) -> bool:
        grads = self.layer.grads
        return path in grads and grads[path].shape == np.shape(self.layer.given[path])

    def values_at(self, point: Point) -> Values:
        parts = {p: self.layer.read(p, point) for p in [*self.x_paths, *self.layer.floats]}
        weights = {path: part for path, part in parts.items() if path not in self.x_paths}
        if isinstance(self.sequence, list) and self.sequence[0] is None:  # a start with no token
            parts = {(*self.input, 0): np.array(0), **parts}
        return weights | {self.input: self._stacked(parts)}

    def _stacked(self, parts: Values) -> Array:
        if self.input in parts:
            return np.moveaxis(parts[self.input], self.time_axis, 0)
        return np.stack([parts[path] for path in parts if path[:1] == self.input])

    def point(self, values: Values) -> Point:
        """The values as the caller's functions take them."""
        layer, first, x = self.layer, self.x_paths[0], values.get(self.input, self.x)
        point = {p: layer.like(p, w) for p, w in (self.weights | values).items() if p != self.input}
        if arrays.is_array(self.sequence):
            return point | {self.input: layer.like(first, np.moveaxis(x, 0, self.time_axis))}
        is_array = arrays.is_array(layer.given[first])
        steps = [layer.like(first, step) for step in x] if is_array else x.tolist()
        return point | {self.input: steps}

    def output(self, values: Values) -> Array:
        return self.layer.output(self.point(values))

    def gradients(self, values: Values, dy: Array) -> Values:
        grads = self.layer.gradients(self.point(values), self.dy_scale * dy)
        grads |= {self.input: self._stacked(grads)} if self.has_dx else {}
        return {path: grad / self.dy_scale for path, grad in grads.items()}

    def scaled(self, values: Values, scale: float) -> Values:
        """Another point, with these entries' zeros and signs."""
        return values | {path: scale * values.get(path, w) for path, w in self.weights.items()}

    # Clipping

    def find_clipping(self, values: Values) -> str | None:
        """How the code clips: "by value", "by norm", or "" if that is not clear. None if not."""
        if not self.layer.takes_dy:  # then only larger weights make larger gradients
            found = [self.clipping(self.scaled(values, scale), self.dy) for scale in (1, 4)]
            return next((kind for kinds in found for kind in kinds.values()), None)

        # A backward pass is linear in dy. One that clips is so only for a small dy.
        smaller, small, large = (
            np.concatenate([grad.ravel() / scale for grad in grads.values()])
            for scale in (SMALL / 4, SMALL, 1 / SMALL)
            for grads in [self.gradients({}, scale * self.dy)]
        )
        norm = np.linalg.norm(small)
        if not np.linalg.norm(smaller - small) < 10 * SAME * norm < np.linalg.norm(large - small):
            return None
        kinds = self.clipping({}, self.dy / SMALL)
        self.dy_scale = SMALL
        return next(iter(kinds.values()), "")

    def clipping(self, values: Values, dy: Array) -> dict[Path, str]:
        """The gradients whose largest entry, or whose norm, stays the same at a point nearby."""
        both = self.gradients(values, dy), self.gradients(self.scaled(values, 0.97), dy)
        paths = [path for path in self.weights if np.any(both[0].get(path))]
        moved = [path for path in paths if not np.array_equal(both[0][path], both[1][path])]
        largest = {path: {np.abs(grads[path]).max() for grads in both} for path in paths}
        if moved or self.layer.takes_dy:
            self.limits.update(*(sizes for sizes in largest.values() if len(sizes) == 1))
        found = {path: "by value" for path in paths if largest[path] & self.limits}
        for group in [] if found else [paths, [*paths, *self.x_paths], *([p] for p in moved)]:
            a, b = (
                math.hypot(*(np.linalg.norm(np.float64(g.get(p, 0))) for p in group)) for g in both
            )
            if moved and math.isclose(a, b, rel_tol=SAME):
                found |= dict.fromkeys(group, "by norm")
        return found

    def is_rescaled(self, values: Values) -> bool:
        return "by norm" in self.clipping(values, self.dy).values()

    # Comparisons

    def sign(self, values: Values, dy: Array, path: Path, index: Any = ...) -> Sign:
        """The verdict on some entries of a gradient, apart from any clipping and the factor."""
        sign = self._sign(values, dy, (path, index), self.factor)
        if sign != "wrong" or self.layer.takes_dy or not self.has_gradient(path):
            return sign

        # With no dy to make small, the clipping is still there.
        kind = self.clipping(values, dy).get(path)
        if kind == "by norm":
            factor = self._fit(values, dy, (path, index))
            if math.isnan(factor):
                return "unresolved"
            return self._sign(values, dy, (path, index), factor) if factor > 0 else "wrong"
        if kind == "by value":
            grad = self.gradients(values, dy)[path]
            chosen = with_entries(np.zeros(grad.shape, bool), index, True)
            cut = chosen & (np.abs(grad) == np.abs(grad).max())
            if not cut.any() or 0 < self._fit(values, dy, (path, cut)) / self.factor < 1:
                return self._sign(values, dy, (path, chosen & ~cut), self.factor)
        return sign

    def ratio(self, values: Values, dy: Array, entries: Entries, scale: float = 1) -> float:
        """The factor by which these entries are too large, also with scaled weights; or else 0."""
        factor, other = self._fit(values, dy, entries), self.scaled(values, scale)
        return factor if abs(factor) > 0 and self._sign(other, dy, entries, factor) == "ok" else 0

    def _fit(self, values: Values, dy: Array, entries: Entries) -> float:
        """The claimed slope over the measured one, along the signs of the claimed gradient."""
        path, index = entries
        if not (self.has_dx if path == self.input else self.has_gradient(path)):
            return 0
        grad = self.gradients(values, dy)[path][index]
        if not grad.any():
            return 0
        entry = self._compare(values, dy, entries, grad, np.sign(grad)[..., None], 0).worst
        if entry is None or not entry.uncertainty < COARSE * abs(entry.numeric):
            return math.nan
        self.factor_error = max(self.factor_error, entry.uncertainty / abs(entry.numeric))
        return entry.analytic / entry.numeric

    def _sign(self, values: Values, dy: Array, entries: Entries, factor: float) -> Sign:
        path, index = entries
        grad = self.gradients(values, dy).get(path, np.empty(0))
        if grad.shape != (self.values | values)[path].shape:
            return "wrong"
        grad, rtol = grad[index] / factor, max(self.layer.rtol, self.factor_error * (factor != 1))
        if not grad.size:
            return "zero"
        directions = self.rng.standard_normal((*grad.shape, DIRECTIONS))
        directions[..., 0] = np.copysign(directions[..., 0], grad)  # so that one slope is large
        check = self._compare(values, dy, entries, grad, directions, rtol)
        if check.verdict == "unresolved":
            check = self._compare(values, dy, entries, grad, directions, max(rtol, COARSE))
        return "zero" if check.verdict == "ok" and check.error is None else check.verdict

    def _compare(
        self, values: Values, dy: Array, entries: Entries, grad: Array, directions: Any, rtol: float
    ) -> TensorCheck:
        """Check the loss as a function of how far these entries move in each direction."""
        path, index = entries
        start, point = (self.values | values)[path], self.point(values)
        directions = directions.astype(start.dtype) * (np.abs(start[index]).mean() or 1)
        claimed = np.tensordot(grad, directions, grad.ndim)
        distance = np.zeros(len(claimed), start.dtype)

        def loss() -> Array:
            moved = with_entries(start, index, start[index] + directions @ distance)
            if path == self.input:
                return self.layer.loss(self.point(values | {path: moved}), dy)
            return self.layer.loss(point | {path: self.layer.like(path, moved)}, dy)

        pairs = {"distance": (distance, claimed)}
        return check_tensors(loss, pairs, rtol, DIRECTIONS, self.layer.seed).tensors["distance"]


def with_entries(array: Array, index: Any, value: Any) -> Array:
    """A copy in which array[index] is `value`."""
    result = array.copy()
    result[index] = value
    return result
