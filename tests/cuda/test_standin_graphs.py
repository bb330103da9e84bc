"""Plant each kind of mistake that a graph invites, and see the stand-in catch it."""

import inspect
from contextlib import nullcontext
from ctypes import c_void_p

import numpy as np
import pytest

from minis2s.backend import Recorder, cublas, matmul, to_host
from tests.devices import real_cupy
from tests.helpers import SOURCES, TARGETS, assert_close, make_model


@pytest.fixture
def recorder(stand_in):
    return Recorder(stand_in)


def test_a_result_left_in_the_pool_is_poisoned(stand_in, recorder):
    x, results = stand_in.ones(3), []
    graph = recorder.record(lambda: results.append(x + 1))
    assert np.isnan(to_host(results[0])).all()
    graph.launch()
    assert np.isnan(to_host(results[0])).all()


def test_an_input_that_was_replaced_instead_of_overwritten_is_missed(stand_in, recorder):
    inputs, out = [stand_in.ones(3)], stand_in.zeros(3)
    graph = recorder.record(lambda: stand_in.copyto(out, inputs[0]))
    inputs[0] = stand_in.zeros(3)
    with pytest.raises(RuntimeError, match="has been freed"):
        graph.launch()


def test_a_pool_that_frees_its_blocks_is_caught(stand_in, recorder):
    x, recorder._pool = stand_in.ones(3), stand_in.cuda.MemoryPool()
    graph = recorder.record(lambda: x + 1)
    recorder._pool.free_all_blocks()
    with pytest.raises(RuntimeError, match="has been freed"):
        graph.launch()


def test_recording_with_the_ordinary_pool_is_caught(stand_in, recorder):
    stand_in.cuda.using_allocator, x = nullcontext, stand_in.ones(3)
    with pytest.raises(RuntimeError, match="pool that eager work also uses"):
        recorder.record(lambda: x + 1)


def test_a_launch_without_either_event_is_a_race(stand_in, recorder):
    x = stand_in.ones(3)
    graph = recorder.record(lambda: x.fill(2)).recorded
    with pytest.raises(RuntimeError, match="a race"):
        graph.launch(recorder.stream)
    recorder.stream.wait_event(stand_in.cuda.get_current_stream().record())
    graph.launch(recorder.stream)
    with pytest.raises(RuntimeError, match="a race"):
        x.sum()
    stand_in.cuda.runtime.deviceSynchronize()
    assert float(x.sum()) == 6


def test_a_token_count_left_as_a_python_number_is_frozen(recorder):
    model = make_model("cuda")
    batches, grads = [model.batch(SOURCES, TARGETS)], model.params.zeros_like()

    def work():
        model.backward(model.forward(batches[-1])[1], grads)

    graph = recorder.record(work)
    batches.append(batches[0]._replace(packing=batches[0].packing._replace(tokens=5)))
    work()
    eager = to_host(grads.flat)
    graph.launch()
    assert_close(grads.flat, eager * 5 / batches[0].packing.tokens)


def test_a_bare_product_planted_in_a_layer_is_refused(recorder, monkeypatch):
    model = make_model("cuda")
    batch = model.batch(SOURCES, TARGETS)
    monkeypatch.setattr("minis2s.layers.feedforward.matmul", lambda a, b, *_, **__: a @ b)
    with pytest.raises(NotImplementedError, match="cuBLAS"):
        recorder.record(lambda: model.backward(model.forward(batch)[1]))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"leading": 2}, RuntimeError, "status 7"),
        ({"leading": 9}, ValueError, "size of buffer"),
        ({"transposed": True}, ValueError, "size of buffer"),
    ],
)
def test_a_wrong_layout_is_caught(stand_in, recorder, monkeypatch, change, error, message):
    a, b, right = stand_in.ones((2, 3)), stand_in.ones((3, 3)), cublas.as_matrix
    monkeypatch.setattr(cublas, "as_matrix", lambda x: right(x)._replace(**change))
    with pytest.raises(error, match=message):
        recorder.record(lambda: matmul(a, b))


def test_a_stride_passed_as_a_python_int_is_caught(stand_in, recorder, monkeypatch):
    x = stand_in.ones((2, 2, 2))
    monkeypatch.setattr(cublas, "c_longlong", int)
    with pytest.raises(TypeError, match="would misread"):
        recorder.record(lambda: matmul(x, x))


def test_a_workspace_set_before_the_stream_is_lost(stand_in, recorder):
    handle, x = recorder._cublas, stand_in.ones((2, 2))
    handle._call("cublasSetStream_v2", handle.handle, c_void_p(recorder.stream.ptr))
    with pytest.raises(RuntimeError, match="without a workspace"):
        recorder.record(lambda: matmul(x, x))


def test_a_handle_on_another_stream_is_caught(stand_in, recorder):
    recorder._cublas = cublas.Cublas(stand_in, stand_in.cuda.get_current_stream())
    x = stand_in.ones((2, 2))
    with pytest.raises(RuntimeError, match="another stream"):
        recorder.record(lambda: matmul(x, x))


def test_the_stand_ins_streams_and_pools_have_nothing_that_cupys_lack(stand_in):
    from tests.cuda.standin import device, memory
    from tests.cuda.standin.arrays import signature

    for ours in (device.Stream, memory.MemoryPool):
        genuine = getattr(real_cupy().cuda, ours.__name__)
        for method, function in inspect.getmembers(ours, inspect.isfunction):
            if not method.startswith("_"):
                parameters = inspect.signature(function).parameters
                signature(getattr(genuine, method)).bind(*parameters)
