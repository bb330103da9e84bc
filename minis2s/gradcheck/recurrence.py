"""Experiments on a recurrent layer that we can only call: where its gates are, and their dz.

The gates' gradient dz stays inside the caller's backward pass, but two of its results show it:

    dW_ih = Σₜ dz[t]ᵀ x[t]    holds one step's dz alone, if x is zero at the other steps
    dx[t] = dz[t] W_ih        holds one gate's dz alone, if W_ih is zero for the other gates

Only the first feature of x is used so. The others keep the state away from zero, which hides bugs.
"""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from minis2s.backend import Array
from minis2s.backend.trees import Path
from minis2s.gradcheck import arrays
from minis2s.gradcheck.arrays import name_of, names_of
from minis2s.gradcheck.check import check_tensors
from minis2s.gradcheck.layer import Layer
from minis2s.gradcheck.report import Verdict

Sign: TypeAlias = Verdict | Literal["zero"]  # "zero" agrees, but tests nothing
Values: TypeAlias = dict[Path, Array]  # in place of some arguments. Time is the first axis of x

ALL = slice(None)
DIRECTIONS = 2  # errors in several entries may cancel along one direction, but hardly along two
ROUNDING = 1e-4  # two ways to compute one output may differ by this much in float32


class UnknownError(Exception):
    """The experiments cannot locate the bug. The message is the end of a sentence."""


