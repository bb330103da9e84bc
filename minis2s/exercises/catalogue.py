"""The exercises in their order, the problem that each poses for a case, and what counts as right.

Shapes: N tokens, T steps, S source steps, B sequences, E, H and M features, G = 4H, V vocabulary.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array
from minis2s.exercises.handouts import FILES, SOLVED

Gradients = dict[str, Array]

WITHOUT_GRADIENT = ("ids", "targets", "mask")

# As a share of the largest entry. It allows the 1e-6 that PyTorch adds to the norm in clipping.
TOLERANCE = 1e-5
ROUNDING = 1e-14  # what another order of operations may leave where the right value is zero

FORGET_BIAS = 5.0  # the forget gate is then about 0.99, and a gradient lasts for hundreds of steps
FAINT = 0.01  # an input this small leaves tanh nearly linear, and the same holds for the plain RNN
# A wrong loop may stop after a fixed number of steps. This is more than any likely such number.
LONG = 260


class Case(NamedTuple):
    sizes: dict[str, int]
    note: str = ""  # what is special about it, for the student
    scale: float = 0.8  # of the random arguments
    upstream: float = 1.0  # the scale of the random gradients that the backward function is given
    silenced: tuple[str, ...] = ()  # those of the given gradients that are zero
    padded: bool = True
    lasting: bool = False  # whether gradients survive many steps, so that a cut in them shows
    limit: float = 1.0  # for clipping, as a multiple of the gradient's norm

    def but(self, **changes: Any) -> "Case":
        """The same case with other sizes or settings, as in `but(T=1, padded=False)`."""
        sizes = {letter: changes.pop(letter, size) for letter, size in self.sizes.items()}
        return self._replace(sizes=sizes, **changes)

    def __str__(self) -> str:
        sizes = [f"{letter} = {size}" for letter, size in self.sizes.items()]
        return ", ".join([*sizes, self.note] if self.note else sizes)


class Exercise:
    """`shapes` has a word for each forward argument. `upstream` names the given gradients."""

    def __init__(self, name: str, shapes: str, cases: list[Case], upstream: str = "dy") -> None:
        self.name, self.cases, self.upstream = name, cases, upstream.split()
        # The student writes the last of the functions. Clipping has no forward pass.
        self.functions = [f"{name}_forward", f"{name}_backward"] if shapes else ["clip_gradients"]
        self.file = next(file for file in FILES if hasattr(SOLVED[file], self.functions[-1]))
        self.ours = {function: getattr(SOLVED[self.file], function) for function in self.functions}
        first = self.ours[self.functions[0]]
        self.shapes = dict(zip(inspect.signature(first).parameters, shapes.split(), strict=False))


def usual_cases(length: str, **sizes: int) -> list[Case]:
    """No two sizes are equal, so that a transpose shows. An answer may loop over `length`."""
    first = Case(sizes)
    return [
        first,
        Case({letter: size + 4 for letter, size in sizes.items()}, scale=0.4),
        Case({letter: 1 if letter in "NTSB" else size for letter, size in sizes.items()}),
        first.but(**{length: LONG}).but(lasting=True),
        first.but(note="with large arguments", scale=2.5),
        first.but(note="with very large gradients", upstream=1e4),
        first.but(note="with very small gradients", upstream=1e-6),
    ]


CLIPPING_CASES = [
    Case({"arrays": 3}, "with a norm far above the limit", scale=3.0, limit=0.1),
    Case({"arrays": 3}, "with a norm far below the limit", scale=0.1, limit=4.0),
    Case({"arrays": 9}, "with a norm just above the limit", limit=0.99),
    Case({"arrays": 9}, "with a norm just below the limit", limit=1.01),
    Case({"arrays": 1}, "with a small norm, above a smaller limit", scale=0.1, limit=0.8),
    Case({"arrays": 3}, "with a huge norm", scale=1e8, limit=1e-8),
    Case({"arrays": 3}, "with a gradient that is zero", scale=0.0),
]

LOOP_CASES = usual_cases("T", T=7, B=4, E=5, H=3)
HANDOVER_CASES = usual_cases("S", S=7, T=6, B=4, E=5, H=3)

_IN_ORDER = [
    Exercise("linear", "NE HE H", usual_cases("N", N=5, E=3, H=4)),
    Exercise("gate", "NH NH", usual_cases("N", N=2, H=3)),
    Exercise("embedding", "N VE", usual_cases("N", N=5, V=6, E=3)),
    Exercise("loss", "NV N", usual_cases("N", N=4, V=5), upstream="dlosses"),
    Exercise("rnn", "TBE BH HE HH H", LOOP_CASES),
    Exercise("cell", "BH BH BH BH BH", usual_cases("B", B=2, H=3), upstream="dh dc_next"),
    Exercise("bptt", "TBE BH BH GE GH G", LOOP_CASES),
    Exercise("masked_lstm", "TBE TB BH BH GE GH G", LOOP_CASES, upstream="dy dh_final dc_final"),
    Exercise("handover", "SBE SB TBE GE GH G GE GH G", HANDOVER_CASES, upstream="dmemory ddecoded"),
    Exercise("attention", "BTH BSH BSM BS", usual_cases("S", B=3, T=4, S=7, H=5, M=2)),
    Exercise("masked_mean", "TB TB", usual_cases("T", T=7, B=4), upstream="dmean"),
    Exercise("clip", "", CLIPPING_CASES),
    Exercise("norm", "NH H", usual_cases("N", N=3, H=5)),
    Exercise("cosine", "NH NH", usual_cases("N", N=3, H=5)),
]
EXERCISES = {exercise.name: exercise for exercise in _IN_ORDER}


class Problem:
    """An exercise on one case: what the answer is given, and what our functions make of that."""

    def __init__(self, exercise: Exercise, case: Case) -> None:
        self.exercise, self.case = exercise, case
        *forward, self.solution = exercise.ours.values()
        rng = np.random.default_rng(0)
        self.results: list[Array] = []  # of the forward pass
        self.upstream: dict[str, Array] = {}
        if forward:
            self.arguments = _random_arguments(exercise.shapes, case, rng)
            self.names = [f"d{name}" for name in self.arguments if name not in WITHOUT_GRADIENT]
            result, cache = forward[0](*self.arguments.values())
            self.results = parts(result)
            for name, part in zip(exercise.upstream, self.results, strict=True):
                scale = 0.0 if name in case.silenced else case.upstream
                self.upstream[name] = scale * rng.standard_normal(part.shape)
            self._given = [joined(self.upstream), cache]
        else:
            self.arguments = _gradients_to_clip(case, rng)
            self.names = [f"result[{k}]" for k in range(case.sizes["arrays"])]
            self._given = list(self.arguments.values())
        self.right = self.solve_with(self.solution)

    def solve_with(self, function: Callable[..., Any]) -> Gradients:
        return dict(zip(self.names, parts(function(*self._given)), strict=True))


def _random_arguments(shapes: dict[str, str], case: Case, rng: np.random.Generator) -> Any:
    sizes = case.sizes | {"G": 4 * case.sizes.get("H", 0)}
    arguments: dict[str, Array] = {}
    for name, letters in shapes.items():
        shape = [sizes[letter] for letter in letters]
        if name in ("ids", "targets"):
            arguments[name] = rng.integers(sizes["V"], size=shape)
            arguments[name][-1] = arguments[name][0]  # so one id surely occurs twice
        elif name == "mask":
            mask = _mask(sizes[letters.strip("B")], sizes["B"], case.padded, rng)
            arguments[name] = mask.T if letters.startswith("B") else mask
        else:
            arguments[name] = case.scale * rng.standard_normal(shape)
    for name in shapes:
        if case.lasting and name.endswith("w_hh"):
            _make_gradients_last(arguments, prefix=name.removesuffix("w_hh"))
    return arguments


def _mask(steps: int, batch: int, padded: bool, rng: np.random.Generator) -> Array:
    """(steps, batch). Sentence 0 has some padding, sentence 1 none, and sentence 2 the most."""
    lengths = rng.integers(1, steps + 1, size=batch)
    lengths[:3] = [max(steps - 2, 1), steps, 1][:batch]
    return (np.arange(steps)[:, None] < np.where(padded, lengths, steps)).astype(float)


def _make_gradients_last(arguments: dict[str, Array], prefix: str) -> None:
    w_ih, w_hh, bias = (arguments[prefix + name] for name in ("w_ih", "w_hh", "bias"))
    w_ih *= FAINT
    if len(w_hh) == len(w_hh.T):  # the plain RNN. An orthogonal matrix keeps a vector's norm
        w_hh[:], _ = np.linalg.qr(w_hh)
        bias *= FAINT
        arguments["h0"] *= FAINT
    else:
        w_hh *= FAINT
        _, forget, _, _ = np.split(bias, 4)
        forget += FORGET_BIAS


def _gradients_to_clip(case: Case, rng: np.random.Generator) -> Any:
    shapes = [(4, 3), (5,), (2, 6), (3, 2, 4)] * 3
    grads = [case.scale * rng.standard_normal(shape) for shape in shapes[: case.sizes["arrays"]]]
    norm = np.sqrt(sum(np.sum(grad**2) for grad in grads))
    return {"grads": grads, "limit": case.limit * float(norm or 1.0)}


def parts(returned: Any) -> list[Any]:
    """The values that a function returned, whether it returned none, one or several."""
    if isinstance(returned, tuple | list):
        return list(returned)
    return [] if returned is None else [returned]


def joined(upstream: dict[str, Array]) -> Any:
    """As a backward function takes them: one gradient alone, or several in a tuple."""
    first, *others = upstream.values()
    return (first, *others) if others else first


def is_floats(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.floating) and value.dtype.kind == "f"


def agrees(found: Any, right: Array) -> bool:
    return is_floats(found) and found.shape == right.shape and not differs(found, right).any()


def differs(found: Array, right: Array) -> Array:
    """True at each entry that is too far off, or is NaN."""
    allowed = TOLERANCE * np.abs(right).max() + ROUNDING
    close: Array = np.abs(found - right) <= allowed
    return ~close
