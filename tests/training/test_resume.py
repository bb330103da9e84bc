"""However a run is stopped, `--resume` ends where the unbroken run does."""

import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time

import pytest
from safetensors.numpy import load_file

import minis2s
from minis2s.training import run, run_folder
from minis2s.training.trainer import Trainer

# Three steps an epoch, with dropout, coins, subwords, sorted batches and a schedule.
OPTIONS = "--hidden 8 --embedding 8 --batch-size 10 --teacher-forcing 0.5 --lr 0.05 --device cpu"


def outcome(folder):
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    files = (load_file(folder / f"{name}.safetensors") for name in ("model", "last"))
    tensors = [{name: tensor.tobytes() for name, tensor in file.items()} for file in files]
    return [line | {"train_seconds": None} for line in lines], tensors


@pytest.fixture
def train(cli, numbers):
    def train(out, *more):
        return cli("train", numbers, *OPTIONS.split(), "--epochs", 4, "--out", out, *more)

    return train


@pytest.fixture
def unbroken(train, tmp_path):
    assert train("unbroken").status == 0
    return outcome(tmp_path / "unbroken")


def on_call(monkeypatch, owner, name, number, action):
    real, calls = getattr(owner, name), itertools.count(1)

    def wrapper(*arguments):
        if next(calls) == number:
            action()
        return real(*arguments)

    monkeypatch.setattr(owner, name, wrapper)


@pytest.mark.parametrize("steps", [0, 1, 3, 7])
def test_a_run_goes_on_from_max_steps(train, unbroken, tmp_path, steps):
    train("run", "--max-steps", steps)
    assert f"resuming after step {steps}" in train("run", "--resume").err
    assert outcome(tmp_path / "run") == unbroken


@pytest.mark.parametrize(
    ("number", "step"), [(signal.SIGINT, 1), (signal.SIGTERM, 5), (signal.SIGINT, 12)]
)
def test_a_signal_saves_and_stops(train, unbroken, tmp_path, monkeypatch, number, step):
    handler = signal.getsignal(number)
    on_call(monkeypatch, Trainer, "step", step, lambda: signal.raise_signal(number))
    result = train("run")
    assert result.status == 130
    assert f"saved at step {step};" in result.err
    assert signal.getsignal(number) == handler
    minis2s.load(tmp_path / "run")
    assert train("run", "--resume").status == 0
    assert outcome(tmp_path / "run") == unbroken


@pytest.mark.parametrize("failing", range(1, 14))
def test_a_write_that_fails_loses_nothing(train, unbroken, tmp_path, monkeypatch, failing):
    def full_disk():
        raise OSError(28, "No space left on device")

    on_call(monkeypatch, os, "fsync", failing, full_disk)
    result = train("run")
    assert result.status == 1
    assert "No space left" in result.err
    for path in (tmp_path / "run").glob("*.safetensors"):
        minis2s.load(path)
    assert train("run", "--resume").status == 0
    assert outcome(tmp_path / "run") == unbroken


def test_kills_at_random_moments_lose_nothing(train, numbers, tmp_path):
    """The killed runs save after every step, so that most kills land in a save."""
    train("unbroken", "--epochs", 30)
    code = "from minis2s import cli, training; training.run.SECONDS_BETWEEN_SAVES = 0; cli.main()"
    options = f"{OPTIONS} --epochs 30 --out run --resume".split()
    rng, statuses = random.Random(0), []
    for _ in range(6):
        command = [sys.executable, "-c", code, "train", numbers, *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            next((line for line in process.stderr if line.startswith(b"epoch")), None)
            time.sleep(rng.uniform(0, 0.05))
            process.kill()
        statuses.append(process.returncode)
        minis2s.load(tmp_path / "run")
    assert any(statuses)
    assert train("run", "--epochs", 30, "--resume").status == 0
    assert outcome(tmp_path / "run") == outcome(tmp_path / "unbroken")


def test_a_long_epoch_is_saved_on_the_way(train, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "SECONDS_BETWEEN_SAVES", 0)
    on_call(monkeypatch, Trainer, "step", 3, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train("run")
    assert run_folder.read_saved(tmp_path / "run").progress.step == 2


def test_a_finished_run_says_so_and_can_be_given_more_epochs(train, cli, numbers, tmp_path):
    train("unbroken", "--schedule", "constant")
    train("run", "--schedule", "constant", "--epochs", 2)
    before = {path: path.read_bytes() for path in (tmp_path / "run").glob("[!.]*")}
    result = cli("train", numbers, "--out", "run", "--resume")
    assert (result.status, "is finished" in result.err) == (0, True)
    assert {path: path.read_bytes() for path in before} == before
    cli("train", numbers, "--out", "run", "--resume", "--epochs", 4, "--device", "cpu")
    assert outcome(tmp_path / "run") == outcome(tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (str, ["--hidden", 9], "--hidden was 8 and is now 9"),
        (str, ["--preset", "tiny"], "--preset was attention"),
        (str, ["--valid", "pairs"], "training data has changed"),
        (lambda text: text + "a\tb\n", [], "were 24 pairs, and there are now 25"),
        (lambda text: text.replace("two", "too"), [], "their text or order differs"),
    ],
)
def test_changed_data_or_a_changed_model_is_refused(cli, numbers, tmp_path, change, options, cause):
    (tmp_path / "pairs").write_bytes(numbers.read_bytes())
    command = "train", "pairs", *OPTIONS.split(), "--resume"
    assert "starts from the beginning" in cli(*command, "--max-steps", 1).err
    before = outcome(tmp_path / "runs/pairs")
    (tmp_path / "pairs").write_text(change(numbers.read_text("utf-8")), "utf-8")
    result = cli(*command, *options)
    assert (result.status, cause in result.err) == (2, True)
    assert outcome(tmp_path / "runs/pairs") == before


def test_two_processes_cannot_write_one_run(numbers, tmp_path):
    command = [sys.executable, "-m", "minis2s", "train", numbers, "--out", tmp_path, "--resume"]
    with run_folder.locked(tmp_path):
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "another process is training" in result.stderr
    assert not list(tmp_path.glob("[!.]*"))


def test_divergence_names_the_step_and_the_tensor_and_keeps_the_good_weights(train, tmp_path):
    train("run", "--max-steps", 3)
    before = outcome(tmp_path / "run")
    result = train("run", "--resume", "--lr", 1e300)
    assert result.status == 1
    assert "not finite at step 5: encoder.embedding.weight" in result.err
    assert outcome(tmp_path / "run") == before
    assert train("run", "--resume", "--lr", 0.01).status == 0
