"""Trials on a recurrent layer that we can only call: where its gates are, and their dz.

The gates' gradient dz stays inside the caller's backward pass, but two of its results show it:

    dW_ih = Σₜ dz[t]ᵀ x[t]    holds one step's dz alone, if x is zero at the other steps
    dx[t] = dz[t] W_ih        holds one gate's dz alone, if W_ih is zero for the other gates

Only the first feature of x is used so. The others keep the state away from zero, which hides bugs.
For ids, the feature is a token that occurs nowhere else.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from minis2s.backend import Array, Path
from minis2s.cells import nearly_equal
from minis2s.gradcheck import arrays
from minis2s.gradcheck.arrays import name_of, names_of
from minis2s.gradcheck.passes import Layer
from minis2s.gradcheck.trials import Sign, Trials, UnknownError, Values, with_entries

ALL = slice(None)
SATURATING = 200.0  # a z of half this size leaves no slope in a gate
SHRINK = 64  # with an output layer this much smaller, few limits clip a dz
NOISE = 100  # a change of this many roundings is more than noise


class Recurrence(Trials):
    def __init__(self, layer: Layer, time_axis: int) -> None:
        super().__init__(layer, time_axis)
        outputs = arrays.leaves(layer.run({})[0]).values()
        self.output_shapes = [tuple(y.shape) for y in outputs if arrays.is_float_array(y)]
        self.has_ids = self.x.dtype.kind != "f"
        self.token = max(int(self.x.max()), 2)  # for ids. The one below it is for the later steps

        # These are what `find_gates` finds.
        self.feature: tuple[Any, ...] = ()  # its index in one step of x
        self.embedding: tuple[Path, int] | None = None  # its table, and the axis of the tokens
        self.matrices: dict[Path, Array] = {}  # true at the weights that multiply that feature
        self.gates: dict[str, tuple[Path, Any]] = {}  # the same by gate. Unnamed blocks are one, ""
        self.output_steps = np.empty(0, int)  # for each output, the last step that it depends on
        self.last = len(self.x) - 1  # the last step that has an effect

    def at(self, t: Any) -> tuple[Any, ...]:
        """The index in x of the feature at step t."""
        return t, *self.feature

    def only_at(
        self, t: Any, amount: Any = 1, values: Values | None = None, later: float = 0
    ) -> Values:
        """The feature is `amount` at step t, and else 0. After t it may be `later`, to saturate."""
        values = self.values | (values or {})
        x = values[self.input].copy()
        if self.has_ids:
            x[x >= self.token - 1] = self.token - 2
            x[t] = np.where(amount, self.token, x[t])
        else:
            x[self.at(ALL)] = 0
            x[self.at(t)] = amount
        if self.embedding:  # the feature is the first entry of a token's vector
            path, axis = self.embedding
            values[path] = values[path].copy()
            entries = np.moveaxis(values[path], axis, 0)[:, 0]
            entries[:] = 0
            entries[self.token - 1 : self.token + 1] = later, 1
        if later:
            x[self.at(slice(t + 1, None))] = self.token - 1 if self.has_ids else later
            for path, mask in self.matrices.items():
                values[path] = with_entries(values[path], mask, 0.5)
                if self.has_ids and not self.embedding:
                    values[path][np.roll(mask, -1, _axis_of_line(mask))] = later
        return values | {self.input: x}

    def probe(self, t: int, values: Values | None = None, later: float = 0) -> Values:
        """Every sequence gets its own amount at step t, so that a mix-up between them shows."""
        shape = self.x[self.at(0)].shape
        amounts = np.linspace(1, 0.5, np.prod(shape, dtype=int)).reshape(shape)
        return self.only_at(t, amounts, values, later)

    def dy_for(self, values: Values) -> Array | None:
        """A dy for another length of x, unless the layer's masks, targets or loops refuse it."""
        if self.factor != 1:  # which may be a mean over the steps
            return None
        try:
            dy = self.layer.random_dy(self.point(values))
            self.gradients(values, dy)
        except Exception:
            return None
        return dy

    # The structure comes from the forward pass alone, since the backward pass has a bug.

    def _find_output_steps(self) -> None:
        steps = np.arange(len(self.x))
        if self.has_ids:  # a saturating token changes even a ReLU that was off
            *changed, y = (self.only_at(t - 1, 0, later=SATURATING) for t in range(len(steps) + 1))
        else:  # NaN spreads to all that is computed from it, however small a number's effect is
            changed, y = [self.only_at(t, np.nan) for t in steps], self.only_at(0, 0)
        depends = np.array([self.output(values) for values in changed]) != self.output(y)
        self.output_steps = (depends * steps[:, None]).max(axis=0)
        self.last = int(self.output_steps.max())
        muted = {path: self.weights[path] * ~mask for path, mask in self.matrices.items()}
        if (self.output(self.probe(self.last, muted)) == self.output(self.probe(self.last))).all():
            self.last -= 1  # the last id is only a target
            self.output_steps = self.output_steps.clip(max=self.last)
        if self.last and (depends[self.last] & ~depends[self.last - 1]).any():
            advice = f"Is time_axis={self.time_axis} right? Check a reverse direction on its own"
            raise UnknownError(f"the last output does not depend on the step before. {advice}")

    def find_gates(self, names: Sequence[str]) -> None:
        if self.gates:
            return
        if not (self._find_for_ids() if self.has_ids else self._find_for_floats()):
            raise UnknownError("the trials could not single out weights that multiply the input")
        if not all(map(self.has_gradient, self.matrices)):
            raise UnknownError(f"{names_of(self.matrices)} must get a gradient of the right shape")
        self._find_output_steps()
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
            problem = f"the {sum(sizes)} weights for each feature in {names_of(self.matrices)}"
            advice = f"Does gates={names!r} name every block? Check one layer at a time"
            raise UnknownError(f"{problem} do not make {len(names)} gates. {advice}")
        for path, mask in self.matrices.items():
            entries = np.argwhere(mask)
            if mask.ndim == 3 and mask.shape[1] != mask.shape[2] == len(names) != mask.shape[0]:
                entries = entries[entries[:, -1].argsort()]  # the gates lie along the last axis
            for block in entries.reshape(-1, int(hidden), mask.ndim):
                self.gates[remaining.pop(0)] = path, tuple(block.T)

    def _find_for_floats(self) -> bool:
        """The right weights give the same output when doubled, if their feature is halved."""
        axes = sorted(range(1, self.x.ndim), key=lambda axis: (self.x.shape[axis] == 1, -axis))
        for self.feature in [(*[ALL] * (axis - 1), slice(1)) for axis in axes] or [()]:
            self.matrices = self._multiplying(self.weights, -1)
            doubled = {p: self.weights[p] * (1 + mask) for p, mask in self.matrices.items()}
            halved = self.output(self.only_at(ALL, 0.5, doubled))
            if self.matrices and nearly_equal(halved, self.output(self.only_at(ALL))):
                return True
        return False

    def _find_for_ids(self) -> bool:
        """A token has one row or column in each matrix. If others multiply it, it is embedded."""
        self.matrices = self._multiplying(self.weights, ALL)
        masks = list(self.matrices.values())
        if not all(m.ndim == 2 and m.sum() == m.shape[1 - _axis_of_line(m)] for m in masks):
            return False
        if len(masks) == 1:
            (table,) = self.matrices
            self.embedding = table, _axis_of_line(masks[0])
            found = self._multiplying([path for path in self.weights if path != table], -1)
            self.embedding = self.embedding if found else None
            self.matrices = found or self.matrices
        return bool(masks)

    def _multiplying(self, paths: Iterable[Path], steps: Any) -> dict[Path, Array]:
        """Find the rows or columns that have an effect only while the feature is not zero."""
        without, present = self.only_at(steps, 0), self.only_at(steps, 1)
        positive = {path: abs(array) for path, array in without.items()}  # no ReLU is off there
        bases = [(v, self.point(v), self.output(v)) for v in (without, positive, present)]

        def effects(path: Path, line: Any) -> Iterator[bool]:
            for values, point, y in bases:
                moved = values[path].copy()
                # Each entry moves by its own amount, since a softmax ignores a common one.
                moved[line] += self.rng.uniform(0.5, 1, moved[line].shape)
                yield (self.layer.output(point | {path: self.layer.like(path, moved)}) != y).any()

        line: Any
        masks: Values = {path: np.zeros(self.weights[path].shape, bool) for path in paths}
        for path, mask in masks.items():
            for axis, length in enumerate(mask.shape):
                for line in [(*[ALL] * axis, k) for k in range(length)]:
                    found = effects(path, line)
                    mask[line] |= not next(found) and not next(found) and next(found)
        return {path: mask for path, mask in masks.items() if mask.any()}

    def biases(self, matrix: Path) -> list[Path]:
        """Adding to a bias is the same as adding to the weights of a feature that is always 1."""
        mask, weight, always = self.matrices[matrix], self.weights[matrix], self.only_at(ALL)
        change = self.rng.uniform(-1, 1, mask.sum())
        expected = self.output(always | {matrix: with_entries(weight, mask, weight[mask] + change)})
        biases = {p: w for p, w in self.weights.items() if p != matrix and w.size == change.size}
        moved = {p: always | {p: b + change.reshape(b.shape)} for p, b in biases.items()}
        return [path for path in moved if nearly_equal(self.output(moved[path]), expected)]

    # The backward pass is compared with finite differences.

    def dz(
        self, dy: Array, t: int, values: Values | None = None, later: float = 0
    ) -> dict[str, Sign]:
        """dW_ih or dx may have a bug of its own, so a gate is right if either shows that."""
        values = self.values | (values or {})
        probe, signs = self.probe(t, values, later), {}
        for gate, (path, index) in self.gates.items():
            signs[gate] = self.sign(probe, dy, path, index)
            if signs[gate] == "wrong" and self.has_dx and not later:
                alone = {p: with_entries(values[p], mask, 0) for p, mask in self.matrices.items()}
                alone[path][index] = values[path][index]
                if self.sign(values | alone, dy, self.input, self.at(t)) == "ok":
                    signs[gate] = "ok"
        return signs

    def claimed(self, values: Values, dy: Array) -> dict[str, Array]:
        """What the backward pass gives for each gate's weights of the feature."""
        grads = self.gradients(values, dy)
        return {gate: grads[path][index] for gate, (path, index) in self.gates.items()}

    def output_layer(self) -> Values:
        """The weights that every gradient passes before the loop, each made much smaller."""

        def size(values: Values) -> float:
            dz = self.claimed(self.probe(self.last, values), self.dy)
            return max(float(np.abs(block).max()) for block in dz.values())

        small = {p: w / SHRINK for p, w in self.weights.items() if p not in self.matrices}
        return {p: w for p, w in small.items() if 8 * size({p: w / SHRINK}) < size({p: w})}

    def sees_every_sequence(self, gate: str, t: int) -> bool:
        """A gate that has no effect in some sequence, as after a reset, is right for any dh."""
        shape = self.x[self.at(0)].shape
        for amount in np.eye(np.prod(shape, dtype=int)):
            dz = self.claimed(self.only_at(t, amount.reshape(shape)), self.dy)
            if not dz[gate].any() and any(other.any() for other in dz.values()):
                return False
        return True

    def reach(self, t: int, values: Values) -> int:
        """The last step whose input changes the claimed dz of step t, or t − 1 if that is zero."""
        probe = self.probe(t, values)
        dz = np.concatenate(list(self.claimed(probe, self.dy).values()))
        if not self.layer.takes_dy and self.is_rescaled(probe):  # which ties the steps together
            return self.last
        for step in range(self.last, t, -1):
            other = self.claimed(self._changed(probe, step), self.dy)
            if (np.concatenate(list(other.values())) != dz).any():
                return step
        return t if dz.any() else t - 1

    def interact(self, t: int, later: int) -> bool:
        """Whether the true dz of step t depends on the input of a later step."""
        points = [self.only_at(t, amount) for amount in (0, 1)]
        a, b, c, d = (self.output(v) for p in points for v in (p, self._changed(p, later)))
        rounding = np.finfo(self.weights[next(iter(self.matrices))].dtype).eps * np.abs(a).max()
        return bool(np.abs((d - c) - (b - a)).max() > NOISE * rounding)

    def _changed(self, values: Values, t: int) -> Values:
        """Another input at step t, in which the feature stays zero."""
        x = values[self.input].copy()
        x[t] = (x[t] + 1) % self.token if self.has_ids else x[t] + 1
        x[self.at(t)] *= self.has_ids
        return values | {self.input: x}


def _axis_of_line(mask: Array) -> int:
    """0 if the mask marks a row, and 1 for a column."""
    return int(mask.all(axis=0).any())
