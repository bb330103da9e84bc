"""Time each workload at each size, on each device. The result is what `--json` prints."""

import platform
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import (
    cuda_obstacle,
    device_module,
    keep_freed_memory,
    release_memory,
    resolve_device,
    to_host,
)
from minis2s.backend.cublas import precision_of_products
from minis2s.bench import machine
from minis2s.bench.machine import allocated, repeated, timed
from minis2s.bench.workloads import Case, TrainingStep, Work, gflop, workloads
from minis2s.errors import CheckFailedError
from minis2s.model.seq2seq import Seq2Seq
from minis2s.training.recipe import Recipe
from minis2s.version import __version__

REPLAYED = "cuda replayed"
HALF = "half of hidden"
GPU_HIDDEN, GPU_BATCH_SIZE = 2048, 512  # together, these fill a large card
# A row takes seven steps or more. So that the sizes meant for the GPU do not add minutes, the CPU
# takes only those whose products alone would need less than this many seconds a step.
LONGEST_CPU_STEP = 0.25
# How far the devices may differ, relative to a tensor's largest entry.
AGREEMENT = {"float32": 1e-4, "float64": 1e-10, "tf32": 2e-2}
SMALL_GRADIENT = 1e-3  # a smaller one is judged as if it had this share of the largest entry of all
CHECKED_STEPS = 2  # the first steps with a graph are also taken without it, to check it

Result = dict[str, Any]
Announce = Callable[[str], None]


class NotReplayedError(Exception):
    """The step ran launch by launch, so its time must not be shown as that of a replay."""


