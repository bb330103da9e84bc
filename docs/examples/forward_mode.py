"""Forward mode beside BPTT: two ways to the same gradient of a plain RNN.

    hₜ = tanh(W_ih xₜ + b_ih + W_hh hₜ₋₁ + b_hh)        loss = ½ Σₜ |hₜ − targetₜ|²

BPTT stores every step, and then carries the vector ∂loss/∂hₜ back. Forward mode, which is called
real-time recurrent learning (RTRL; Williams and Zipser, 1989), stores no step. It carries ∂hₜ/∂W
along with hₜ, so it has the gradient so far at every step. But ∂hₜ/∂W is H times as large as W.

Shapes: T steps of one sequence, E input features, H hidden units, K = E + 1 + H + 1 columns of W.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

import minis2s
from minis2s import layers

Array = np.ndarray
LENGTH, FEATURES = 100, 4  # T and E


def forward(x: Array, targets: Array, weights: Any) -> tuple[float, Any]:
    rows, packing = layers.pack(x[:, None])  # a batch of one sequence
    h, _, loop = layers.recurrent_forward(rows, packing, None, weights, layers.RNN)
    errors = h - targets
    return 0.5 * (errors**2).sum(), (loop, errors)


def backward(cache: Any, weights: Any) -> Any:
    loop, errors = cache
    grads = layers.zeros_like(weights)
    layers.recurrent_backward(errors, None, loop, weights, layers.RNN, grads)
    return grads


def as_matrix(weights: Any) -> Array:
    """W = [W_ih, b_ih, W_hh, b_hh], (H, K), so that hₜ = tanh(W uₜ) for uₜ = [xₜ, 1, hₜ₋₁, 1]."""
    return np.column_stack([*weights.ih, *weights.hh])


def bptt(x: Array, targets: Array, weights: Any) -> Array:
    _, cache = forward(x, targets, weights)
    return as_matrix(backward(cache, weights))


def rtrl(x: Array, targets: Array, weights: Any) -> Array:
    """Under z and h stand their derivatives: h_by_W[k, i, j] is ∂h[k]/∂W[i, j]."""
    W, W_hh = as_matrix(weights), weights.hh.weight
    H, K = W.shape
    units = np.arange(H)
    h, h_by_W, dW = np.zeros(H), np.zeros((H, H, K)), np.zeros((H, K))
    for x_t, target in zip(x, targets, strict=True):
        u = np.hstack([x_t, 1, h, 1])

        z = W @ u
        z_by_W = np.tensordot(W_hh, h_by_W, axes=1)  # W acts on z through hₜ₋₁,
        z_by_W[units, units] += u  # and row i of W acts on z[i] directly

        h = np.tanh(z)
        h_by_W = (1 - h**2)[:, None, None] * z_by_W

        dW += np.tensordot(h - target, h_by_W, axes=1)  # chain rule: ∂lossₜ/∂hₜ · ∂hₜ/∂W
    return dW


def multiplications(T: int, E: int, H: int) -> tuple[int, int]:
    """Those in the matrix products of BPTT, and of RTRL."""
    size = H * (E + 1 + H + 1)  # of W
    in_bptt = T * 3 * size  # W u going forward; dz W and dzᵀ u going back
    in_rtrl = T * (1 + H * H + H) * size  # W u, and the two tensordots
    return in_bptt, in_rtrl


def measure(method: Callable[..., Array], *problem: Any) -> tuple[Array, float, int]:
    """Return the gradient, the milliseconds that it took, and the peak of its memory in kB."""
    start = time.perf_counter()
    dW = method(*problem)
    seconds = time.perf_counter() - start
    tracemalloc.start()  # it slows Python down, so it gets a run of its own
    method(*problem)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return dW, seconds * 1000, peak // 1000


def make_problem(T: int, E: int, H: int, rng: np.random.Generator) -> tuple[Array, Array, Any]:
    x, targets = rng.standard_normal((T, E)), rng.uniform(-1, 1, (T, H))
    return x, targets, layers.recurrent_weights(E, H, layers.RNN, rng)


def check(rng: np.random.Generator) -> None:
    """Compare BPTT with finite differences. The table then compares RTRL with BPTT."""
    x, targets, weights = make_problem(5, 2, 3, rng)
    _, cache = forward(x, targets, weights)
    grads = backward(cache, weights)
    minis2s.check_gradients(lambda w: forward(x, targets, w)[0], weights, grads).assert_ok()
    print("the gradients are ok")


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare the costs of RTRL and BPTT.")
    parser.add_argument("--widths", type=int, nargs="+", default=[4, 8, 16, 32, 64, 128])
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    check(rng)

    print("                multiplications     memory (kB)        time (ms)")
    print("width       BPTT           RTRL   BPTT     RTRL    BPTT     RTRL  difference")
    for H in options.widths:
        problem = make_problem(LENGTH, FEATURES, H, rng)
        bptt_count, rtrl_count = multiplications(LENGTH, FEATURES, H)
        bptt_dW, bptt_ms, bptt_kB = measure(bptt, *problem)
        rtrl_dW, rtrl_ms, rtrl_kB = measure(rtrl, *problem)
        difference = np.linalg.norm(rtrl_dW - bptt_dW) / np.linalg.norm(bptt_dW)
        print(
            f"{H:5} {bptt_count:10,} {rtrl_count:14,} {bptt_kB:6,} {rtrl_kB:8,} "
            f"{bptt_ms:7.1f} {rtrl_ms:8.1f} {difference:11.0e}"
        )
        assert difference < 1e-12


if __name__ == "__main__":
    main()
