"""How the classic step's time grows with length, batch and layers, on random sentences."""

import statistics

import numpy as np

from minis2s import Adam, ModelConfig, Seq2Seq
from minis2s.bench.timing import timed
from minis2s.training.step import train_step

USUAL = {"length": 14, "batch": 128, "layers": 2}
FACTORS = (1, 3, 10)


def seconds(length, batch, layers):
    model = Seq2Seq(ModelConfig(source_vocab_size=7900, target_vocab_size=5913, layers=layers))
    optimizer, grads, rng = Adam(model.params), model.params.zeros_like(), np.random.default_rng(0)

    def step():
        pairs = model.batch(*rng.integers(4, 5913, (2, batch, length - 1)))
        train_step(model, optimizer, grads, pairs, model.noise(pairs, rng), clip=1)

    return statistics.median([timed(step, np) for _ in range(4)][1:])


def main():
    print(f"{'seconds a step':22}" + "".join(f"{factor:7}x" for factor in FACTORS))
    for name, usual in USUAL.items():
        times = [seconds(**USUAL | {name: factor * usual}) for factor in FACTORS]
        print(f"{f'{name}, from {usual}':22}" + "".join(f"{time:8.2f}" for time in times))


if __name__ == "__main__":
    main()
