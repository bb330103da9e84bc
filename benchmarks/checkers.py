"""Our gradient checker beside PyTorch's, JAX's and the textbook's, with their default settings.

Prints a Markdown table. Each checker sees every case's right and wrong gradient, for each seed.
It needs the extras `yardstick` and `jax`.
"""

import argparse
import time
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import torch
from jax.test_util import check_grads

from benchmarks.gradient_cases import CASES
from benchmarks.layer_cases import LAYER_CASES, LayerCase
from minis2s import check_gradients, check_layer
from minis2s.gradcheck.arrays import float_arrays, leaves, replaced


class Flat(NamedTuple):
    """A case as the other checkers take it: a function of the arrays that have gradients."""

    forward: Callable  # *inputs → y, cache
    backward: Callable  # dy, cache → a gradient for each input
    inputs: list


def flat(case, truth):
    if not isinstance(case, LayerCase):
        grad = getattr(case, truth)

        def function(x):
            return np.asarray(case.loss(x), x.dtype), None

        return Flat(function, lambda dy, _: [dy * grad], [case.x.copy()])

    inputs = {p: x for p, x in float_arrays(case.arguments).items() if p[0] not in case.constant}

    def forward(*values):
        return case.forward(**replaced(case.arguments, dict(zip(inputs, values, strict=True))))

    def backward(dy, cache):
        grads = leaves(getattr(case, truth)(dy, cache))
        return [grads.get(path, np.zeros_like(x)) for path, x in inputs.items()]

    return Flat(forward, backward, [x.copy(order="K") for x in inputs.values()])


def ours(case, truth):
    if isinstance(case, LayerCase):
        backward = getattr(case, truth)
        report = check_layer(case.forward, backward, case.arguments, constant=case.constant)
    else:
        report = check_gradients(case.loss, case.x.copy(), getattr(case, truth))
    return next(kind for kind in ("wrong", "unresolved", "ok") if kind in report.verdicts.values())


def pytorch(case, truth, fast):
    function = flat(case, truth)

    class Claimed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *tensors):
            y, ctx.cache = function.forward(*(tensor.detach().numpy() for tensor in tensors))
            return torch.tensor(y)

        @staticmethod
        def backward(ctx, dy):
            return tuple(map(torch.tensor, function.backward(dy.numpy(), ctx.cache)))

    inputs = [torch.from_numpy(x).requires_grad_() for x in function.inputs]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns of float32
        passed = torch.autograd.gradcheck(
            Claimed.apply, inputs, fast_mode=fast, raise_exception=False
        )
    return "ok" if passed else "wrong"


def with_jax(case, truth):
    if getattr(case, "in_memory", False):
        return "does not apply"
    function = flat(case, truth)

    def forward(*inputs):
        return function.forward(*map(np.array, inputs))

    def backward(inputs, dy):  # JAX's complex gradients are the conjugates of ours
        return tuple(function.backward(np.conj(np.array(dy)), forward(*inputs)[1]))

    claimed = jax.custom_vjp(lambda *inputs: jax.numpy.asarray(forward(*inputs)[0]))
    claimed.defvjp(lambda *inputs: (jax.numpy.asarray(forward(*inputs)[0]), inputs), backward)
    try:
        check_grads(claimed, function.inputs, order=1, modes=["rev"])
    except AssertionError:
        return "wrong"
    return "ok"


def textbook(case, truth):
    """Central differences at a step of 1e-5, to a relative error of 1e-5, on up to 100 entries."""
    forward, backward, inputs = flat(case, truth)
    rng = np.random.default_rng(0)
    y, cache = forward(*(x.copy(order="K") for x in inputs))
    dy = rng.standard_normal(y.shape) if y.ndim else 1.0
    if np.iscomplexobj(y):
        dy = dy + 1j * rng.standard_normal(y.shape)

    for x, grad in zip(inputs, backward(dy, cache), strict=True):
        for index in rng.permutation(x.size)[:100]:
            original, losses = x.flat[index], []
            for step in (1e-5, -1e-5):
                x.flat[index] = original + step
                losses.append(np.vdot(dy, forward(*inputs)[0]).real)
            x.flat[index] = original
            numeric, analytic = (losses[0] - losses[1]) / 2e-5, grad.flat[index]
            if abs(numeric - analytic) > 1e-5 * max(abs(numeric), abs(analytic)):
                return "wrong"
    return "ok"


CHECKERS = {
    "minis2s": ours,
    "PyTorch": partial(pytorch, fast=False),
    "PyTorch, fast": partial(pytorch, fast=True),
    "JAX": with_jax,
    "textbook": textbook,
}
OUTCOMES = {
    ("right", "wrong"): "false alarms",
    ("wrong", "ok"): "misses",
    ("right", "unresolved"): "unresolved",
    ("wrong", "unresolved"): "unresolved",
    ("right", "does not apply"): "does not apply",
}


def score(checker, make, seeds):
    tally = Counter()
    for seed in range(seeds):
        case = make(np.random.default_rng(seed))
        for truth in ("right", "wrong"):
            torch.manual_seed(seed)
            start = time.process_time()
            verdict = checker(case, truth)
            tally["CPU seconds"] += time.process_time() - start
            tally[OUTCOMES.get((truth, verdict))] += 1
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = parser.parse_args().seeds
    jax.config.update("jax_enable_x64", True)

    def print_row(*cells):
        print(f"| {' | '.join(cells)} |", flush=True)

    kinds = ["false alarms", "misses", "unresolved"]
    totals = {name: Counter() for name in CHECKERS}
    print_row("Function; the mistake", *CHECKERS)
    print_row(*["---"] * (1 + len(CHECKERS)))
    for title, make in (CASES | LAYER_CASES).items():
        cells = []
        for name, checker in CHECKERS.items():
            tally = score(checker, make, seeds)
            totals[name] += tally
            failures = ", ".join(f"{kind}: {tally[kind]}" for kind in kinds if tally[kind])
            cells.append("n/a" if tally["does not apply"] else failures or "✓")
        print_row(title, *cells)
    for kind in [*kinds, "CPU seconds"]:
        print_row(f"**{kind}**", *(f"{round(total[kind], 1):g}" for total in totals.values()))


if __name__ == "__main__":
    main()
