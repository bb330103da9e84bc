"""Products inside a graph, through our own cuBLAS handle, against NumPy's."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from minis2s.backend import Recorder, matmul
from tests.helpers import assert_close, sampled, seeds

LAYOUTS = ("dense", "transposed", "sliced", "transposed slice", "every other", "reversed")
sizes, layouts = st.integers(1, 4), st.sampled_from(LAYOUTS)


def laid_out(xp, values, layout):
    """The values on the device, as a view with NaN around it."""
    if layout.startswith("transposed") and values.ndim > 1:
        inner = "sliced" if layout == "transposed slice" else "dense"
        return laid_out(xp, values.swapaxes(-1, -2), inner).swapaxes(-1, -2)
    places = {
        "sliced": lambda size: (size + 3, slice(1, size + 1)),
        "every other": lambda size: (2 * size, slice(None, None, 2)),
        "reversed": lambda size: (size, slice(None, None, -1)),
    }
    place = places.get(layout, lambda size: (size, slice(None)))
    axes = [place(size) for size in values.shape]
    around = xp.full([size for size, _ in axes], np.nan, values.dtype)
    view = around[(*(index for _, index in axes), ...)]
    view[...] = xp.asarray(values)
    return view


AXES = [(1, 2), (2, 2), (3, 3), (3, 1), (1, 1), (2, 1), (3, 2), (2, 3)]


@pytest.mark.parametrize(("left", "right"), sampled(AXES, AXES[:4]))
def test_every_layout_gives_numpys_product(cupy, left, right):
    recorder = Recorder(cupy)

    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    @given(
        st.tuples(sizes, sizes, sizes, sizes),
        st.tuples(layouts, layouts, layouts),
        st.sampled_from(["float32", "float64"]),
        seeds,
    )
    def check(shape, layout, dtype, seed):
        (count, m, k, n), rng = shape, np.random.default_rng(seed)
        a = rng.standard_normal((count, m, k)[-left:]).astype(dtype)
        b = rng.standard_normal((count, k, n)[-right:] if right > 1 else k).astype(dtype)
        expected = np.asarray(a @ b)
        arrays = (a, b, np.full_like(expected, np.nan))
        a, b, out = (laid_out(cupy, *pair) for pair in zip(arrays, layout, strict=True))
        returned = cupy.empty(expected.shape, dtype)
        added = laid_out(cupy, np.ones_like(expected), layout[2])

        def work():
            assert matmul(a, b, out) is out
            returned[...] = matmul(a, b)
            assert matmul(a, b, added, add=True) is added

        recorder.record(work).launch()
        for product in (out, returned, added - 1):
            assert_close(product, expected, 1e-5 if dtype == "float32" else 1e-13)

    check()


def test_transposes_and_slices_are_not_copied(cupy):
    recorder, x, out = Recorder(cupy), cupy.ones((6, 8)), cupy.empty((9, 3))
    recorder.record(lambda: matmul(x[:, 2:7].T, x[:, :3], out[2:7])).launch()
    assert_close(out[2:7], np.full((5, 3), 6))
    assert recorder.pool_bytes == 0


def test_unusual_products_are_as_in_numpy(cupy):
    x, single = cupy.full((2, 2), 3.0), cupy.ones((2, 2), "float32")
    empty, mixed = cupy.ones((2, 2)), cupy.ones((2, 2))

    def work():
        matmul(x[:, :0], x[:0], empty)
        matmul(x[:, :0], x[:0], single, add=True)
        matmul(single, x, mixed)
        matmul(x, x, x)

    Recorder(cupy).record(work).launch()
    for product, entry in ((empty, 0), (mixed, 6), (x, 18)):
        assert_close(product, np.full((2, 2), entry))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: matmul(x, x), ValueError, "cannot multiply shapes"),
        (lambda x: matmul(x[None, None], x.T), ValueError, "cannot multiply shapes"),
        (lambda x: matmul(x, x.T, x), ValueError, "`out` has shape"),
        (lambda x: matmul(x.astype(int), x.T.astype(int)), TypeError, "float32 or float64"),
    ],
)
def test_a_product_that_cublas_would_misread_is_refused(cupy, mistake, error, message):
    x = cupy.ones((2, 3))
    with pytest.raises(error, match=message):
        Recorder(cupy).record(lambda: mistake(x))


@pytest.mark.parametrize(("switch", "axes", "rounded"), [("0", 2, 0), ("1", 2, 1), ("1", 3, 0)])
def test_tf32_is_used_where_cupy_uses_it(stand_in, monkeypatch, switch, axes, rounded):
    monkeypatch.setenv("CUPY_TF32", switch)
    recorder, x = Recorder(stand_in), stand_in.ones((2,) * axes, "float32")
    recorder.record(lambda: matmul(x, x))
    assert recorder._cublas.library.tf32_products == rounded
