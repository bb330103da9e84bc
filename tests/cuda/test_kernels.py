"""Every kernel compiles for a GPU, and computes what its NumPy twin does."""

from pathlib import Path

import numpy as np
import pytest

import minis2s
from minis2s.backend import kernels, scatter_add, to_host, tuning
from minis2s.backend.kernels import BLOCK, Kernel
from minis2s.layers import dropout_mask, gpu_lstm, softmax
from minis2s.training import optimizers
from tests.devices import real_cupy

KERNELS = [k for k in (vars(kernels) | vars(gpu_lstm)).values() if isinstance(k, Kernel)]


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def draw(rng, dtype):
    return lambda *shape: rng.standard_normal(shape).astype(dtype)


def assert_twins(fused, plain):
    assert fused.dtype == plain.dtype
    tolerance = 16 * np.finfo(plain.dtype).eps * max(1, np.abs(plain).max())
    np.testing.assert_allclose(to_host(fused), plain, rtol=0, atol=tolerance, equal_nan=False)


def assert_same_writes(cupy, function, *arrays, **options):
    """Both get arrays with a spare row at the end, which a stray thread would spoil."""
    roomy = [np.concatenate([array, array[-1:]]) for array in arrays]
    on_device = [cupy.asarray(array) for array in roomy]
    function(*(array[:-1] for array in roomy), **options)
    function(*(array[:-1] for array in on_device), **options)
    for found, expected in zip(on_device, roomy, strict=True):
        if expected.dtype.kind == "f":
            assert_twins(found, expected)


def test_the_list_of_kernels_is_complete():
    sources = Path(minis2s.__file__).parent.glob("*/*.cu")
    assert sum(path.read_text().count("__global__") for path in sources) == len(KERNELS)


@pytest.mark.parametrize("path", sorted({k.path for k in KERNELS}), ids=lambda path: path.name)
def test_nvrtc_compiles_it(path, dtype):
    nvrtc, own = real_cupy().cuda.nvrtc, [kernel for kernel in KERNELS if kernel.path == path]
    program = nvrtc.createProgram(own[0].source(dtype), path.name, [], [])
    try:
        nvrtc.compileProgram(program, ["-arch=sm_90"])
    finally:
        assert nvrtc.getProgramLog(program).strip("\0") == ""
    assert all(kernel.name.encode() in nvrtc.getCUBIN(program) for kernel in own)


@pytest.mark.parametrize("classes", [1, 5, 33, BLOCK, BLOCK + 1, 3 * BLOCK + 7])
@pytest.mark.parametrize("spread", [1, 1000])
def test_the_cross_entropy(cupy, rng, draw, classes, spread):
    targets = np.array([0, classes - 1, *rng.integers(classes, size=3)])
    forward = softmax.logits_to_probabilities
    assert_same_writes(cupy, forward, spread * draw(5, classes), targets, draw(5))
    backward = softmax.probabilities_to_gradient
    assert_same_writes(cupy, backward, draw(5, classes), targets, draw(5), smoothing=0.1)


@pytest.mark.parametrize(("tokens", "width"), [(1, 1), (9, 3), (30, 70)])
def test_the_scatter(cupy, rng, draw, tokens, width):
    ids = rng.integers(4, size=tokens)
    assert_same_writes(cupy, scatter_add, draw(5, width), ids, draw(tokens, width))


@pytest.mark.parametrize("count", [1, BLOCK, 3 * BLOCK + 7])
def test_adam(cupy, draw, count):
    step = 0.7, 0.9, 0.999, 0.1, 1e-3  # scale, β₁, β₂, rate and ε
    assert_same_writes(cupy, tuning.adam_update, *draw(3, count), draw(count) ** 2, step=step)


@pytest.mark.parametrize("count", [0, 1, BLOCK + 1, 32 * BLOCK, 70 * BLOCK + 7])
def test_the_sum_of_squares(cupy, draw, count):
    x = draw(count + 1)  # a stray thread would add the last entry
    assert_twins(*(optimizers.sum_of_squares(array[:-1]) for array in (cupy.asarray(x), x)))


@pytest.mark.parametrize("generator", [np.random.PCG64, np.random.Philox])
def test_dropout_masks_are_the_same_bit_for_bit(cupy, dtype, generator):
    def masks(xp):
        rng = np.random.Generator(generator(7))
        shapes = [(1, 1), (3, 5), (4, BLOCK), (67, 201)]
        return [dropout_mask(shape, 0.3, rng, dtype, xp).tolist() for shape in shapes]

    assert masks(cupy) == masks(np)


def test_a_launch_refuses_what_the_kernel_would_misread(cupy):
    table, ids, rows = cupy.zeros((4, 2)), cupy.arange(3), cupy.ones((3, 2))
    mistakes = [
        ((table, ids, rows.astype("float32")), "rows must be a CuPy array of float64"),
        ((table, ids.astype("int32"), rows), "ids must be a CuPy array of int64"),
        ((table, np.arange(3), rows), "ids must be a CuPy array"),
        ((table.astype("float16"), ids, rows), "float32 or float64"),
        ((cupy.zeros((2, 4)).T, ids, rows), "table is written to, so it must be contiguous"),
    ]
    for arguments, message in mistakes:
        with pytest.raises(TypeError, match=message):
            scatter_add(*arguments)


def test_a_strided_input_is_read_correctly(cupy):
    table, rows = cupy.zeros((3, 2)), cupy.arange(6.0).reshape(2, 3).T
    scatter_add(table, cupy.arange(3), rows)
    assert table.tolist() == [[0, 3], [1, 4], [2, 5]]
