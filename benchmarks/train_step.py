"""Time a preset's training step (forward, backward, clip, Adam) against PyTorch.

In each round every contestant trains on its batches once, and the median round counts. On a CPU
everyone starts from lists of ids. On a GPU we still do, and PyTorch's batches are already there.
"""

import argparse
import math
import statistics
import time

import numpy as np
import torch
from tabulate import tabulate
from threadpoolctl import threadpool_limits

from benchmarks import machine
from benchmarks.contestants import BFLOAT16, OURS, PRESETS_OWN, eager_field, recorded_field
from minis2s import InputError
from minis2s.backend import array_module
from minis2s.bench.machine import timed
from minis2s.training.run import prepare

# Each preset's data, and how many batches make a round on a CPU.
PRESETS = {"classic": ("multi30k", 3), "attention": ("multi30k", 12), "tiny": ("dates", 100)}
GPU_BATCHES = 20
GPU_SECONDS = 45  # no round starts after this long, so that the whole race ends within two minutes


def race(field, trainer, rounds):
    """Each contestant's target tokens a second in every round, after a warm-up."""
    xp, examples = array_module(trainer.model.params.flat), trainer.training
    deadline = time.perf_counter() + (math.inf if xp is np else GPU_SECONDS)
    for contestant in field:
        contestant.train()
        if contestant.replayer:  # it checks its first reuse of a graph, which may come only now
            contestant.train()

    rates = [[] for _ in field]
    for _ in range(rounds):
        for contestant, own in zip(field, rates, strict=True):
            if xp is np:
                time.sleep(0.2)  # the last contestant's threads stop spinning
            tokens = sum(len(examples[k][1]) + 1 for b in contestant.batches for k in b)
            own.append(tokens / seconds_of(contestant, xp))
        if time.perf_counter() > deadline:
            break
    return rates


def seconds_of(contestant, xp):
    replayer = contestant.replayer
    before = replayer and replayer.replays
    seconds = timed(contestant.train, xp)  # waits for the whole GPU, PyTorch's work too
    if replayer:
        require_replays(replayer, replayer.replays - before, len(contestant.batches))
    return seconds


def require_replays(gradients, replays, steps):
    """The time of eager steps must never be shown as that of replayed ones."""
    if gradients.fallback or replays < steps:
        reason = gradients.fallback or "the graphs have reached their bounds"
        raise SystemExit(f"FAILED: only {replays} of {steps} steps were replayed, since {reason}")


def lead(field, rates, teacher_forcing, same_batches=True):
    """Our rate on the preset's batches over the best float32 PyTorch's, and that contestant."""
    entries = [
        (statistics.median(own), contestant)
        for contestant, own in zip(field, rates, strict=True)
        if contestant.teacher_forcing == teacher_forcing
    ]
    (our_rate,) = (rate for rate, c in entries if (c.name, c.kind) == (OURS, PRESETS_OWN))
    theirs = [(r, c) for r, c in entries if c.name.startswith("PyTorch") and c.name != BFLOAT16]
    if same_batches:
        theirs = [(rate, c) for rate, c in theirs if c.kind == PRESETS_OWN]
    their_rate, best = max(theirs, key=lambda entry: entry[0])
    return our_rate / their_rate, best


def table(field, rates):
    headers = [f"median of {len(rates[0])} rounds", "batches", "forcing"]
    headers += ["tokens/s", "slowest", "fastest"]
    rows = []
    for contestant, own in zip(field, rates, strict=True):
        speeds = [round(rate) for rate in (statistics.median(own), min(own), max(own))]
        rows.append([contestant.name, contestant.kind, contestant.teacher_forcing, *speeds])
    return tabulate(rows, headers, intfmt=",")


def verdicts(field, rates):
    lines = []
    for forcing in dict.fromkeys(contestant.teacher_forcing for contestant in field):
        for same_batches in (True, False):
            ratio, best = lead(field, rates, forcing, same_batches)
            lines.append(
                f"teacher forcing {forcing}: minis2s on the preset's batches is {ratio:.2f}x "
                f"{best.name} on {best.kind} batches"
            )
    return "\n".join(dict.fromkeys(lines))


def trainer_for(preset, device, options=None):
    try:
        trainer = prepare(PRESETS[preset][0], None, preset, device, options or {}).trainer
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("error: this build of PyTorch cannot use the GPU")
    return trainer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--batches", type=int, help="for each contestant, each round")
    parser.add_argument("--preset", choices=PRESETS, default="classic")
    parser.add_argument("--also", choices=["compile", "bfloat16"], nargs="+", default=[])
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    trainer, (data, count) = trainer_for(args.preset, args.device), PRESETS[args.preset]
    count = args.batches or (GPU_BATCHES if args.device == "cuda" else count)

    torch.set_num_threads(args.threads)
    machine.match_precision()
    with threadpool_limits(args.threads):
        print(machine.describe(args.device))
        size = trainer.model.params.flat.size
        print(f"Model    {args.preset} on {data}, {size:,} parameters\n", flush=True)
        field = eager_field(trainer, count, args.device, args.also)
        rates = race(field, trainer, args.rounds)
        print(f"{table(field, rates)}\n\n{verdicts(field, rates)}", flush=True)
        if args.device == "cuda":  # last, since a recording that fails can leave PyTorch unusable
            field = recorded_field(trainer, count)
            print(f"\n{table(field, race(field, trainer, args.rounds))}")


if __name__ == "__main__":
    main()