class Plan(NamedTuple):
    """A model, and the sizes at which it is timed. Each list of sizes is sorted."""

    recipe: Recipe
    vocabularies: tuple[int, int]
    hidden: Sequence[int]
    batch_size: Sequence[int]
    length: Sequence[int]
    seconds: float  # on each row, beyond its first five repeats
    half_embeddings: bool  # whether the embeddings are always half as wide as the hidden state
    fill_the_gpu: bool  # whether the sweep goes on to larger sizes, if there is a GPU

    def case(self, hidden: int, batch_size: int, length: int) -> Case:
        options = {"hidden": hidden, "batch_size": batch_size}
        if self.half_embeddings:
            options["embedding"] = max(1, hidden // 2)
        return Case(self.recipe.with_options(options), self.vocabularies, length)

    def main_case(self) -> Case:
        """The one size at which the parts of a step are timed."""
        hidden, length = self.hidden[len(self.hidden) // 2], self.length[len(self.length) // 2]
        return self.case(hidden, self.batch_size[-1], length)

    def jobs(self) -> list[tuple[str, Case]]:
        """The training step at every size, and the other workloads at one size."""
        jobs = [(work, self.main_case()) for work in workloads(self.recipe.cell)]
        for size in product(self.hidden, self.batch_size, self.length):
            jobs.append(("train_step", self.case(*size)))
        return list(dict.fromkeys(jobs))

    def larger_cases(self) -> list[Case]:
        """A larger batch for each model, and a larger model at the two largest batches."""
        sizes = [(hidden, GPU_BATCH_SIZE) for hidden in self.hidden]
        sizes += [(GPU_HIDDEN, self.batch_size[-1]), (GPU_HIDDEN, GPU_BATCH_SIZE)]
        return [self.case(*size, self.length[0]) for size in sizes] if self.fill_the_gpu else []

    def describe(self) -> Result:
        """What all the cases have in common. The source's sizes are given where they differ."""
        recipe, (source_vocabulary, vocabulary) = self.recipe, self.vocabularies
        names = ["cell", "layers", "bidirectional", "attention", "tie_weights"]
        names += ["dropout", "label_smoothing", "optimizer"]
        model = {name: getattr(recipe, name) for name in names}
        model["steps"] = self.length[0] if len(self.length) == 1 else None
        model["embedding"] = HALF if self.half_embeddings else recipe.target_embedding
        model["vocabulary"] = vocabulary
        if recipe.source_embedding != recipe.target_embedding:
            model["source_embedding"] = recipe.source_embedding
        if source_vocabulary != vocabulary:
            model["source_vocabulary"] = source_vocabulary
        return model


def begin(plan: Plan, device: str, announce: Announce) -> Result:
    """Describe the model and the devices: the CPU, and the GPU too unless `device` is "cpu"."""
    keep_freed_memory()
    result: Result = {
        "minis2s": __version__,
        "python": platform.python_version(),
        "system": platform.platform(),
        "dtype": plan.recipe.dtype,
        "model": plan.describe(),
        "devices": {"cpu": machine.describe_cpu()},
        "absent": {},
        "agreement": None,
    }
    if resolve_device(device) == "cuda":
        result["devices"]["cuda"] = machine.describe_gpu(device_module("cuda"))
        announce("checking that both devices compute the same")
        result["agreement"] = check_agreement(plan.main_case())
    else:
        reason = "left out by --device cpu" if device == "cpu" else cuda_obstacle()
        result["absent"]["cuda"] = reason

    for name, description in result["devices"].items():
        announce(f"{name}: matmul")
        description["matmul_gflops"] = machine.matmul_gflops(name, plan.recipe.dtype, plan.seconds)
    return result


def run_suite(plan: Plan, device: str, announce: Announce) -> Result:
    jobs = plan.jobs()  # first, since a size that the model cannot have is an error
    result = begin(plan, device, announce)
    result.update(results=[], replayed=[], left_out=[])
    has_gpu = "cuda" in result["devices"]
    larger = plan.larger_cases() if has_gpu else []
    jobs += [("train_step", case) for case in larger]

    def leave_out(column: str, case: Case, reason: str) -> None:
        result["left_out"].append({"column": column, **case.size, "reason": reason})

    for column, (work, case) in product(["cpu", "cuda", REPLAYED] if has_gpu else ["cpu"], jobs):
        if column == REPLAYED and work != "train_step":
            continue
        announce(f"{column}: {work}, {describe_size(case.size)}")
        device = "cpu" if column == "cpu" else "cuda"
        peak = result["devices"][device]["matmul_gflops"]
        try:
            if column == "cpu" and case in larger and gflop(work, case) / peak > LONGEST_CPU_STEP:
                advice = "--hidden and --batch-size time any size"
                leave_out(column, case, f"too slow for the default sweep; {advice}")
            else:
                row = measure(work, case, device, column == REPLAYED, plan.seconds, peak)
                result["replayed" if column == REPLAYED else "results"].append(row)
        except NotReplayedError as error:
            leave_out(column, case, f"NOT REPLAYED, since {error}")
        except MemoryError:
            leave_out(column, case, "out of memory")
        if device == "cuda":
            release_memory(device_module("cuda"))
    if not result["results"]:
        raise MemoryError("no size fits")
    return result


def describe_size(size: Result) -> str:
    return f"hidden {size['hidden']}, batch {size['batch_size']}, length {size['length']}"


def measure(
    work: str, case: Case, device: str, replayed: bool, seconds: float, peak: float
) -> Result:
    """One row. `peak` is the device's GFLOP/s on a large product."""
    xp = device_module(device)
    prepare = workloads(case.recipe.cell)[work]

    def build() -> tuple[Seq2Seq, Work]:
        model = case.model(device)
        return model, prepare(case.with_options(graphs=replayed), model)

    (model, run), held, _ = allocated(build, xp)
    warm_up = [timed(run, xp) for _ in range(CHECKED_STEPS if replayed else 1)]
    _, _, working = allocated(run, xp)  # this warms up once more
    times = repeated(run, xp, seconds)
    if replayed and isinstance(run, TrainingStep):
        working += _graph_bytes(run)
    low, median, high = np.quantile(times, [0.25, 0.5, 0.75]).tolist()
    gflops = gflop(work, case) / median or None
    return {
        "device": device,
        "work": work,
        **case.size,
        "tokens_per_second": case.tokens / median,
        "seconds": median,
        "quartile_seconds": [low, high],
        "repeats": len(times),
        "gflops": gflops,
        "matmul_share": gflops and gflops / peak,
        "peak_bytes": held + working,
        "first_call_seconds": warm_up[0],
        "transfer_seconds": _transfer_seconds(case, model) if device == "cuda" else 0.0,
    }


def _graph_bytes(step: TrainingStep) -> int:
    """The memory of the graph, which must have served every step but those that check it."""
    gradients, steps = step.stepper.gradients, step.stepper.optimizer.steps
    recorder = getattr(gradients, "recorder", None)
    if recorder is None or gradients.replays < steps - CHECKED_STEPS:
        raise NotReplayedError(gradients.fallback or "a graph would need too much memory")
    return int(recorder.pool_bytes)


def _transfer_seconds(case: Case, model: Seq2Seq) -> float:
    """The time to upload the model and one batch."""
    cupy = device_module("cuda")
    inputs = [to_host(model.params.flat), *map(np.stack, case.pairs())]
    return timed(lambda: [cupy.asarray(part) for part in inputs], cupy)


def check_agreement(case: Case) -> dict[str, float]:
    """Compare one loss and its gradients, with dropout. The first pass compiles the kernels."""

    def compute(device: str) -> Result:
        model = case.model(device)
        batch = model.batch(*case.pairs())
        loss, cache = model.forward(batch, model.noise(batch, 0, teacher_forcing=1))
        return {"the loss": loss.total, **model.backward(cache)}

    cupy = device_module("cuda")
    first, second = (timed(lambda: compute("cuda"), cupy) for _ in range(2))
    expected, found = compute("cpu"), compute("cuda")
    tolerance = AGREEMENT[precision_of_products(case.recipe.dtype)]
    # Some of attention's gradients are sums that nearly cancel, so they hold mostly rounding.
    least = SMALL_GRADIENT * max(np.abs(expected[name]).max() for name in list(expected)[1:])
    differences = []
    for name, tensor in expected.items():
        scale = max(np.abs(tensor).max(), least)
        difference = float(np.abs(to_host(found[name]) - tensor).max() / scale)
        if not difference <= tolerance:
            raise CheckFailedError(
                f"the CPU and the GPU differ by {difference:.1e} in {name}, more than "
                f"{tolerance:.0e}, so nothing was timed"
            )
        differences.append(difference)
    return {
        "difference": max(differences),
        "tolerance": tolerance,
        "compile_seconds": max(0.0, first - second),
    }
