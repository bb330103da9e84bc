"""The benchmark's contestants do the same work, and a race shows only what it timed."""

import numpy as np
import pytest

from minis2s.training.run import prepare
from tests.helpers import assert_close

SMALL = {"hidden": 4, "embedding": 2, "layers": 1, "batch_size": 1, "min_count": 1}


@pytest.fixture
def where(torch, pytestconfig):
    """PyTorch's device. Beside the stand-in, it computes on the CPU."""
    from benchmarks import machine

    machine.match_precision()
    on_gpu = pytestconfig.getoption("device") == "cuda" and torch.cuda.is_available()
    return "cuda" if on_gpu else "cpu"


@pytest.fixture
def trainer_on(numbers):
    return lambda device, **more: prepare(numbers, None, "classic", device, SMALL | more).trainer


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("feed", ["from_lists", "from_tensors"])
def test_the_rivals_step_follows_ours(rivals, numbers, where, fused, feed):
    from benchmarks.contestants import TorchTraining, ours

    options = {"hidden": 8, "embedding": 4, "clip": 0.15, "lr": 0.05, "schedule": "constant"}
    trainer = prepare(numbers, None, "tiny", "cpu", options).trainer
    batches = [list(range(size)) for size in (1, 9, 2, 20, 5)]
    theirs = getattr(TorchTraining(trainer, rivals.dense_loss, where, fused), feed)(batches)
    losses = np.array([float(loss) for loss in theirs()])
    assert_close(losses, np.array(ours(trainer, "any", batches).train()), 1e-4)


def test_our_lead_is_over_the_best_float32_rival(torch):
    from benchmarks.contestants import BFLOAT16, Contestant
    from benchmarks.train_step import verdicts

    entries = {
        ("minis2s", "preset's"): [50, 60, 90],
        ("minis2s", "sorted"): [500],
        ("PyTorch, packed", "preset's"): [20],
        ("PyTorch, dense", "preset's"): [30],
        ("PyTorch, dense", "sorted"): [120],
        (BFLOAT16, "preset's"): [900],
    }
    field = [Contestant(*key, 1, [], None) for key in entries]
    same, best = verdicts(field, list(entries.values())).splitlines()
    assert same.endswith("2.00x PyTorch, dense on preset's batches")
    assert best.endswith("0.50x PyTorch, dense on sorted batches")


def test_a_race_on_a_gpu_times_replays_and_ends_at_its_deadline(
    cupy, where, trainer_on, monkeypatch
):
    from benchmarks import contestants, train_step

    trainer = trainer_on("cuda")
    field = contestants.eager_field(trainer, 1, where, kinds=["preset's"])
    monkeypatch.setattr(contestants.TorchTraining, "batch", None)  # its batches are made already
    monkeypatch.setattr(train_step, "GPU_SECONDS", 0)
    field = [contestant for contestant in field if "tutorial" not in contestant.name]
    assert [len(own) for own in train_step.race(field, trainer, rounds=7)] == [1] * 5
    assert [c.replayer and c.replayer.replays for c in field] == [1, 1, None, None, None]


def test_a_race_fails_if_our_step_was_not_replayed(cupy, torch, trainer_on, monkeypatch):
    from benchmarks import contestants, train_step

    trainer = trainer_on("cuda")
    monkeypatch.setattr("minis2s.training.replay.MAX_GRAPHS", 0)
    with pytest.raises(SystemExit, match="FAILED: only 0 of 1 steps were replayed"):
        train_step.race([contestants.ours(trainer, "any", [[0]])], trainer, rounds=1)


def test_pytorchs_graph_takes_whole_steps(where, rivals, torch, trainer_on):
    if where != "cuda":
        pytest.skip("PyTorch records graphs only on a GPU")
    from benchmarks.contestants import TorchTraining, record

    trainer = trainer_on("cpu", dropout=0)
    eager, recorded = (
        TorchTraining(trainer, rivals.dense_loss, where, capturable=True) for _ in range(2)
    )
    batch = recorded.batch([0, 1])
    replay = record(lambda: recorded.step_on(batch))  # this takes three steps to warm up
    replay()
    replay()
    eager.from_tensors([[0, 1]] * 5)()
    for one, other in zip(eager.model.parameters(), recorded.model.parameters(), strict=True):
        assert_close(one.detach().cpu(), other.detach().cpu(), 1e-4)


def test_the_table_compares_the_devices_weights(cupy, torch, trainer_on, monkeypatch):
    from benchmarks import gpu_table

    monkeypatch.setattr(gpu_table, "REPLAYED_STEPS", 2)
    cpu, gpu = (trainer_on(device, dtype="float64") for device in ("cpu", "cuda"))
    same = gpu_table.against_the_cpu(cpu, gpu)
    cpu.model.params.flat[0] += 1e-6
    other = gpu_table.against_the_cpu(cpu, gpu)
    assert [line.split()[-1] for line in gpu_table.render([same, other]).splitlines()[1:3]] == [
        "met",
        "MISSED",
    ]
