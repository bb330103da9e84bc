"""The whole product through the CUDA backend's code."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import minis2s
from minis2s import InputError
from minis2s.backend import cuda_obstacle, resolve_device
from tests.helpers import SOURCES, TARGETS, assert_close, make_model, sampled, stepper_on


@pytest.mark.parametrize("optimizer", sampled(["adam", "sgd"], ["sgd"]))  # test_replay.py has Adam
def test_a_seed_trains_the_same_model_on_both_devices(cupy, numbers, tmp_path, optimizer):
    options = {"hidden": 6, "embedding": 4, "layers": 2, "epochs": 2, "batch_size": 8}
    options |= {"dropout": 0.3, "teacher_forcing": 0.5, "dtype": "float64", "optimizer": optimizer}
    cpu, gpu = (minis2s.train(numbers, tmp_path / d, device=d, **options) for d in ("cpu", "cuda"))
    assert isinstance(gpu.model.params.flat, cupy.ndarray)
    assert_close(gpu.model.params.flat, cpu.model.params.flat, 1e-9)
    assert_close(minis2s.load(tmp_path / "cuda").model.params.flat, gpu.model.params.flat, 0)


def test_a_model_from_the_cpu_translates_and_scores_alike(cupy, cli, trained_run, numbers):
    translated = cli(
        "translate", trained_run, "--device", "cuda", stdin=b"two, five.\none, four.\n"
    )
    assert translated.out == "zwei, fünf!\neins, vier!\n"
    cpu, gpu = (
        json.loads(cli("evaluate", trained_run, numbers, "--json", "--device", device).out)
        for device in ("cpu", "cuda")
    )
    assert gpu.pop("bleu_signature") == cpu.pop("bleu_signature")
    assert gpu == pytest.approx(cpu, rel=1e-3)


def test_gradcheck_passes(cupy, cli):
    size = ["--hidden", 1, "--layers", 1, "--embedding", 1]
    assert cli("gradcheck", "--device", "cuda", *size).status == 0


@pytest.mark.parametrize("teacher_forcing", [0, 0.5, 1])
def test_a_step_uploads_once_and_waits_once(counts, teacher_forcing):
    model = make_model("cuda", dropout=0.3, dtype="float32")
    stepper = stepper_on(model, SOURCES, TARGETS, teacher_forcing=teacher_forcing, graphs=False)
    counts.clear()
    stepper.step(range(3))
    steps = max(map(len, SOURCES)) + 2 + max(map(len, TARGETS)) + 1
    cells = 2 * model.config.layers * steps  # forward and backward
    others = 4 + 2 + 2 + 1 + 1  # masks, the loss, scatters, the norm, Adam
    assert counts == {"uploads": 1, "waits": 1, "launches": cells + others}


def test_without_cupy_cuda_says_how_to_get_it(cli, trained_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    refused = cli("translate", trained_run, "--device", "cuda")
    assert refused.status == 2
    assert 'CuPy is not installed: in the clone, run pip install ".[cuda13]"' in refused.err


@pytest.mark.parametrize(
    ("driver", "status", "message"),
    [(0, 35, "no NVIDIA driver"), (11000, 35, "too old"), (13000, 100, "finds no GPU")],
)
def test_a_missing_driver_or_card_is_named(stand_in, driver, status, message):
    def count_devices():
        raise stand_in.cuda.runtime.CUDARuntimeError(status)

    stand_in.cuda.runtime.driverGetVersion = lambda: driver
    stand_in.cuda.runtime.getDeviceCount = count_devices
    assert resolve_device("auto") == "cpu"
    with pytest.raises(InputError, match=message):
        resolve_device("cuda")


def test_a_missing_library_is_named(stand_in):
    def matmul(*_):
        raise ImportError("libcublas.so.13: cannot open shared object file")

    stand_in.matmul = matmul
    assert "libcublas.so.13" in cuda_obstacle()


def test_an_old_card_is_told_to_exchange_its_cupy(stand_in):
    def matmul(*_):
        raise RuntimeError("nvrtc: error: invalid value for --gpu-architecture (-arch)")

    stand_in.matmul = matmul
    assert 'uninstall cupy-cuda13x, and then pip install ".[cuda12]"' in cuda_obstacle()
    assert "[cuda13]" not in cuda_obstacle()


def test_an_old_cupy_is_refused_with_the_version_that_is_needed(stand_in, cli):
    stand_in.__version__ = "13.6.0"
    refused = cli("bench", "--profile", "--device", "cuda")
    assert (refused.status, "needs CuPy 14 or later, not 13.6.0" in refused.err) == (2, True)
    assert resolve_device("auto") == "cpu"


def test_a_card_without_atomic_doubles_computes_only_in_float32(stand_in):
    def loss(dtype):
        model = make_model("cuda", dtype=dtype)
        return model.forward(model.batch(SOURCES, TARGETS))[0].mean

    stand_in.cuda.Device = lambda: SimpleNamespace(compute_capability="52")
    assert loss("float32") > 0
    with pytest.raises(InputError, match=r"float64 needs a GPU of compute capability 6\.0"):
        loss("float64")


def test_models_on_both_devices_live_side_by_side(cupy):
    cpu, gpu = make_model("cpu"), make_model("cuda", seed=1)
    gpu.params.load(cpu.params)
    losses = [model.forward(model.batch(SOURCES, TARGETS))[0] for model in (cpu, gpu)]
    assert isinstance(losses[0].total, np.floating)
    assert losses[1].mean == pytest.approx(losses[0].mean, abs=1e-12)
