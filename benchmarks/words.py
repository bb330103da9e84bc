"""Word error rates of `train` with no options, on small tasks such as pronouncing words.

FOLDER holds TASK_train.tsv, TASK_dev.tsv and TASK_test.tsv for each task, plain or gzipped. Their
columns are a word and its phones, or a lemma, its inflected form and the tags of that form.
"""

import argparse
import gzip
import time
from pathlib import Path
from statistics import mean

import minis2s

BEAM = 5


def find(folder, task, split):
    for path in folder.glob(f"{task}_{split}.tsv*"):
        return path
    raise SystemExit(f"{folder} has no {task}_{split}.tsv")


def source_and_target(path):
    """The columns to read: a lemma is joined with its tags."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        has_tags = file.readline().count(b"\t") == 2
    return ["1+3", "2"] if has_tags else ["1", "2"]


def word_error_rate(training, scored, run, seed):
    columns = source_and_target(training)
    translator = minis2s.train(training, run, columns=columns, seed=seed, resume=True)
    scores = minis2s.evaluate(translator, scored, columns=columns, beam=BEAM)
    return 100 * (1 - scores["exact_match"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER")
    add("tasks", nargs="+", metavar="TASK")
    add("--split", choices=["dev", "test"], default="dev", help="choose settings on dev alone")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2])
    add("--out", type=Path, default=Path("runs/words"), help="runs found here are used again")
    args = parser.parse_args()

    for task in args.tasks:
        training, scored = find(args.folder, task, "train"), find(args.folder, task, args.split)
        rates = []
        for seed in args.seeds:
            start = time.process_time()
            rates.append(word_error_rate(training, scored, args.out / f"{task}-{seed}", seed))
            seconds = time.process_time() - start
            print(f"{task}, seed {seed}: {rates[-1]:.1f} ({seconds:.0f} s of CPU)", flush=True)
        print(f"{task}: mean word error rate {mean(rates):.1f} on {args.split}", flush=True)


if __name__ == "__main__":
    main()
