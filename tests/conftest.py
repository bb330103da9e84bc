import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import minis2s
from minis2s.backend import device_module

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def device():
    return "cpu"


@pytest.fixture(scope="session")
def xp(device):
    return device_module(device)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed: no parity tests")


@pytest.fixture(scope="session")
def rivals(torch):
    from benchmarks import rivals

    return rivals


@pytest.fixture(scope="session")
def number_pairs():
    english = ["One", "two", "three", "four", "five"]
    german = ["Eins", "zwei", "drei", "vier", "fünf"]
    words = list(zip(english, german, strict=True))
    return [(f"{a}, {b}.", f"{x}, {y}!") for a, x in words for b, y in words]


@pytest.fixture(scope="session")
def numbers(tmp_path_factory, number_pairs):
    path = tmp_path_factory.mktemp("data") / "numbers.tsv"
    path.write_text("".join(f"{s}\t{t}\n" for s, t in number_pairs), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, numbers):
    """A run that has learned `numbers` by heart."""
    folder = tmp_path_factory.mktemp("run")
    options = {"hidden": 64, "epochs": 4, "batch_size": 16, "lr": 0.01}
    repeated = folder / "repeated.tsv"
    repeated.write_bytes(numbers.read_bytes() * 40)
    minis2s.train(repeated, folder, valid=numbers, lowercase=True, **options)
    return folder
