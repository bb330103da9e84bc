"""Recording and replaying, on the stand-in or, under `--device cuda`, on the card."""

import gc

import numpy as np
import pytest

from minis2s.backend import Recorder, leaves, matmul, to_device, to_host
from minis2s.backend.arrays import as_views, joined
from minis2s.model.batch import framed, pack_batch
from tests.helpers import SOURCES, TARGETS, assert_close, loss_and_gradients, opinionated_model

REFUSED = {
    "@": lambda xp, x: x @ x.T,
    "matmul": lambda xp, x: xp.matmul(x, x.T),
    "einsum": lambda xp, x: xp.einsum("ij,kj->ik", x, x),
    "host data": lambda xp, x: xp.asarray(np.arange(5)),
    "host index": lambda xp, x: x[np.arange(2)],
    "list index": lambda xp, x: x[[0, 2]],
    "float": lambda xp, x: x * float(x[0, 0]),
    "to_host": lambda xp, x: to_host(x),
    "nonzero": lambda xp, x: xp.nonzero(x),
    "mask": lambda xp, x: x[x > 0],
    "concatenate": lambda xp, x: xp.concatenate([x] * 9),
    "stack": lambda xp, x: xp.stack([x] * 9),
}
RECORDABLE = {
    "elementwise": lambda xp, x, ids: xp.where(x > 0, xp.tanh(x) ** 2, 1 - x).astype("float32"),
    "constants": lambda xp, x, ids: xp.full(4, 0.5) + xp.arange(4) + xp.zeros_like(x),
    "copy": lambda xp, x, ids: x.T.reshape(-1),
    "entry": lambda xp, x, ids: x * x[1, 2],
    "index": lambda xp, x, ids: x[ids[ids]] + x[xp.arange(3), ids][:, None],
    "reductions": lambda xp, x, ids: x.sum(axis=1) + x.max() + x.argmax(axis=1),
    "dot": lambda xp, x, ids: xp.dot(x.ravel(), x.ravel()),
    "concatenate": lambda xp, x, ids: xp.concatenate([x] * 8, axis=1),
    "product": lambda xp, x, ids: matmul(x, x.T),
}


@pytest.mark.parametrize("name", RECORDABLE)
def test_a_replay_computes_from_what_the_arrays_hold_at_its_launch(cupy, rng, name):
    operation, x, ids = RECORDABLE[name], cupy.zeros((3, 4)), cupy.zeros(3, np.int64)
    out = cupy.empty_like(operation(cupy, x, ids))
    graph = Recorder(cupy).record(lambda: cupy.copyto(out, operation(cupy, x, ids)))
    for _ in range(2):
        x[...] = cupy.asarray(rng.standard_normal((3, 4)))
        ids[...] = cupy.asarray(rng.permutation(3))
        graph.launch()
        assert_close(out, operation(cupy, x, ids))


def test_nothing_happens_until_a_launch_and_python_values_are_frozen(cupy):
    x, settings = cupy.zeros(3), {"step": 1}
    graph = Recorder(cupy).record(lambda: cupy.add(x, settings["step"], out=x))
    assert to_host(x).tolist() == [0, 0, 0]
    settings["step"] = 100
    graph.launch()
    graph.launch()
    assert to_host(x).tolist() == [2, 2, 2]


def test_launches_are_in_order_with_the_eager_work_around_them(cupy, pytestconfig):
    on_gpu = pytestconfig.getoption("device") == "cuda"
    x = cupy.zeros(1 << 24 if on_gpu else 4, np.int64)  # large enough for a race to show
    graph = Recorder(cupy).record(lambda: cupy.multiply(x, 2, out=x))
    for _ in range(40):
        x += 1
        graph.launch()
    assert int(x.min()) == int(x.max()) == 2**41 - 2


@pytest.mark.parametrize("name", REFUSED)
def test_a_failed_recording_changes_nothing_and_leaves_all_usable(cupy, name):
    recorder, x = Recorder(cupy), cupy.ones((3, 4))
    out = cupy.zeros((3, 3))
    earlier = recorder.record(lambda: matmul(x, x.T, out))

    def work():
        x.fill(7)
        REFUSED[name](cupy, x)

    with pytest.raises(RuntimeError) as refusal:
        recorder.record(work)
    assert "Invalidated" not in str(refusal.value)  # the cause is raised, and not its consequence
    assert gc.isenabled()
    assert_close(matmul(x, x.T), np.full((3, 3), 4))
    earlier.launch()
    recorder.record(lambda: matmul(out, out, out)).launch()
    assert_close(out, np.full((3, 3), 48))


