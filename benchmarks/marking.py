"""Time the marking of a class: thirty folders, of which the last holds answers that never return.

A third of the others have a mistake in BPTT, so that hints are searched for too.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from minis2s.exercises.catalogue import EXERCISES
from tests.exercises.answers import edit, write_solved

FOLDERS = 30
SKIPS_STEP_0 = {"range(T - 1, -1, -1)": "range(T - 1, 0, -1)"}


def write_class(root, endless):
    folders = [write_solved(root / f"student{k}") for k in range(FOLDERS)]
    for folder in folders[:-1:3]:
        edit(folder / "backward.py", SKIPS_STEP_0)
    for exercise in list(EXERCISES.values())[:endless]:
        with open(folders[-1] / exercise.file, "a", encoding="utf-8") as file:
            file.write(f"def {exercise.functions[-1]}(*_):\n    while True: pass\n")
    return folders


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--endless", type=int, default=1, help="how many answers never return")
    with TemporaryDirectory() as root:
        folders = write_class(Path(root), parser.parse_args().endless)
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "minis2s", "exercises", *folders, "--check"])
        seconds = time.perf_counter() - started
    cpu = os.times().children_user + os.times().children_system
    print(f"{seconds:.0f} s, with {cpu:.0f} s of CPU time")


if __name__ == "__main__":
    main()
