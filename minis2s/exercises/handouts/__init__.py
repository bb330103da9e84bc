"""The files that a student is given, with the answers still in them. Students, stop reading here.

Marking takes these files as the truth, and the tests check each answer against finite differences.
The known mistakes are edits of the answers' lines, so a line that changes must change there too.
"""

import random
import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from minis2s.atomic import replacing
from minis2s.errors import InputError

FILES = ("backward.py", "seq2seq.py", "attention.py", "training.py", "find_the_bug.py")
SOLVED = {file: import_module(f".{Path(file).stem}", __name__) for file in FILES}
ANSWER = re.compile(r".*# the answer starts here\n(.+\n)*")  # up to the end of its function

# The bugs that can be planted in find_the_bug.py: a right piece of it, and what takes its place.
NORM_BUGS = [
    ("(dy * normal).sum", "(dy * centered).sum"),
    ("ddeviation = -(", "ddeviation = ("),
    ("ddeviation / (2 * deviation)", "ddeviation / deviation"),
    ("centered / len(gain)", "centered / len(dy)"),
    ("dcentered.mean(axis=1", "dcentered.mean(axis=0"),
]
COSINE_BUGS = [
    ("dot / norms**2", "dot / norms"),
    ("dnorms * norm_b", "dnorms * norm_a"),
    ("dnorm_b * b / norm_b", "dnorm_b * b * norm_b"),
    ("da = ddot * b", "da = ddot * a"),
]


def hand_out(folder: Path, names: Sequence[str], seed: int | None) -> list[Path]:
    """Write those of these files that are not there, and return them."""
    if "seq2seq.py" in names:  # it imports backward.py
        names = ["backward.py", *names]
    missing = [folder / name for name in FILES if name in names and not (folder / name).exists()]
    if not missing:
        advice = "add --check to check them, or delete find_the_bug.py to get another bug"
        raise InputError(f"{folder} already holds the exercises: {advice}")
    seed = random.randrange(1000) if seed is None else seed
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    for path in missing:
        with replacing(path) as staged:
            staged.write_text(_handout(path.name, seed), encoding="utf-8")
    return missing


def _handout(name: str, seed: int) -> str:
    """Our own copy of a file, with the changes that make it the student's."""
    text = Path(__file__).with_name(name).read_text("utf-8")
    text = ANSWER.sub("    raise NotImplementedError\n", text)
    if name == "backward.py":
        return text + "\n\nregister()\n"
    if name == "find_the_bug.py":
        for bugs in (NORM_BUGS, COSINE_BUGS):
            right, wrong = bugs[seed % len(bugs)]
            text = text.replace(right, wrong)
    return text.replace("from .backward import", "from backward import")  # a folder is no package
