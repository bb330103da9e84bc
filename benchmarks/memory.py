"""Peak memory of the classic training step, ours and the tutorial's, each in its own process."""

import argparse
import sys
from types import SimpleNamespace

from benchmarks.scale import measure
from minis2s.training.run import prepare

STEPS = 30


def train(contestant):
    trainer = prepare("multi30k", None, "classic", "cpu", {}).trainer
    batches, step = trainer.batches(epoch=1)[:STEPS], trainer.step
    if contestant == "PyTorch":
        from benchmarks import rivals
        from benchmarks.contestants import TorchTraining

        data = SimpleNamespace(
            model=trainer.model, recipe=trainer.recipe, training=trainer.training
        )
        del trainer, step  # so that our arrays are not counted against it
        step = TorchTraining(data, rivals.tutorial_loss, "cpu", fused=False).step
        del data.model
    for batch in batches:
        step(batch)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["minis2s", "PyTorch"], help=argparse.SUPPRESS)
    if contestant := parser.parse_args().only:
        train(contestant)
        sys.exit()
    for contestant in ("minis2s", "PyTorch"):
        measure(f"{contestant}, {STEPS} steps", "-m", "benchmarks.memory", "--only", contestant)


if __name__ == "__main__":
    main()
