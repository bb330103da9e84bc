"""Peak memory of the classic training step, ours and the tutorial's, each in its own process."""

import argparse
import sys
from types import SimpleNamespace

from benchmarks.scale import measure
from minis2s.training.run import prepare


def train(contestant, steps):
    trainer = prepare("multi30k", None, "classic", "cpu", {}).trainer
    batches, step = trainer.batches(epoch=1)[:steps], trainer.step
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
    parser.add_argument("--steps", type=int, default=30)
    args = parser.parse_args()
    if args.only:
        train(args.only, args.steps)
        sys.exit()
    for contestant in ("minis2s", "PyTorch"):
        options = "--only", contestant, "--steps", args.steps
        measure(f"{contestant}, {args.steps} steps", "-m", "benchmarks.memory", *options)


if __name__ == "__main__":
    main()
