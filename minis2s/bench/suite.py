"""Run the benchmark. Its result is plain values, as `--json` prints them."""

import platform
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from minis2s.backend import cuda_obstacle, device_module, keep_freed_memory, resolve_device, to_host
from minis2s.backend.cublas import precision_of_products
from minis2s.bench import machine
from minis2s.bench.columns import REPLAYED
from minis2s.bench.plan import Plan
from minis2s.bench.rows import NotReplayedError, measure, measure_replayed
from minis2s.bench.timing import release_gpu_memory, repeated, timed
from minis2s.bench.workloads import LAYERS, STEPS, VOCABULARY, Case
from minis2s.errors import CheckFailedError
from minis2s.version import __version__

MATMUL_SIZES = {"cpu": 2048, "cuda": 8192}  # large enough to keep the device busy
# How far the devices may differ, relative to a tensor's largest entry.
AGREEMENT = {"float32": 1e-4, "float64": 1e-10, "tf32": 2e-2}
# A row takes seven steps or more. So that the sizes meant for the GPU do not add minutes, the CPU
# takes only those whose products alone would need less than this many seconds a step.
LONGEST_CPU_STEP = 0.25


def run_suite(plan: Plan, device: str, announce: Callable[[str], None]) -> dict[str, Any]:
    """Time the CPU, and the GPU too unless `device` is "cpu"."""
    keep_freed_memory()
    result: dict[str, Any] = {
        "minis2s": __version__,
        "python": platform.python_version(),
        "system": platform.platform(),
        "dtype": plan.dtype,
        "model": {"layers": LAYERS, "steps": STEPS, "vocabulary": VOCABULARY},
        "devices": {"cpu": machine.describe_cpu()},
        "absent": {},
        "agreement": None,
        "results": [],
        "replayed": [],
        "left_out": [],
    }
    if resolve_device(device) == "cuda":
        result["devices"]["cuda"] = machine.describe_gpu(device_module("cuda"))
        announce("checking that both devices compute the same")
        _, first_case = plan.jobs()[0]
        result["agreement"] = check_agreement(first_case)
    else:
        reason = "left out by --device cpu" if device == "cpu" else cuda_obstacle()
        result["absent"]["cuda"] = reason

    for name, description in result["devices"].items():
        announce(f"{name}: matmul")
        description["matmul_gflops"] = matmul_gflops(device_module(name), MATMUL_SIZES[name], plan)
        for column in [name, REPLAYED] if name == "cuda" else [name]:
            _time_column(result, column, plan, description["matmul_gflops"], announce)
    return result


def _time_column(
    result: dict[str, Any], column: str, plan: Plan, peak: float, announce: Callable[[str], None]
) -> None:
    """Add each job to the result, as a row or with the reason why it is left out."""
    larger = plan.larger_cases() if "cuda" in result["devices"] else []

    def leave_out(case: Case, reason: str) -> None:
        size = {"hidden": case.hidden, "batch_size": case.batch_size}
        result["left_out"].append({"column": column, **size, "reason": reason})

    for work, case in plan.jobs() + [("train_step", case) for case in larger]:
        if column == REPLAYED and work != "train_step":
            continue
        if column == "cpu" and case in larger and case.step_flops / peak / 1e9 > LONGEST_CPU_STEP:
            advice = "--hidden and --batch-size time any size"
            leave_out(case, f"too slow for the default sweep; {advice}")
            continue
        announce(f"{column}: {work}, hidden {case.hidden}, batch {case.batch_size}")
        try:
            if column == REPLAYED:
                result["replayed"].append(measure_replayed(case, plan.seconds, peak))
            else:
                result["results"].append(measure(work, case, column, plan.seconds, peak))
        except NotReplayedError as error:
            leave_out(case, f"NOT REPLAYED, since {error}")
        except MemoryError:
            if case not in larger:
                raise
            leave_out(case, "out of memory")
        if column != "cpu":
            release_gpu_memory(device_module("cuda"))


def check_agreement(case: Case) -> dict[str, float]:
    """Compare one loss and its gradients, with dropout. The first pass compiles the kernels."""

    def compute(device: str) -> dict[str, Any]:
        model = case.model(device)
        batch = model.batch(*case.pairs())
        loss, cache = model.forward(batch, model.noise(batch, 0, teacher_forcing=1))
        return {"the loss": loss.total, **model.backward(cache)}

    cupy = device_module("cuda")
    first, second = (timed(lambda: compute("cuda"), cupy) for _ in range(2))
    expected, found = compute("cpu"), compute("cuda")
    tolerance = AGREEMENT[precision_of_products(case.dtype)]
    differences = []
    for name, tensor in expected.items():
        difference = float(np.abs(to_host(found[name]) - tensor).max() / np.abs(tensor).max())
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


def matmul_gflops(xp: ModuleType, size: int, plan: Plan) -> float:
    """The device's highest rate: that of a large square product of random numbers."""
    a = xp.asarray(np.random.default_rng(0).standard_normal((size, size)).astype(plan.dtype))
    out = xp.empty_like(a)
    xp.matmul(a, a, out=out)
    times = repeated(lambda: xp.matmul(a, a, out=out), xp, 3 * plan.seconds)
    return 2 * size**3 / float(np.median(times)) / 1e9
