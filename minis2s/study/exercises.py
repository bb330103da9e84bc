"""What each exercise is checked on, and the hints for it; and handing the files out."""

from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array
from minis2s.errors import InputError

BACKWARD, FIND_THE_BUG = "backward.py", "find_the_bug.py"

# A right piece of the second file, and the mistake that can take its place.
MISTAKES = [
    ("dzh_n = dzx_n * r", "dzh_n = dzx_n"),
    ("dh_prev = dh * z", "dh_prev = dh * (1 - z)"),
    ("dh * (h_prev - n)", "dh * (n - h_prev)"),
    ("(1 - n**2)", "(1 - np.tanh(n) ** 2)"),
    ("dw_ih += ", "dw_ih = "),
    ("dzh.T @ hs[t]", "dzh.T @ hs[t + 1]"),
    ("dzh @ w_hh + dh_direct", "dzh @ w_hh"),
    ("np.add.at(dtable, ids, dx)", "dtable[ids] += dx"),
]

Arguments = dict[str, Array]


class Exercise(NamedTuple):
    file: str
    name: str  # of its functions, before _forward and _backward
    arguments: Arguments
    hints: dict[str, str]  # by the argument whose gradient is wrong
    needs: str | None = None  # an exercise that must pass first
    easier: tuple["Easier", ...] = ()


class Easier(NamedTuple):
    """A special case. If a wrong answer is right here, that says where to look."""

    hint: str
    arguments: Callable[[Arguments], Arguments] = dict
    silenced: int | None = None  # this one of the forward's results gets no upstream gradient


def _normal(**shapes: tuple[int, ...]) -> Arguments:
    rng = np.random.default_rng(0)
    return {name: 0.8 * rng.standard_normal(shape) for name, shape in shapes.items()}


def _first(*names: str) -> Callable[[Arguments], Arguments]:
    return lambda arguments: arguments | {name: arguments[name][:1] for name in names}


def exercises() -> list[Exercise]:
    """In order. No two sizes are equal, so that a transposed answer shows."""
    gate = "Which line of the forward pass used this gate, and what is its own derivative?"
    one_step = "It is right for a single step. What passes between steps, and what do they share?"
    return [
        Exercise(
            BACKWARD,
            "linear",
            _normal(x=(5, 3), weight=(4, 3), bias=(4,)),
            {
                "x": "Write one y[k, j] as a sum. Which entries of y does x[k, e] reach?",
                "weight": "Which entries of y does weight[j, e] reach, and times what?",
                "bias": "Which entries of y does bias[j] reach?",
            },
            easier=(Easier("It is right for a single token. How do tokens combine?", _first("x")),),
        ),
        Exercise(
            BACKWARD,
            "gate",
            _normal(z=(2, 3), x=(2, 3)),
            {
                "z": "Undo two lines: the product, then the sigmoid. s is a sigmoid already.",
                "x": "If x grows a little, by how much does y?",
            },
        ),
        Exercise(
            BACKWARD,
            "embedding",
            {"ids": np.array([2, 0, 2, 4, 2]), **_normal(table=(6, 3))},
            {"table": "Which rows of y did one row of the table become?"},
            easier=(Easier("It is right until an id occurs twice.", _first("ids")),),
        ),
        Exercise(
            BACKWARD,
            "loss",
            {**_normal(logits=(3, 5)), "targets": np.array([1, 4, 1])},
            {
                "logits": "A loss is log Σ exp(logits) − logits[target]: take the two terms apart. "
                "And each token has its own entry of dlosses."
            },
        ),
        Exercise(
            BACKWARD,
            "cell",
            _normal(**dict.fromkeys(("zi", "zf", "zg", "zo", "c_prev"), (2, 3))),
            {
                **dict.fromkeys(("zi", "zf", "zg", "zo"), gate),
                "c_prev": "What was c_prev multiplied by, and what is the whole gradient of c?",
            },
            easier=(
                Easier("It is right when dc_next is zero. Where does dc_next join?", silenced=1),
                Easier("It is right when dh is zero. Follow dh back through h's line.", silenced=0),
            ),
        ),
        Exercise(
            BACKWARD,
            "bptt",
            _normal(x=(4, 2, 5), h0=(2, 3), c0=(2, 3), w_ih=(12, 5), w_hh=(12, 3), bias=(12,)),
            {
                **dict.fromkeys(("x", "w_ih", "bias"), "z is a linear layer, as in exercise 1."),
                **dict.fromkeys(("h0", "c0"), "What does step 0 hand back, and through what?"),
                "w_hh": "Which h did w_hh multiply at each step?",
            },
            needs="cell",
            easier=(Easier(one_step, _first("x")),),
        ),
        Exercise(
            FIND_THE_BUG,
            "gru",
            _normal(zx=(2, 9), zh=(2, 9), h_prev=(2, 3)),
            dict.fromkeys(
                ("zx", "zh", "h_prev"), "Which line feeds all that is wrong, and no more?"
            ),
        ),
        Exercise(
            FIND_THE_BUG,
            "reader",
            {
                "ids": np.array([[0, 1], [2, 0], [3, 0], [1, 4]]),
                **_normal(table=(6, 5), h0=(2, 3), w_ih=(9, 5), w_hh=(9, 3)),
            },
            dict.fromkeys(
                ("table", "h0", "w_ih", "w_hh"), "Which line feeds all that is wrong, and no more?"
            ),
            needs="gru",
        ),
    ]


def hand_out(folder: Path, seed: int | None) -> list[Path]:
    """Write those of the two files that are not there, and return them."""
    handouts = files(__package__) / "handouts"
    texts = {name: (handouts / name).read_text("utf-8") for name in (BACKWARD, FIND_THE_BUG)}
    mistake = np.random.default_rng().integers(len(MISTAKES)) if seed is None else seed
    texts[FIND_THE_BUG] = texts[FIND_THE_BUG].replace(*MISTAKES[mistake % len(MISTAKES)])

    missing = [folder / name for name in texts if not (folder / name).exists()]
    if not missing:
        raise InputError(
            f"{folder} already holds the exercises: add --check to check them, or delete "
            f"{FIND_THE_BUG} to get another bug"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in missing:
            path.write_text(texts[path.name], encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return missing