def test_an_interrupt_ends_the_recording(cupy):
    recorder, x = Recorder(cupy), cupy.ones(3)

    def work():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        recorder.record(work)
    recorder.record(lambda: x.fill(2)).launch()
    assert float(x.sum()) == 6


def test_graphs_share_a_pool_that_lives_as_long_as_they_do(cupy):
    recorder, x = Recorder(cupy), cupy.ones(1024)
    assert recorder.pool_bytes == 0
    graphs = [recorder.record(lambda: cupy.copyto(x, x + 1))]
    needed = recorder.pool_bytes
    graphs.append(recorder.record(lambda: cupy.copyto(x, x * 3)))
    assert recorder.pool_bytes == needed >= x.nbytes

    recorder._pool.free_all_blocks()  # as CuPy does when memory runs short
    del recorder
    gc.collect()
    for graph in graphs:
        graph.launch()
    assert_close(x, np.full(1024, 6))


def test_a_closed_recorder_neither_records_nor_launches(cupy):
    recorder, x = Recorder(cupy), cupy.ones(3)
    graph = recorder.record(lambda: cupy.copyto(x, x + 1))
    recorder.close()
    assert recorder.pool_bytes == 0
    for use in (graph.launch, lambda: recorder.record(lambda: None)):
        with pytest.raises(RuntimeError, match="is closed"):
            use()


@pytest.mark.parametrize(
    ("cell", "bidirectional", "attention", "dtype"),
    [
        ("lstm", False, "none", "float64"),
        ("lstm", True, "additive", "float32"),
        ("gru", True, "dot", "float64"),
        ("rnn", False, "additive", "float64"),
    ],
)
def test_the_models_own_passes_replay_rightly_on_other_batches(
    cupy, cell, bidirectional, attention, dtype
):
    options = {"cell": cell, "bidirectional": bidirectional, "attention": attention}
    model = opinionated_model("cuda", **options, dtype=dtype, dropout=0.2)
    model.params.flat[...] *= 0.5
    room = np.array([12, 7, 6])  # more steps than CuPy could join while recording

    def packed(sources, targets):
        return pack_batch(framed(sources), framed(targets), model.config, room, room)

    def masks(batch, seed):
        noise = model.noise(batch, seed, teacher_forcing=1)
        return noise._replace(free_steps=(1, 3))

    indices = cupy.asarray(joined(packed(SOURCES, TARGETS)))
    batch = as_views(packed(SOURCES, TARGETS), indices)
    noise, grads = masks(batch, 0), model.params.zeros_like()
    total, scale = cupy.zeros((), dtype), cupy.zeros((), dtype)

    def work():
        loss, cache = model.forward(batch, noise, label_smoothing=0.1)
        total[...] = loss.total
        model.backward(cache, grads, scale)

    graph = Recorder(cupy).record(work)
    others = [[8, 4, 4], [5, 6, 7, 8], [4]], [[9, 9, 4], [6], [5, 7, 4, 4, 8]]
    for seed, pairs in enumerate([(SOURCES, TARGETS), others]):
        eager_batch = to_device(cupy, packed(*pairs))
        eager_noise = masks(eager_batch, seed)
        loss, expected, _ = loss_and_gradients(model, eager_batch, eager_noise, smoothing=0.1)

        indices[...] = cupy.asarray(joined(packed(*pairs)))
        for kept, drawn in zip(*(arrays(cupy, n) for n in (noise, eager_noise)), strict=True):
            kept[...] = drawn
        scale.fill(1 / loss.tokens)
        grads.flat.fill(np.nan)
        graph.launch()
        tolerance = 1e-12 if dtype == "float64" else 1e-4
        assert_close(total, loss.total, tolerance)
        assert_close(grads.flat, expected.flat, tolerance)
        model.params.flat[...] -= 0.1 * grads.flat


def arrays(xp, tree):
    return [leaf for leaf in leaves(tree) if isinstance(leaf, xp.ndarray)]
