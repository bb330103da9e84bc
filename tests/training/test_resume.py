"""However a run is stopped, `--resume` ends where the unbroken run does."""

import errno
import itertools
import json
import math
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import minis2s
from minis2s.cli import main
from minis2s.training import run_folder, trainer
from minis2s.training.trainer import Trainer
from tests.helpers import sampled

# Three steps an epoch, with dropout, coins, subwords, sorted batches and a schedule.
OPTIONS = "--hidden 8 --embedding 8 --batch-size 10 --teacher-forcing 0.5 --lr 0.05 --device cpu"
LOGS = "metrics.jsonl", "steps.jsonl"


def outcome(folder):
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    files = (load_file(folder / f"{name}.safetensors") for name in ("model", "last"))
    tensors = [{name: tensor.tobytes() for name, tensor in file.items()} for file in files]
    steps = (folder / "steps.jsonl").read_text()
    return [line | {"train_seconds": None} for line in lines], steps, tensors


@pytest.fixture
def train(cli, numbers):
    def train(out, *more):
        return cli("train", numbers, *OPTIONS.split(), "--epochs", 4, "--out", out, *more)

    return train


@pytest.fixture(scope="module")
def unbroken(numbers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert main(["train", str(numbers), *OPTIONS.split(), "--epochs=4", f"--out={folder}"]) == 0
    return outcome(folder)


def on_call(monkeypatch, owner, name, number, action):
    real, calls = getattr(owner, name), itertools.count(1)

    def wrapper(*arguments):
        if next(calls) == number:
            action()
        return real(*arguments)

    monkeypatch.setattr(owner, name, wrapper)


@pytest.mark.parametrize("steps", sampled([0, 1, 3, 7], [0, 3, 7]))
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


@pytest.mark.parametrize("failing", sampled(range(1, 14), [1, 3, 5, 7, 10]))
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


@pytest.mark.parametrize("kills", sampled([2, 6], [2]))
def test_kills_at_random_moments_lose_nothing(train, numbers, tmp_path, kills):
    """The killed runs save after every step, so that most kills land in a save."""
    epochs = 6 * kills
    train("unbroken", "--epochs", epochs)
    code = "import minis2s.cli as cli, minis2s.training.run_folder as folder\n"
    code += "folder.SECONDS_BETWEEN_SAVES = 0; cli.main()"
    options = f"{OPTIONS} --epochs {epochs} --out run --resume".split()
    rng, statuses = random.Random(0), []
    for _ in range(kills):
        command = [sys.executable, "-c", code, "train", numbers, *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            next((line for line in process.stderr if line.startswith(b"epoch")), None)
            time.sleep(rng.uniform(0, 0.05))
            process.kill()
        statuses.append(process.returncode)
        minis2s.load(tmp_path / "run")
    assert any(statuses)
    assert train("run", "--epochs", epochs, "--resume").status == 0
    assert outcome(tmp_path / "run") == outcome(tmp_path / "unbroken")


def test_a_long_epoch_is_saved_on_the_way(train, tmp_path, monkeypatch):
    monkeypatch.setattr(run_folder, "SECONDS_BETWEEN_SAVES", 0)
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


@pytest.mark.parametrize("option", [("--truncate", 2), ("--plant", "swapped-gates")])
def test_an_experiment_resumes_as_it_was_set_up(train, unbroken, tmp_path, option):
    train("whole", *option)
    train("run", *option, "--max-steps", 4)
    assert train("run", "--resume").status == 0
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole") != unbroken
    train("plain", "--max-steps", 0)
    assert f"{option[0]} was" in train("plain", "--resume", *option).err


@pytest.fixture
def validation_losses(monkeypatch):
    """Give the validation after each step a chosen loss. Steps that are not named get 9."""
    losses, real = {}, Trainer._validate

    def validate(self):
        monkeypatch.setattr(trainer, "mean_loss", lambda *_: losses.get(self.progress.step, 9.0))
        return real(self)

    monkeypatch.setattr(Trainer, "_validate", validate)
    return losses


@pytest.mark.parametrize(
    ("stops", "best_epoch_end"),
    sampled(
        itertools.product([[7], [7, 8], [4, 7], [8, 10], [1]], [3, 9]),
        [([7, 8], 3), ([4, 7], 3), ([8, 10], 9), ([1], 9)],
    ),
    ids=str,
)
def test_a_best_step_inside_an_epoch_does_not_outlive_a_resume(
    train, validation_losses, tmp_path, stops, best_epoch_end
):
    validation_losses.update({best_epoch_end: 5.0, 1: 1.0, 4: 1.0, 7: 1.0, 8: 7.0, 10: 1.0})
    train("unbroken")
    for stop in stops:
        result = train("run", "--resume", "--max-steps", stop)
        if validation_losses[stop] == 1:
            _, _, (best, last) = outcome(tmp_path / "run")
            assert "validation loss 1.0000" in result.out
            assert best.items() <= last.items()
    train("run", "--resume")
    assert outcome(tmp_path / "run") == outcome(tmp_path / "unbroken")
    assert not list((tmp_path / "run").glob(".*.safetensors"))


DAMAGES = {"deleted": os.remove, "cut": lambda path: os.truncate(path, 2000)}


@pytest.mark.parametrize("damage", DAMAGES)
def test_lost_best_weights_are_restored_if_they_are_the_latest(
    train, validation_losses, tmp_path, damage
):
    validation_losses[12] = 1.0
    train("run")
    before = outcome(tmp_path / "run")
    DAMAGES[damage](tmp_path / "run/model.safetensors")
    result = train("run", "--resume")
    assert (result.status, "is restored" in result.err) == (0, True)
    assert outcome(tmp_path / "run") == before


@pytest.mark.parametrize(
    ("damage", "stop"),
    sampled(itertools.product(DAMAGES, [6, 7, 12]), [("deleted", 6), ("cut", 7), ("cut", 12)]),
)
def test_best_weights_that_are_lost_for_good_are_named_and_replaced(
    train, validation_losses, tmp_path, damage, stop
):
    validation_losses.update({3: 1.0, 12: 2.0})
    train("run", "--max-steps", stop)
    DAMAGES[damage](tmp_path / "run/model.safetensors")
    result = train("run", "--resume")
    assert "best weights are lost: those of epoch 1, with a validation loss of 1.0000" in result.err
    assert "validation loss 2.0000" in result.out
    _, _, (best, last) = outcome(tmp_path / "run")
    assert best.items() <= last.items()
    assert "validation loss 2.0000" in train("run", "--resume").out


def test_best_weights_that_may_not_be_read_are_left_alone(train, tmp_path, monkeypatch):
    train("run", "--max-steps", 6)
    before, real = outcome(tmp_path / "run"), Path.open

    def forbidding(path, *arguments, **named):
        if path.name == "model.safetensors":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path, *arguments, **named)

    monkeypatch.setattr(Path, "open", forbidding)  # chmod would not stop the root user
    result = train("run", "--resume")
    assert (result.status, "Permission denied" in result.err) == (2, True)
    assert outcome(tmp_path / "run") == before


@pytest.mark.parametrize("metadata", [{"format_version": "2"}, {"maker": "another program"}])
def test_a_whole_file_in_the_best_weights_place_is_left_alone(train, tmp_path, metadata):
    train("run", "--max-steps", 6)
    best = tmp_path / "run/model.safetensors"
    save_file({"weight": np.ones(2)}, best, metadata)
    before = best.read_bytes()
    result = train("run", "--resume")
    assert (result.status, best.name in result.err) == (2, True)
    assert best.read_bytes() == before


def test_a_long_log_is_saved_less_often_and_nothing_is_lost(train, unbroken, tmp_path, monkeypatch):
    monkeypatch.setattr(run_folder, "FREE_LINES", 1)
    monkeypatch.setattr(run_folder, "SECONDS_PER_LINE", 100)
    saved_at, real = [], run_folder.save

    def save(folder, prepared):
        saved_at.append(prepared.trainer.progress.step)
        real(folder, prepared)

    monkeypatch.setattr(run_folder, "save", save)
    train("run")
    assert saved_at == [3, 12]
    assert outcome(tmp_path / "run") == unbroken


def test_the_record_of_steps_is_bounded_and_resumes(train, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "MAX_STEPS_KEPT", 4)
    train("unbroken")
    train("run", "--max-steps", 7)
    train("run", "--resume")
    assert [line["step"] for line in run_folder.read_log(tmp_path / "run", run_folder.STEPS)] == [
        1,
        5,
        9,
    ]
    assert outcome(tmp_path / "run") == outcome(tmp_path / "unbroken")


def test_a_pause_inside_an_epoch_does_not_use_up_the_patience(train, tmp_path, monkeypatch):
    losses = iter([2.0, 3.0, 1.0, 4.0])  # after epoch 1, at the pause, and after epochs 2 and 3
    monkeypatch.setattr(trainer, "mean_loss", lambda *_: next(losses))
    assert "stopped early" not in train("run", "--patience", 1, "--max-steps", 4).err
    assert "stopped early" in train("run", "--resume").err
    assert [line["valid_loss"] for line in outcome(tmp_path / "run")[0]] == [2.0, 1.0, 4.0]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no flock")
@pytest.mark.parametrize("code", ["ENOSYS", "ENOLCK", "EOPNOTSUPP"])
def test_a_file_system_that_cannot_lock_gets_a_true_warning(train, monkeypatch, code):
    cause = os.strerror(getattr(errno, code))

    def flock(*_):
        raise OSError(getattr(errno, code), cause)

    monkeypatch.setattr("fcntl.flock", flock)
    for stop in (0, 1):
        result = train("run", "--resume", "--max-steps", stop)
        assert (result.status, f"warning: cannot lock run ({cause})" in result.err) == (0, True)


def test_keep_last_calls_only_the_lowest_loss_the_best(train, validation_losses):
    validation_losses.update({3: 3.0, 6: 1.0, 9: 4.0, 12: 2.0})
    result = train("run", "--keep-last")
    assert [line[:7] for line in result.err.splitlines() if "(best)" in line] == [
        "epoch 1",
        "epoch 2",
    ]
    assert "kept the weights of the last epoch, 4" in result.err
    assert "lowest validation loss was 1.0000, in epoch 2" in result.err
    assert "validation loss 2.0000" in result.out


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        ("é=a\nb=c\n", {"pattern": "(.)=(.)", "encoding": "cp1252"}),
        ("x;y;z\n1;a;b\n2;c;d\n", {"format": "semicolon", "columns": ["z", "x+y"]}),
        ("de\ten\na\tb\n", {"header": False}),
    ],
)
def test_a_run_remembers_how_its_files_were_read(tmp_path, monkeypatch, text, reading):
    (pairs := tmp_path / "pairs").write_text(text, "cp1252")
    minis2s.train(pairs, tmp_path, valid=pairs, hidden=2, epochs=1, **reading)
    monkeypatch.setattr("minis2s.training.splits.OLD_WAYS", None)  # so a search would fail
    minis2s.train(pairs, tmp_path, valid=pairs, resume=True, epochs=2)
    assert len(run_folder.read_log(tmp_path, run_folder.METRICS)) == 2
    with pytest.raises(minis2s.InputError, match="training data has changed"):
        minis2s.train(pairs, tmp_path, valid=pairs, resume=True, columns=[1, 1])


