import io
import sys
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import minis2s
from minis2s.backend import cuda_obstacle, device_module
from minis2s.cells import CELLS
from minis2s.cli import FALSE_WARNINGS_ON_MACOS, main
from tests.devices import installed_stand_in, real_cupy

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["cpu", "cuda", "stand-in"],
        default="cpu",
        help="where the layer, gradient and parity tests run",
    )


def pytest_configure(config):
    # Barely trained models earn these. The tests of each warning ask for it with pytest.warns.
    config.addinivalue_line("filterwarnings", "ignore::minis2s.InputWarning")
    if sys.platform == "darwin":
        config.addinivalue_line(
            "filterwarnings", f"ignore:{FALSE_WARNINGS_ON_MACOS}:RuntimeWarning"
        )
    if config.getoption("device") == "cuda" and (obstacle := cuda_obstacle()):
        raise pytest.UsageError(f"the GPU tests cannot run: {obstacle}")


@pytest.fixture(autouse=True)
def _forget_registered_cells():
    """Otherwise a test's result would depend on which tests ran before it in its process."""
    with mock.patch.dict(CELLS):
        yield


@pytest.fixture(scope="session")
def device(pytestconfig):
    asked = pytestconfig.getoption("device")
    with installed_stand_in() if asked == "stand-in" else nullcontext():
        yield "cpu" if asked == "cpu" else "cuda"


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
    options = {"preset": "tiny", "hidden": 64, "epochs": 4, "batch_size": 16, "lr": 0.01}
    repeated = folder / "repeated.tsv"
    repeated.write_bytes(numbers.read_bytes() * 40)
    minis2s.train(repeated, folder, valid=numbers, lowercase=True, **options)
    return folder


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Run a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def cli(*arguments, stdin=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return cli


@pytest.fixture
def stand_in():
    with installed_stand_in() as module:
        yield module


@pytest.fixture
def counts(stand_in):
    from tests.cuda.standin import counts

    counts.clear()
    return counts


@pytest.fixture
def cupy(request):
    """The real CuPy under `--device cuda`, and otherwise the stand-in."""
    on_gpu = request.config.getoption("device") == "cuda"
    return real_cupy() if on_gpu else request.getfixturevalue("stand_in")
