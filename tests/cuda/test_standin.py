"""Plant a mistake of each kind, and see the stand-in catch it."""

import numpy as np
import pytest

from minis2s.backend import kernels
from minis2s.layers import softmax_forward
from tests.helpers import SOURCES, TARGETS, make_model

HOST = np.ones(3)


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda xp, x: x + HOST, TypeError),
        (lambda xp, x: HOST * x, TypeError),
        (lambda xp, x: x * np.array(2.0), TypeError),
        (lambda xp, x: xp.matmul(x, HOST), TypeError),
        (lambda xp, x: xp.concatenate([x, HOST]), TypeError),
        (lambda xp, x: x.__setitem__(..., HOST), TypeError),
        (lambda xp, x: np.asarray(x), TypeError),
        (lambda xp, x: np.tanh(x), TypeError),
        (lambda xp, x: xp.errstate(), AttributeError),
        (lambda xp, x: x.tostring(), AttributeError),
        (lambda xp, x: xp.add(x, x, out=x, where=True), TypeError),
        (lambda xp, x: x.take(xp.arange(2), mode="clip"), TypeError),
        (lambda xp, x: x.max(initial=0), TypeError),
        (lambda xp, x: x[xp.arange(4)], IndexError),
    ],
)
def test_what_cupy_lacks_is_refused(stand_in, mistake, error):
    with pytest.raises(error):
        mistake(stand_in, stand_in.ones(3))


@pytest.mark.parametrize(
    ("action", "kind"),
    [
        (lambda xp, x: float(x.sum()), "waits"),
        (lambda xp, x: bool(x.max() > 0), "waits"),
        (lambda xp, x: x.argmax().item(), "waits"),
        (lambda xp, x: x[x > 0], "waits"),
        (lambda xp, x: xp.nonzero(x), "waits"),
        (lambda xp, x: xp.asnumpy(x), "waits"),
        (lambda xp, x: xp.asarray(HOST), "uploads"),
        (lambda xp, x: x[np.array([0, 1])], "uploads"),
    ],
)
def test_waits_and_uploads_are_counted(stand_in, counts, action, kind):
    action(stand_in, stand_in.ones(3))
    assert +counts == {kind: 1}


def test_a_host_array_planted_in_a_layer_fails_the_model(stand_in, monkeypatch):
    model = make_model("cuda")
    _, cache = model.forward(model.batch(SOURCES, TARGETS))
    monkeypatch.setattr("minis2s.layers.feedforward.array_module", lambda _: np)
    with pytest.raises(TypeError):
        model.backward(cache)


def test_an_unchecked_python_float_is_misread_as_on_a_gpu(stand_in):
    source = 'extern "C" __global__ void put(float* x, float value) { x[0] = value; }'
    x = stand_in.ones(1, "float32")
    stand_in.RawKernel(source, "put")((1,), (1,), (x, 2.0))
    assert x.item() == 0
    stand_in.RawKernel(source, "put")((1,), (1,), (x, np.float32(2)))
    assert x.item() == 2


def test_a_barrier_that_only_some_threads_reach_is_caught(stand_in):
    source = 'extern "C" __global__ void f(long long n) { if (threadIdx.x < n) __syncthreads(); }'
    kernel = stand_in.RawKernel(source, "f")
    for _ in range(2):
        kernel((2,), (4,), (4,))
        with pytest.raises(RuntimeError, match="not every thread reached the barrier"):
            kernel((2,), (4,), (3,))


@pytest.mark.parametrize("barrier", range(3))
def test_each_barrier_of_the_reduction_is_missed(stand_in, rng, barrier):
    pieces = kernels.PROBABILITIES.source("float64").split("__syncthreads();")
    pieces[barrier : barrier + 2] = ["".join(pieces[barrier : barrier + 2])]
    kernel = stand_in.RawKernel("__syncthreads();".join(pieces), "logits_to_probabilities")
    z = stand_in.asarray(rng.standard_normal((2, 64)))
    expected, _ = softmax_forward(z)
    kernel((2,), (64,), (z, stand_in.arange(2), stand_in.empty(2), 64))
    assert not float(abs(z - expected).max()) < 1e-6
