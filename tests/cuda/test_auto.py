"""`--device auto` takes the device that suits the size of the job, and says why."""

import subprocess
import sys

import pytest

import minis2s
from minis2s.backend import device_of, devices
from minis2s.data.examples import Examples
from minis2s.training import trainer
from minis2s.training.recipe import PRESETS, device_for
from minis2s.translation import translator

SMALL = "device: cpu, since this job is too small to gain from a GPU\n"
TINY = ["--preset", "tiny", "--hidden", 4, "--embedding", 2, "--epochs", 1]


@pytest.fixture
def large(monkeypatch):
    """Any job whose size is known counts as large."""
    monkeypatch.setattr(devices, "GPU_WORTHY_FLOPS", 1)


def test_small_jobs_run_on_the_cpu_without_importing_cupy(trained_run, numbers, tmp_path):
    commands = [
        ["train", numbers, "--out", tmp_path / "run", *TINY],
        ["train", numbers, "--out", tmp_path / "run", *TINY, "--epochs", 2, "--resume"],
        ["evaluate", trained_run, numbers],
        ["translate", trained_run, numbers],
        ["inspect", trained_run, "one, two.", "--out", tmp_path / "page.html"],
        ["gradcheck", "--hidden", 1, "--layers", 1, "--embedding", 1],
        ["vanishing", "--distance", 3, "--hidden", 2, "--seeds", 1],
    ]
    code = (
        "import sys; from minis2s.cli import main;"
        f"assert not any(main(words) for words in {[list(map(str, c)) for c in commands]});"
        "assert 'cupy' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count(SMALL) == len(commands)


def test_large_jobs_take_the_gpu(cupy, large, cli, numbers, tmp_path, monkeypatch):
    devices, search = [], translator.greedy_search

    def noting(model, *arguments):
        devices.append(device_of(model.params.flat))
        return search(model, *arguments)

    monkeypatch.setattr(translator, "greedy_search", noting)
    for command in (
        ["train", numbers, "--out", "run", *TINY],
        ["train", numbers, "--out", "run", *TINY, "--epochs", 2, "--resume"],
        ["evaluate", "run", numbers],
        ["translate", "run", numbers],
    ):
        assert "), since this job is large\n" in cli(*command).err
    minis2s.evaluate("run", numbers, device="auto")
    assert devices == ["cuda"] * 3
    assert cli("translate", "run", stdin=b"One\n").err.startswith("device: cpu, since standard")
    assert devices[-1] == "cpu"


def test_training_in_python_returns_the_model_where_it_trained(cupy, numbers, tmp_path, request):
    options = {"preset": "tiny", "hidden": 4, "embedding": 2, "device": "auto", "max_steps": 1}
    assert device_of(minis2s.train(numbers, tmp_path, **options).model.params.flat) == "cpu"
    request.getfixturevalue("large")
    options |= {"max_steps": 2, "resume": True, "callback": (steps := []).append}
    assert device_of(minis2s.train(numbers, tmp_path, **options).model.params.flat) == "cuda"
    assert [device_of(step.gradients.flat) for step in steps] == ["cuda"]


def test_a_file_that_has_no_size_is_reported_by_its_reader(cli, trained_run):
    for name in ("missing.txt", "x" * 300):
        result = cli("translate", trained_run, name)
        assert (result.status, "cannot read" in result.err) == (2, True)


def test_a_large_job_without_a_gpu_says_so(large, cli, trained_run, numbers, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "device: cpu, since no GPU can be used" in cli("evaluate", trained_run, numbers).err
    assert "device:" not in cli("evaluate", trained_run, numbers, "--device", "cpu").err


@pytest.mark.parametrize(
    ("preset", "vocabulary", "options", "device"),
    [
        ("tiny", 50, {"epochs": 2}, "cpu"),
        ("classic", 6000, {}, "cuda"),
        ("classic", 6000, {"max_steps": 5}, "cpu"),
        ("attention", 4000, {}, "cuda"),
    ],
)
def test_the_size_of_a_run_decides(cupy, preset, vocabulary, options, device):
    examples = Examples([([4] * 13, [4] * 13)] * 29_000)
    recipe = PRESETS[preset].with_options(options)
    config = recipe.model_config(vocabulary, vocabulary)
    assert device_for("auto", config, recipe, examples)[0] == device


def test_a_gpu_validates_and_decodes_in_larger_batches(cupy, numbers, tmp_path, monkeypatch):
    validated, decoded = [], []

    def mean_loss(model, examples, batch_size):
        validated.append(batch_size)
        return 1.0

    def greedy_search(model, sources, *_):
        decoded.append(len(sources))
        return [[] for _ in sources]

    monkeypatch.setattr(trainer, "mean_loss", mean_loss)
    monkeypatch.setattr(translator, "greedy_search", greedy_search)
    options = {"preset": "tiny", "hidden": 2, "batch_size": 8, "max_steps": 0}
    for device in ("cpu", "cuda"):
        trained = minis2s.train(numbers, tmp_path / device, device=device, **options)
        trained.translate(["One"] * 200)
    trained.translate(["One"] * 200, batch_size=150)
    assert validated == [8, 512]
    assert decoded == [128, 72, 200, 150, 50]
