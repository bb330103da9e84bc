"""Time a preset's training step (forward, backward, clip, Adam) against PyTorch.

In each round every contestant trains on its batches once, and the median round counts. Everyone
starts from lists of ids, so building the batch is timed too.
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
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

# Each preset's data, and how many batches make a round.
PRESETS = {"classic": ("multi30k", 3), "attention": ("multi30k", 12), "tiny": ("dates", 100)}
BFLOAT16 = "PyTorch, dense, bfloat16"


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
        "preset's": trainer.batches(epoch=1)[:count],
        "sorted": spread(sorted_batches(lengths, size)),
        "equal": spread(equal),
    }


def our_step(trainer, teacher_forcing):
    recipe = replace(trainer.recipe, teacher_forcing=teacher_forcing)
    return Trainer(trainer.translator, recipe, trainer.training, trainer.validation).stepper.step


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


def contestants(trainer, count, device, also):
    recipe, batches = trainer.recipe, choose_batches(trainer, count)
    dense_loss = partial(rivals.dense_loss, smoothing=recipe.label_smoothing)
    packed_loss = partial(rivals.packed_loss, smoothing=recipe.label_smoothing)
    ours, dense = our_step(trainer, 1), torch_step(trainer, dense_loss, True, device)
    entries = [
        ("minis2s", 1, ours, "preset's"),
        ("PyTorch, packed", 1, torch_step(trainer, packed_loss, True, device), "preset's"),
        ("PyTorch, dense", 1, dense, "preset's"),
        ("minis2s", 1, ours, "sorted"),
        ("PyTorch, dense", 1, dense, "sorted"),
        ("minis2s", 1, ours, "equal"),
        ("PyTorch, dense", 1, dense, "equal"),
    ]
    if recipe.teacher_forcing < 1:
        tutorial = torch_step(trainer, rivals.tutorial_loss, False, device)
        entries[:0] = [
            ("minis2s", 0.5, our_step(trainer, 0.5), "preset's"),
            ("PyTorch, tutorial", 0.5, tutorial, "preset's"),
        ]
    if "compile" in also:  # torch.compile leaves nn.LSTM alone, so it gets the rest
        loss = partial(dense_loss, output_loss=torch.compile(rivals.output_loss, dynamic=True))
        entries.append(
            ("PyTorch, dense, compiled", 1, torch_step(trainer, loss, True, device), "equal")
        )
    if "bfloat16" in also:
        loss = torch.autocast(device, torch.bfloat16)(dense_loss)
        entries.append((BFLOAT16, 1, torch_step(trainer, loss, True, device), "equal"))
    return [
        Contestant(f"{name}, {kind} batches", forcing, step, batches[kind])
        for name, forcing, step, kind in entries
    ]


def flops_per_token(trainer, batches):
    """A weight costs a multiply and an add in each of three products, for each real token."""
    examples = [trainer.training[k] for batch in batches for k in batch]
    tokens = {
        "encoder": sum(len(example.source) + 2 for example in examples),
        "decoder": sum(len(example.target) + 1 for example in examples),
    }
    matrices = {
        n: t for n, t in trainer.model.params.items() if t.ndim == 2 and "embedding" not in n
    }
    return (
        6 * sum(t.size * tokens[n.split(".")[0]] for n, t in matrices.items()) / tokens["decoder"]
    )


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
    lines = [f"{'':42}teacher forcing  tokens/s   slowest-fastest"]
    medians = defaultdict(dict)
    for contestant, own in zip(field, rates, strict=True):
        median = medians[contestant.teacher_forcing][contestant.name] = statistics.median(own)
        lines.append(
            f"{contestant.name:42}{contestant.teacher_forcing:15}{median:10,.0f}"
            f"{min(own):10,.0f}-{max(own):,.0f}"
        )
    lines.append("")
    for forcing, rate in medians.items():
        fair = [n for n in rate if n.startswith("PyTorch") and not n.startswith(BFLOAT16)]
        best = max(fair, key=rate.get)
        ratio = rate["minis2s, preset's batches"] / rate[best]
        lines.append(f"teacher forcing {forcing}: minis2s on the preset's is {ratio:.2f}x {best}")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--batches", type=int, help="for each contestant, each round")
    parser.add_argument("--preset", choices=PRESETS, default="classic")
    parser.add_argument("--also", choices=["compile", "bfloat16"], nargs="+", default=[])
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    data, batches = PRESETS[args.preset]
    try:
        trainer = prepare(data, None, args.preset, args.device, {}).trainer
    except InputError as error:
        parser.error(str(error))
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("this build of PyTorch cannot use the GPU")

    xp = device_module(args.device)
    torch.set_num_threads(args.threads)
    machine.match_precision()
    with threadpool_limits(args.threads):
        print(machine.describe(args.device))
        size = trainer.model.params.flat.size
        print(f"Model    {args.preset} on {data}, {size:,} parameters\n", flush=True)
        field = contestants(trainer, args.batches or batches, args.device, args.also)
        rates = race(field, trainer.training, args.rounds, xp)
        print(report(field, rates))
        if args.preset == "classic":
            useful = statistics.median(rates[0]) * flops_per_token(trainer, field[0].batches) / 1e9
            peak, _ = machine.matmul_rates(args.device)
            print(
                f"minis2s does {useful:.0f} useful GFLOP/s: {useful / peak:.0%} of its large matmul"
            )


if __name__ == "__main__":
    main()
