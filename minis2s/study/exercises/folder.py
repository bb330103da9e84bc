"""A student's folder: write the handouts to it, tell its edition, and run its files."""

import random
import sys
from contextlib import redirect_stdout
from importlib.resources import files
from io import StringIO
from pathlib import Path
from types import ModuleType

from minis2s.errors import InputError
from minis2s.study.exercises.attempt import time_limit
from minis2s.study.exercises.catalogue import BACKWARD, EDITIONS, FIND_THE_BUG
from minis2s.study.exercises.mistakes import planted
from minis2s.user_code import run_user_file


def file_names(edition: int) -> list[str]:
    return list(dict.fromkeys(exercise.file for exercise in EDITIONS[edition]))


def edition_of(folder: Path) -> int:
    """1 if the folder holds exercises, but none that edition 2 added. Otherwise 2."""
    if not any((folder / name).is_file() for name in file_names(1)):
        return 2
    first = [exercise.name for exercise in EDITIONS[1]]
    for exercise in EDITIONS[2]:
        path = folder / exercise.file
        heading = f"def {exercise.function}(".encode()
        if exercise.name not in first and path.is_file() and heading in path.read_bytes():
            return 2
    return 1


def hand_out(folder: Path, seed: int | None) -> list[Path]:
    """Write those of the files that are not there, and return them."""
    edition = edition_of(folder)
    missing = [folder / name for name in file_names(edition) if not (folder / name).exists()]
    if not missing:
        raise InputError(
            f"{folder} already holds the exercises: add --check to check them, or delete "
            f"{FIND_THE_BUG} to get another bug"
        )
    seed = random.randrange(1000) if seed is None else seed
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in missing:
            path.write_text(_handout(path.name, edition, seed), encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return missing


def _handout(name: str, edition: int, seed: int) -> str:
    """Our own copy of a file, with the changes that make it the student's."""
    is_gru = name == FIND_THE_BUG and edition == 1
    ours = files("minis2s.study.exercises.handouts") / ("gru_reader.py" if is_gru else name)
    text = ours.read_text("utf-8")
    if name == BACKWARD:
        return text + "\n\nregister()\n"
    if name == FIND_THE_BUG:
        for bugs in [planted.GRU_READER] if is_gru else [planted.NORM, planted.COSINE]:
            right, wrong = bugs[seed % len(bugs)]
            text = text.replace(right, wrong)
    return text.replace("from .backward import", "from backward import")  # a folder is no package


def run_files(folder: Path) -> tuple[dict[str, ModuleType], dict[str, str]]:
    """Run each file that is there. Return their modules, and the errors of those that fail.

    A file may import the ones before it.
    """
    modules, errors = {}, {}
    paths = [folder / name for name in file_names(edition_of(folder)) if (folder / name).exists()]
    if not paths:
        raise InputError(f"{folder} holds no exercises: write them first, without --check")
    shadowed = {path.stem: sys.modules[path.stem] for path in paths if path.stem in sys.modules}
    try:
        for path in paths:
            try:
                modules[path.name] = sys.modules[path.stem] = _run(path)
            except InputError as error:
                errors[path.name] = str(error)
    finally:
        for path in paths:
            sys.modules.pop(path.stem, None)
        sys.modules.update(shadowed)
    return modules, errors


def _run(path: Path) -> ModuleType:
    module = ModuleType(path.stem)
    try:
        with redirect_stdout(StringIO()), time_limit():
            vars(module).update(run_user_file(path))
    except SystemExit:
        raise InputError(f"{path} ends the program when it is run") from None
    return module
