"""Time one workload at one size. The result is a row of plain values."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from minis2s.backend import device_module, to_host
from minis2s.bench.timing import allocated, repeated, timed
from minis2s.bench.workloads import WORKLOADS, Case, Workload, stepper_for
from minis2s.model.seq2seq import Seq2Seq
from minis2s.training.graphs.replay import ReplayedGradients
from minis2s.training.step import Stepper


class NotReplayedError(Exception):
    """The step ran launch by launch, so its time must not be shown as that of a replay."""


def measure(work: str, case: Case, device: str, seconds: float, peak: float) -> dict[str, Any]:
    """`peak` is the device's GFLOP/s on a large product."""
    xp = device_module(device)

    def build() -> tuple[Seq2Seq, Workload]:
        model = case.model(device)
        return model, WORKLOADS[work](case, model)

    (model, workload), held, _ = allocated(build, xp)
    first_call = timed(workload.run, xp)
    _, _, working = allocated(workload.run, xp)  # which also warms up once more
    times = repeated(workload.run, xp, seconds)
    return {
        "device": device,
        "work": work,
        **_rates(case, times, workload.flops, peak),
        "peak_bytes": held + working,
        "first_call_seconds": first_call,
        "transfer_seconds": _transfer_seconds(case, model, xp),
    }


def measure_replayed(case: Case, seconds: float, peak: float) -> dict[str, Any]:
    """The step as `train` takes it on a GPU: it replays a graph, and packs the next batch."""
    xp, batch = device_module("cuda"), list(range(case.batch_size))

    def build() -> tuple[Stepper, Callable[[], object], float]:
        stepper = stepper_for(case, case.model("cuda"))
        run = partial(stepper.step, batch, upcoming=batch)
        first_call = timed(run, xp)
        run()  # these first two steps are also taken eagerly, to check the graph
        return stepper, run, first_call

    (stepper, run, first_call), held, _ = allocated(build, xp)
    _, _, working = allocated(run, xp)
    gradients, before = stepper.gradients, stepper.gradients.replays
    times = repeated(run, xp, seconds)
    recorder = gradients.recorder if isinstance(gradients, ReplayedGradients) else None
    if recorder is None or gradients.replays - before != len(times):
        raise NotReplayedError(gradients.fallback or "the batch needs too much memory for a graph")
    return {
        "device": "cuda",
        "work": "train_step",
        **_rates(case, times, case.step_flops, peak),
        "peak_bytes": held + working + recorder.pool_bytes,
        "first_call_seconds": first_call,
        "transfer_seconds": _transfer_seconds(case, stepper.model, xp),
    }


def _rates(case: Case, times: list[float], flops: int | None, peak: float) -> dict[str, Any]:
    low, median, high = np.quantile(times, [0.25, 0.5, 0.75]).tolist()
    gflops = flops and flops / median / 1e9
    return {
        "hidden": case.hidden,
        "batch_size": case.batch_size,
        "tokens_per_second": case.tokens / median,
        "seconds": median,
        "quartile_seconds": [low, high],
        "repeats": len(times),
        "gflops": gflops,
        "matmul_share": gflops and gflops / peak,
    }


def _transfer_seconds(case: Case, model: Seq2Seq, xp: ModuleType) -> float:
    """The time to upload the model and one batch."""
    if xp is np:
        return 0.0
    inputs = [to_host(model.params.flat), *map(np.stack, case.pairs())]
    return timed(lambda: [xp.asarray(part) for part in inputs], xp)