def test_the_same_pairs_in_another_format_resume(numbers, number_pairs, tmp_path):
    minis2s.train(numbers, tmp_path, hidden=2, epochs=1)
    records = [{"de": source, "en": target} for source, target in number_pairs]
    (tmp_path / "pairs.json").write_text(json.dumps(records))
    minis2s.train(tmp_path / "pairs.json", tmp_path, resume=True, epochs=2)
    assert len(run_folder.read_log(tmp_path, run_folder.METRICS)) == 2


@pytest.fixture
def held_open(monkeypatch):
    """As on Windows, a file that is open cannot be replaced. Set for how many tries, by name."""
    tries_left, replace = Counter(), os.replace

    def refusing(new, path):
        tries_left[Path(path).name] -= 1
        if tries_left[Path(path).name] >= 0:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(new, path)

    monkeypatch.setattr(os, "replace", refusing)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    return tries_left


def test_files_that_are_open_for_a_moment_are_waited_for(train, unbroken, held_open, tmp_path):
    held_open.update({"metrics.jsonl": 5, "steps.jsonl": 5})
    held_open.update({"model.safetensors": 100, "last.safetensors": 100})
    result = train("run")
    assert (result.status, "warning" in result.err, max(held_open.values()) < 0) == (0, False, True)
    assert outcome(tmp_path / "run") == unbroken


def test_displaced_weights_wait_for_their_place(train, validation_losses, held_open, tmp_path):
    validation_losses.update({3: 5.0, 7: 1.0})
    train("unbroken")
    train("run", "--max-steps", 7)
    held_open["model.safetensors"] = 100
    assert (train("run", "--resume").status, held_open["model.safetensors"]) == (0, -1)
    assert outcome(tmp_path / "run") == outcome(tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("name", "status"),
    sampled(
        [*((name, 0) for name in LOGS), ("model.safetensors", 1), ("last.safetensors", 1)],
        [("metrics.jsonl", 0), ("model.safetensors", 1)],
    ),
)
def test_a_file_that_stays_open_is_named_and_only_weights_end_the_run(
    train, unbroken, held_open, tmp_path, name, status
):
    train("run", "--max-steps", 3)
    held_open[name] = math.inf
    result = train("run", "--resume")
    assert (result.status, f"another program has {name} open" in result.err) == (status, True)
    held_open.clear()
    assert ("is finished" in train("run", "--resume").err) == (status == 0)
    assert outcome(tmp_path / "run") == unbroken
