"""How time and memory grow with the data: getting ready to train, and translating. For Linux."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from minis2s.data.datasets import load_split

READY = "from minis2s.training.run import prepare; prepare({!r}, None, {!r}, 'cpu', {{}})"


def measure(title, *arguments):
    """Seconds and peak memory of a whole Python process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{title} failed")
    print(f"{title:44}{time.perf_counter() - start:6.1f} s{usage.ru_maxrss / 1024:6.0f} MiB")


def main():
    pairs = load_split("multi30k", "train").pairs
    with tempfile.TemporaryDirectory() as folder:
        data, run, text = (Path(folder, name) for name in ("pairs.tsv", "run", "lines.txt"))
        for copies in (1, 10):
            with data.open("w", encoding="utf-8") as file:
                for copy in range(copies):  # numbered, so that no two lines are the same
                    file.writelines(f"{s} {copy}\t{t} {copy}\n" for s, t in pairs)
            for preset in ("attention", "classic"):
                title = f"ready to train {preset} on {copies * len(pairs):,} pairs"
                measure(title, "-c", READY.format(str(data), preset))

        command = "-m", "minis2s"
        measure("train dates", *command, "train", "dates", "--out", run, "--device", "cpu")
        for lines in (1, 100_000):
            with text.open("w") as file:
                file.writelines(f"{1 + k % 28} March {1950 + k % 100}\n" for k in range(lines))
            measure(
                f"translate {lines:,} lines", *command, "translate", run, text, "--device", "cpu"
            )


if __name__ == "__main__":
    main()