class Recurrence:
    def __init__(self, layer: Layer, time_axis: int) -> None:
        self.layer, self.time_axis = layer, time_axis
        key, self.sequence = next(iter(layer.arguments.items()))
        self.input: Path = (key,)
        self.x_paths = list(arrays.leaves(self.sequence, self.input))  # several, if x is a list
        self.has_dx = all(map(self._has_gradient, self.x_paths))
        self.weights = {path: layer.read(path) for path in layer.floats if path[0] != key}
        self.rng = np.random.default_rng([layer.seed, 3])
        if not all(arrays.is_float_array(layer.given[path]) for path in self.x_paths):
            raise UnknownError("the input must hold floats, so pass one-hot vectors for ids")
        self.x = self._stacked({path: layer.read(path) for path in self.x_paths})
        outputs = arrays.leaves(layer.run({})[0]).values()
        self.output_shapes = [tuple(y.shape) for y in outputs if arrays.is_float_array(y)]

        # These are what `find_gates` finds.
        self.feature: tuple[Any, ...] = ()  # x[feature] is the first feature, at every step
        self.matrices: dict[Path, Array] = {}  # true at the weights that multiply that feature
        self.gates: dict[str, tuple[Path, Any]] = {}  # the same by gate. Unnamed blocks are one, ""

    def _has_gradient(self, path: Path) -> bool:
        grads = self.layer.grads
        return path in grads and grads[path].shape == np.shape(self.layer.given[path])

    def _stacked(self, parts: Values) -> Array:
        if self.input in parts:
            return np.moveaxis(parts[self.input], self.time_axis, 0)
        return np.stack([part for path, part in parts.items() if path[:1] == self.input])

    def _point(self, values: Values) -> dict[Path, Any]:
        """The values as the caller's functions take them."""
        point = {path: part for path, part in self.layer.point.items() if path in self.weights}
        point |= {p: self.layer.like(p, values[p]) for p in values if p != self.input}
        x, first = values[self.input], self.x_paths[0]
        if arrays.is_array(self.sequence):
            return point | {self.input: self.layer.like(first, np.moveaxis(x, 0, self.time_axis))}
        return point | {self.input: [self.layer.like(first, step) for step in x]}

    def output(self, x: Array, weights: Values | None = None) -> Array:
        return self.layer.output(self._point({self.input: x} | (weights or {})))

    def gradients(self, values: Values, dy: Array) -> Values:
        grads = self.layer.gradients(self._point(values), dy)
        return grads | ({self.input: self._stacked(grads)} if self.has_dx else {})

    def dy_for_steps(self, steps: Sequence[int]) -> Array | None:
        """A dy for x[steps], unless the layer's masks, targets or loops refuse that length."""
        try:
            dy = self.layer.random_dy(self._point({self.input: self.x[steps]}))
            self.gradients({self.input: self.x[steps]}, dy)
        except Exception:
            return None
        return dy

    # The structure comes from the forward pass alone, since the backward pass has a bug.

    def output_steps(self) -> Array:
        """For each number in the output, the last step of x that it depends on."""
        y = self.output(self.x)
        # NaN spreads to all that is computed from it, however small the effect of a number is.
        depends = np.array([self.output(_with(self.x, t, np.nan)) != y for t in range(len(self.x))])
        if len(self.x) > 1 and (depends[-1] & ~depends[-2]).any():
            raise UnknownError(
                f"the output at the last step does not depend on the step before. Is time_axis="
                f"{self.time_axis} right? Check a reverse direction on its own, with x reversed"
            )
        steps: Array = (depends * np.arange(len(self.x))[:, None]).max(axis=0)
        return steps

    def find_gates(self, names: Sequence[str]) -> None:
        self._find_matrices()
        sizes = [int(mask.sum()) for mask in self.matrices.values()]
        widths = {n for shape in self.output_shapes for n in shape}
        shapes = [weight.shape for weight in self.weights.values()]

        if not names or 1 < len(sizes) == len(names):
            one_each = len(sizes) > 1 or sizes[0] in widths or (sizes[0], sizes[0]) in shapes
            for path, mask in self.matrices.items():
                self.gates[str(name_of(path)) if one_each else ""] = path, mask
            return

        # A GRU may stack two gates and keep the third apart. Two equal stacks are two layers.
        hidden, remaining = sum(sizes) / len(names), list(names)
        fits = hidden in widths.union(*shapes) and not any(size % hidden for size in sizes)
        if not fits or len(set(sizes)) < len(sizes):
            raise UnknownError(
                f"the input is multiplied by {names_of(self.matrices)}, where {sum(sizes)} weights "
                f"for each feature do not make {len(names)} gates. Does gates={names!r} name "
                "every block? If there are several layers, check one at a time"
            )
        for path, mask in self.matrices.items():
            entries = np.argwhere(mask)
            if mask.ndim == 3 and mask.shape[1] != mask.shape[2] == len(names) != mask.shape[0]:
                entries = entries[entries[:, -1].argsort()]  # the gates lie along the last axis
            for block in entries.reshape(-1, int(hidden), mask.ndim):
                self.gates[remaining.pop(0)] = path, tuple(block.T)

    def _find_matrices(self) -> None:
        """Try each axis of x as that of the features.

        The right weights give the same output if they are doubled and their feature is halved.
        """
        axes = sorted(range(1, self.x.ndim), key=lambda axis: (self.x.shape[axis] == 1, -axis))
        features = [(*[ALL] * axis, slice(1)) for axis in axes] or [(ALL,)]
        for self.feature in features:
            masks = {path: self._multiplies_feature(path) for path in self.weights}
            self.matrices = {path: mask for path, mask in masks.items() if mask.any()}
            doubled = {path: np.where(masks[path], 2 * w, w) for path, w in self.weights.items()}
            halved = _with(self.x, self.feature, self.x[self.feature] / 2)
            if self.matrices and _close(self.output(halved, doubled), self.output(self.x)):
                break
        else:
            raise UnknownError("no argument was found to be the weights that multiply the input")
        if not all(map(self._has_gradient, self.matrices)):
            raise UnknownError(f"{names_of(self.matrices)} must get a gradient of the right shape")

    def _multiplies_feature(self, path: Path) -> Array:
        """Find the rows or columns that have an effect only while the first feature is not zero."""
        weight, without = self.weights[path], _with(self.x, self.feature, 0)
        at_the_end = _with(without, (-1, *self.feature[1:]), 1)
        bases = [(x, self.output(x)) for x in (without, at_the_end)]
        mask = np.zeros(weight.shape, bool)
        line: Any
        for axis, length in enumerate(weight.shape):
            for line in [(*[ALL] * axis, k) for k in range(length)]:
                moved = {path: _with(weight, line, weight[line] + self.rng.uniform(0.5, 1))}
                effects = (not np.array_equal(self.output(x, moved), y) for x, y in bases)
                mask[line] |= not next(effects) and next(effects)
        return mask

    def biases(self, matrix: Path) -> list[Path]:
        """Adding to a bias is the same as adding to the weights of a feature that is always 1."""
        mask, x = self.matrices[matrix], _with(self.x, self.feature, 1)
        change = self.rng.uniform(-1, 1, mask.sum())
        weight = self.weights[matrix]
        expected = self.output(x, {matrix: _with(weight, mask, weight[mask] + change)})
        biases = {p: w for p, w in self.weights.items() if p != matrix and w.size == change.size}
        outputs = {p: self.output(x, {p: b + change.reshape(b.shape)}) for p, b in biases.items()}
        return [path for path, y in outputs.items() if _close(y, expected)]

    # The backward pass is compared with finite differences.

    def dz(self, x: Array, dy: Array, t: int) -> dict[str, Sign]:
        values = self.weights | {self.input: x}
        return {gate: self.dz_of(gate, values, dy, t) for gate in self.gates}

    def dz_of(self, gate: str, values: Values, dy: Array, t: int) -> Sign:
        """dW_ih or dx may have a bug of its own, so a gate is right if either shows that."""
        path, index = self.gates[gate]
        sign = self.sign(values | self._only_at(values[self.input], t), dy, path, index)
        if sign != "wrong" or not self.has_dx:
            return sign
        alone = {p: _with(values[p], mask, 0) for p, mask in self.matrices.items()}
        alone[path][index] = values[path][index]
        by_dx = self.sign(values | alone, dy, self.input, (t, *self.feature[1:]))
        return "ok" if by_dx == "ok" else "wrong"

    def gives_zero(self, gates: Sequence[str], dy: Array, t: int) -> bool:
        grads = self.gradients(self._only_at(self.x, t), dy)
        return not any(grads[path][index].any() for path, index in (self.gates[g] for g in gates))

    def _only_at(self, x: Array, t: int) -> Values:
        """Every sequence gets its own value there, and none gets zero as a one-hot x would."""
        now = (t, *self.feature[1:])
        values = np.linspace(1, 0.5, x[now].size).reshape(x[now].shape)
        return {self.input: _with(_with(x, self.feature, 0), now, values)}

    def sign(self, values: Values, dy: Array, path: Path, index: Any) -> Sign:
        """Check the gradient of some entries, as a function of how far they move in a direction."""
        start = (self.weights | values)[path]
        grad = self.gradients(values, dy).get(path, np.empty(0))
        if grad.shape != start.shape:
            return "wrong"
        directions = self.rng.standard_normal((*start[index].shape, DIRECTIONS)).astype(start.dtype)
        directions *= np.abs(start[index]).mean() or 1
        claimed = np.tensordot(grad[index], directions, grad[index].ndim)
        distance = np.zeros(DIRECTIONS, start.dtype)

        def loss() -> Array:
            moved = _with(start, index, start[index] + directions @ distance)
            return self.layer.loss(self._point(values | {path: moved}), dy)

        rtol, seed = self.layer.rtol, self.layer.seed
        report = check_tensors(loss, {"t": (distance, claimed)}, rtol, DIRECTIONS, seed)
        return "zero" if report.ok and not claimed.any() else report.verdicts["t"]


def _close(a: Array, b: Array) -> bool:
    return np.allclose(a, b, ROUNDING, ROUNDING)


def _with(array: Array, index: Any, value: Any) -> Array:
    """A copy in which array[index] is `value`."""
    result = array.copy()
    result[index] = value
    return result
