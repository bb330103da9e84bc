"""Time the classic training step (forward, backward, clip, Adam) against PyTorch, on Multi30k.

In each round every contestant trains on its batches once, and the median round counts. Everyone
starts from lists of ids, so building the batch is timed too.
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from threadpoolctl import threadpool_limits

from benchmarks import machine, rivals
from minis2s import InputError
from minis2s.backend import device_module
from minis2s.bench.timing import timed
from minis2s.data.batching import sorted_batches
from minis2s.training.prepare import prepare
from minis2s.training.trainer import Trainer


class Contestant(NamedTuple):
    name: str
    teacher_forcing: float
    step: Callable[[list[int]], object]
    batches: list[list[int]]

    def train(self):
        for batch in self.batches:
            self.step(batch)


def choose_batches(trainer, count):
    """`count` batches of each kind. The sorted and equal ones are spread over the lengths."""
    size, lengths = trainer.recipe.batch_size, trainer.training.lengths()
    groups = defaultdict(list)
    for index, key in enumerate(lengths):
        groups[key].append(index)
    equal = [
        group[start : start + size]
        for _, group in sorted(groups.items())
        for start in range(0, len(group) - size + 1, size)
    ]

    def spread(batches):
        return [batches[int((k + 0.5) / count * len(batches))] for k in range(count)]

    return {
        "shuffled": trainer.batches(epoch=1)[:count],
        "sorted": spread(sorted_batches(lengths, size)),
        "equal": spread(equal),
    }


def our_step(trainer, teacher_forcing):
    recipe = replace(trainer.recipe, teacher_forcing=teacher_forcing)
    return Trainer(trainer.translator, recipe, trainer.training, trainer.validation).step


def torch_step(trainer, loss, fused, device):
    model = rivals.TorchSeq2Seq.like(trainer.model).to(device)
    optimizer = torch.optim.Adam(model.parameters(), trainer.recipe.lr, fused=fused or None)

    def step(indices):
        optimizer.zero_grad()
        value = loss(model, *zip(*(trainer.training[k] for k in indices), strict=True))
        value.backward()
        norm = torch.nn.utils.get_total_norm([p.grad for p in model.parameters()])
        if fused:  # the fused kernel divides by `grad_scale`, so clipping needs no pass of its own
            optimizer.grad_scale = ((norm + 1e-6) / trainer.recipe.clip).clamp(min=1)
        else:
            torch.nn.utils.clip_grads_with_norm_(model.parameters(), trainer.recipe.clip, norm)
        optimizer.step()
        return value.item()

    return step


def contestants(trainer, count, device):
    batches = choose_batches(trainer, count)
    ours = our_step(trainer, 1)
    tutorial = torch_step(trainer, rivals.tutorial_loss, False, device)
    packed = torch_step(trainer, rivals.packed_loss, True, device)
    dense = torch_step(trainer, rivals.dense_loss, True, device)
    entries = [
        ("minis2s", 0.5, our_step(trainer, 0.5), "shuffled"),
        ("PyTorch, tutorial", 0.5, tutorial, "shuffled"),
        ("minis2s", 1, ours, "shuffled"),
        ("PyTorch, packed", 1, packed, "shuffled"),
        ("PyTorch, dense", 1, dense, "shuffled"),
        ("minis2s", 1, ours, "sorted"),
        ("PyTorch, dense", 1, dense, "sorted"),
        ("minis2s", 1, ours, "equal"),
        ("PyTorch, dense", 1, dense, "equal"),
    ]
    return [
        Contestant(f"{name}, {kind} batches", forcing, step, batches[kind])
        for name, forcing, step, kind in entries
    ]


def race(field, examples, rounds, xp):
    """Each contestant's target tokens a second in every round, after one round to warm up."""
    rates = [[] for _ in field]
    for _ in range(1 + rounds):
        for contestant, own in zip(field, rates, strict=True):
            time.sleep(0.2)  # the last contestant's threads stop spinning
            seconds = timed(contestant.train, xp)  # waits for the whole GPU, PyTorch's work too
            tokens = sum(len(examples[k].target) + 1 for b in contestant.batches for k in b)
            own.append(tokens / seconds)
    return [own[1:] for own in rates]


def report(field, rates):
    lines = [f"{'':38}teacher forcing  tokens/s   slowest-fastest"]
    medians = defaultdict(dict)
    for contestant, own in zip(field, rates, strict=True):
        median = medians[contestant.teacher_forcing][contestant.name] = statistics.median(own)
        lines.append(
            f"{contestant.name:38}{contestant.teacher_forcing:15}{median:10,.0f}"
            f"{min(own):10,.0f}-{max(own):,.0f}"
        )
    lines.append("")
    for forcing, rate in medians.items():
        best = max((name for name in rate if name.startswith("PyTorch")), key=rate.get)
        ratio = rate["minis2s, shuffled batches"] / rate[best]
        lines.append(f"teacher forcing {forcing}: minis2s, shuffled, is {ratio:.2f}x {best}")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--batches", type=int, default=3, help="for each contestant, each round")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    try:
        trainer = prepare("multi30k", None, "classic", args.device, {}).trainer
    except InputError as error:
        parser.error(str(error))
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("this build of PyTorch cannot use the GPU")

    xp = device_module(args.device)
    torch.set_num_threads(args.threads)
    machine.match_precision()
    with threadpool_limits(args.threads):
        print(machine.describe(args.device))
        print(f"Model    classic, {trainer.model.params.flat.size:,} parameters\n", flush=True)
        field = contestants(trainer, args.batches, args.device)
        print(report(field, race(field, trainer.training, args.rounds, xp)))


if __name__ == "__main__":
    main()
