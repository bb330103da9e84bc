"""Functions with a right and a wrong gradient each, most of them nothing like our layers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minis2s.diagnosis.bugs import BUGS
from minis2s.diagnosis.frozen import SMALL, freeze_batch, random_model


class Case(NamedTuple):
    loss: Callable  # of one array
    x: np.ndarray
    right: np.ndarray
    wrong: np.ndarray


CASES = {}


def case(name):
    return lambda make: CASES.setdefault(name, make)


def changed(array, index, factor):
    array = array.copy()
    array[index] *= factor
    return array


@case("Rosenbrock; one entry 0.1% off")
def rosenbrock(rng):
    x = rng.uniform(-2, 2, 8)
    bend, grad = x[1:] - x[:-1] ** 2, np.zeros(8)
    grad[:-1] = -400 * x[:-1] * bend - 2 * (1 - x[:-1])
    grad[1:] += 200 * bend

    def loss(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    return Case(loss, x, grad, changed(grad, 3, 1.001))


@case("log-determinant; transposed")
def log_determinant(rng):
    x = np.eye(4) * 3 + rng.uniform(-1, 1, (4, 4))
    return Case(lambda x: np.linalg.slogdet(x)[1], x, np.linalg.inv(x).T, np.linalg.inv(x))


@case("power spectrum; factor 2 lost")
def spectrum(rng):
    x, weights = rng.standard_normal(16), rng.random(16)
    half = 16 * np.fft.ifft(weights * np.fft.fft(x)).real
    return Case(lambda x: weights @ np.abs(np.fft.fft(x)) ** 2, x, 2 * half, half)


@case("logistic regression in float32; 1% off")
def logistic(rng):
    a, x = rng.standard_normal((50, 6), np.float32), rng.standard_normal(6, np.float32)
    grad = a.T @ (1 / (1 + np.exp(-a @ x))) / 50
    return Case(lambda x: np.logaddexp(0, a @ x).mean(), x, grad, 1.01 * grad)


@case("float32 inside, float64 outside; 1% off")
def hidden_float32(rng):
    x = rng.standard_normal(6)
    grad = 1 - np.tanh(x) ** 2
    return Case(lambda x: float(np.tanh(x.astype(np.float32)).sum()), x, grad, 1.01 * grad)


def sines(rng, height=1.0, width=1.0, floor=0.0, centre=0.0):
    x = centre + width * rng.standard_normal(6)
    grad = height / width * np.cos((x - centre) / width)
    return Case(lambda x: floor + height * np.sin((x - centre) / width).sum(), x, grad, 2 * grad)


case("loss of size 1e-12; doubled")(lambda rng: sines(rng, height=1e-12))
case("parameters of size 1e-8; doubled")(lambda rng: sines(rng, width=1e-8))
case("parameters of size 1e8; doubled")(lambda rng: sines(rng, width=1e8))
case("parameters near 1e6; doubled")(lambda rng: sines(rng, centre=1e6))
case("constant 1e9 in the loss; doubled")(lambda rng: sines(rng, floor=1e9))
case("constant 1e17 in the loss; doubled")(lambda rng: sines(rng, floor=1e17))


@case("at a minimum; 0.001 for 0")
def minimum(rng):
    a, x = rng.standard_normal((9, 4)), rng.standard_normal(4)
    b = (a * x).sum(axis=1)
    grad = 2 * a.T @ (a @ x - b)
    return Case(lambda x: ((a @ x - b) ** 2).sum(), x, grad, grad + 1e-3)


@case("ReLU 1e-7 from its kink; leaks")
def near_kink(rng):
    x = np.append(rng.standard_normal(5), [1e-7, -1e-7])
    return Case(lambda x: np.maximum(x, 0).sum(), x, 1.0 * (x > 0), np.where(x > 0, 1, 0.01))


@case("ReLU on its kink; another entry doubled")
def on_kink(rng):
    x = np.append(rng.random(5), 0)
    return Case(lambda x: np.maximum(x, 0).sum(), x, 1.0 * (x > 0), changed(1.0 * (x > 0), 2, 2))


@case("fine ripple on a slope; ripple ignored")
def ripple(rng):
    x = rng.standard_normal(4)
    return Case(
        lambda x: (x + 1e-6 * np.sin(1e6 * x)).sum(), x, 1 + np.cos(1e6 * x), np.ones_like(x)
    )


@case("ripple of height 1e-14; ripple ignored")
def finest_ripple(rng):
    x = rng.standard_normal(4)
    return Case(
        lambda x: (x + 1e-14 * np.sin(1e12 * x)).sum(), x, 1 + np.cos(1e12 * x) / 100, np.ones(4)
    )


def softmax(z):
    return np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)


@case("log(p + 1e-8), the usual gradient; 0.1% off")
def guarded_log(rng):
    z, onehot = rng.standard_normal((4, 10)), np.eye(10)[[1, 4, 4, 7]]
    grad = softmax(z) - onehot
    return Case(lambda z: -(onehot * np.log(softmax(z) + 1e-8)).sum(), z, grad, 1.001 * grad)


@case("a solver that stops at 1e-9; 0.1% off")
def solver(rng):
    def fixed_point(x):
        u = np.zeros_like(x)
        while abs((v := 0.7 * np.cos(u) + x) - u).max() >= 1e-9:
            u = v
        return v

    x = rng.standard_normal(5)
    grad = 1 / (1 + 0.7 * np.sin(fixed_point(x)))
    return Case(lambda x: fixed_point(x).sum(), x, grad, 1.001 * grad)


@case("a shift that cancels, in float32; 1.5 for 0")
def shift(rng):
    z, x = rng.standard_normal((4, 10), np.float32), np.ones((4, 1), np.float32)
    return Case(lambda x: softmax(z + x)[:, 0].sum(), x, 0 * x, 1.5 * x)


@case("a float16 term in a float64 loss; doubled")
def float16_term(rng):
    def loss(x):
        return np.sin(x.astype(np.float16).astype(np.float64)).sum() / 100 + (x**2).sum()

    x = rng.standard_normal(5)
    grad = np.cos(x) / 100 + 2 * x
    return Case(loss, x, grad, 2 * grad)


@case("fresh dropout in each call; doubled")
def random_loss(rng):
    x = rng.standard_normal(20)
    grad = 2 * x * (rng.random(20) < 0.5)
    return Case(lambda x: x**2 @ (rng.random(20) < 0.5), x, grad, 2 * grad)


@case("3 rows used of 2,000; repeated id lost")
def sparse_rows(rng):
    x, ids = rng.standard_normal((2000, 8)), [17, 1200, 17, 1999]
    right, wrong = np.zeros((2, *x.shape))
    np.add.at(right, ids, np.cos(x[ids]))
    wrong[ids] += np.cos(x[ids])
    return Case(lambda x: np.sin(x[ids]).sum(), x, right, wrong)


@case("5,000 entries; one 1% off")
def one_of_many(rng):
    x = rng.standard_normal((100, 50))
    return Case(lambda x: np.sin(x).sum(), x, np.cos(x), changed(np.cos(x), (31, 7), 1.01))


@case("5,000 entries in float32; one 1% off")
def one_of_many_float32(rng):
    loss, *arrays = one_of_many(rng)
    return Case(loss, *(array.astype(np.float32) for array in arrays))


@case("our encoder's W_hh; dc carry dropped")
def recurrent_weight(rng):
    seed, name = int(rng.integers(1000)), "encoder.rnn.weight_hh_l0"
    trial = freeze_batch(random_model(SMALL, seed, "cpu"), 0.5, seed)
    right = trial.gradients()[name]
    BUGS["dropped-dc-carry"].plant(trial.model)

    def loss(x):
        trial.model.params[name] = x
        return trial.loss()

    return Case(loss, trial.model.params[name].copy(), right, trial.gradients()[name])
