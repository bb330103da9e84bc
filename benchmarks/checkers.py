"""Our gradient checker beside PyTorch's and the textbook's, each with its default settings.

Prints a Markdown table. Each checker sees every case's right and wrong gradient, for each seed.
"""

import argparse
import time
import warnings
from collections import Counter
from functools import partial

import numpy as np
import torch

from benchmarks.gradient_cases import CASES
from minis2s import check_gradients


def ours(loss, x, grad):
    return check_gradients(lambda params: loss(params["x"]), {"x": x}, {"x": grad}).verdicts["x"]


def pytorch(loss, x, grad, fast):
    class Claimed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, tensor):
            return torch.tensor(loss(tensor.detach().numpy()), dtype=tensor.dtype)

        @staticmethod
        def backward(ctx, upstream):
            return upstream * torch.tensor(grad)

    leaf = torch.tensor(x, requires_grad=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns of float32
        passed = torch.autograd.gradcheck(
            Claimed.apply, leaf, fast_mode=fast, raise_exception=False
        )
    return "ok" if passed else "wrong"


def textbook(loss, x, grad):
    """Central differences at a step of 1e-5, to a relative error of 1e-5, on up to 100 entries."""
    for index in np.random.default_rng(0).permutation(x.size)[:100]:
        step = np.zeros_like(x)
        step.flat[index] = 1e-5
        numeric, analytic = (loss(x + step) - loss(x - step)) / 2e-5, grad.flat[index]
        if abs(numeric - analytic) > 1e-5 * max(abs(numeric), abs(analytic)):
            return "wrong"
    return "ok"


CHECKERS = {
    "minis2s": ours,
    "PyTorch": partial(pytorch, fast=False),
    "PyTorch, fast": partial(pytorch, fast=True),
    "textbook": textbook,
}
OUTCOMES = {
    ("right", "wrong"): "false alarms",
    ("wrong", "ok"): "misses",
    ("right", "unresolved"): "unresolved",
    ("wrong", "unresolved"): "unresolved",
}


def score(checker, make, seeds):
    tally = Counter()
    for seed in range(seeds):
        case = make(np.random.default_rng(seed))
        for truth in ("right", "wrong"):
            start = time.perf_counter()
            verdict = checker(case.loss, case.x.copy(), getattr(case, truth))
            tally["seconds"] += time.perf_counter() - start
            tally[OUTCOMES.get((truth, verdict))] += 1
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = parser.parse_args().seeds

    def print_row(*cells):
        print(f"| {' | '.join(cells)} |", flush=True)

    kinds = list(dict.fromkeys(OUTCOMES.values()))
    totals = {name: Counter() for name in CHECKERS}
    print_row("Function; the mistake", *CHECKERS)
    print_row(*["---"] * (1 + len(CHECKERS)))
    for title, make in CASES.items():
        cells = []
        for name, checker in CHECKERS.items():
            tally = score(checker, make, seeds)
            totals[name] += tally
            cells.append(", ".join(f"{k}: {tally[k]}" for k in kinds if tally[k]) or "✓")
        print_row(title, *cells)
    for kind in [*kinds, "seconds"]:
        print_row(f"**{kind}**", *(f"{round(total[kind], 1):g}" for total in totals.values()))


if __name__ == "__main__":
    main()
