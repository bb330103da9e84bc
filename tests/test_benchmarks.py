"""The benchmark's contestants do the same work."""

import pytest

from minis2s.training.prepare import prepare
from tests.helpers import assert_close


@pytest.mark.parametrize("fused", [False, True])
def test_the_rivals_step_follows_ours(torch, rivals, numbers, device, fused):
    from benchmarks import machine, train_step

    options = {"hidden": 8, "embedding": 4, "clip": 0.15, "lr": 0.05, "schedule": "constant"}
    trainer = prepare(numbers, None, "tiny", "cpu", options).trainer
    machine.match_precision()
    where = device if torch.cuda.is_available() else "cpu"
    theirs = train_step.torch_step(trainer, rivals.dense_loss, fused, where)
    ours = train_step.our_step(trainer, teacher_forcing=1)
    for size in (1, 9, 2, 20, 5):
        step = ours(range(size))
        assert_close(theirs(range(size)), step.loss, 1e-4)
