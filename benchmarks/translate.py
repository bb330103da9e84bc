"""Time the decoding of Multi30k's 1,000 test sentences against PyTorch with the same weights.

Both get the same batches of ids, sorted by length. They alternate, and the median round counts.
"""

import argparse
import statistics
import time
from functools import partial

import numpy as np

import minis2s
from benchmarks import machine, rivals
from minis2s.bench.machine import timed
from minis2s.data.datasets import load_split
from minis2s.data.examples import sorted_batches
from minis2s.model.search import beam_search, greedy_search
from minis2s.translation.translator import BATCH_SIZES, LENGTH_PENALTY


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="trained on multi30k")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()

    translator = minis2s.load(args.run)
    model, twin = translator.model, rivals.TorchSeq2Seq.like(translator.model).eval()
    sources = [translator.source_vocab.encode(s) for s, _ in load_split("multi30k", "test").pairs]
    by_length = sorted_batches([*map(len, sources)], BATCH_SIZES["cpu"])
    batches = [[sources[k] for k in batch] for batch in by_length]

    def translate(search):
        limit = translator.length_limit
        return [found for batch in batches for found in search(batch, [*map(limit, batch)])]

    field = {
        "minis2s, greedy": partial(greedy_search, model),
        "PyTorch, greedy": partial(rivals.greedy_search, twin),
        "minis2s, beam 5": partial(beam_search, model, beam=5, length_penalty=LENGTH_PENALTY),
    }
    print(machine.describe("cpu"))
    ours, theirs, _ = map(translate, field.values())  # also warms up
    same = sum(a == b for a, b in zip(ours, theirs, strict=True))
    print(f"{same:,} of {len(sources):,} greedy translations are the same\n")

    rates = {name: [] for name in field}
    for _ in range(args.rounds):
        for name, search in field.items():
            time.sleep(0.2)  # the last contestant's threads stop spinning
            rates[name].append(len(sources) / timed(partial(translate, search), np))
    for name, own in rates.items():
        print(f"{name}{statistics.median(own):8,.0f} sentences/s ({min(own):,.0f}-{max(own):,.0f})")
    ours, theirs, _ = map(statistics.median, rates.values())
    print(f"\ngreedy: minis2s is {ours / theirs:.2f}x PyTorch")


if __name__ == "__main__":
    main()
