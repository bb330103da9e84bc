"""Run the benchmark. Its result is plain values, as `--json` prints them."""

import platform
from collections.abc import Callable, Sequence
from itertools import product
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import cuda_obstacle, device_module, keep_freed_memory, resolve_device, to_host
from minis2s.bench import machine
from minis2s.bench.timing import allocated, repeated, timed
from minis2s.bench.workloads import LAYERS, STEPS, VOCABULARY, WORKLOADS, Case
from minis2s.errors import CheckFailedError
from minis2s.version import __version__

MATMUL_SIZES = {"cpu": 2048, "cuda": 8192}  # large enough to keep the device busy
AGREEMENT = {
    "float32": 1e-4,
    "float64": 1e-10,
    "tf32": 2e-2,
}  # relative to a tensor's largest entry


class Plan(NamedTuple):
    hidden: Sequence[int] = (32, 128, 512)
    batch_size: Sequence[int] = (1, 16, 96)
    dtype: str = "float32"
    seconds: float = 0.3  # on each row, beyond its first five repeats

    def jobs(self) -> list[tuple[str, Case]]:
        """Every work at the middle hidden size and the largest batch; the step at every size."""
        hidden, batch_size = sorted(set(self.hidden)), sorted(set(self.batch_size))
        detailed = Case(hidden[len(hidden) // 2], batch_size[-1], self.dtype)
        sweep = [Case(*size, self.dtype) for size in product(hidden, batch_size)]
        jobs = [(work, detailed) for work in WORKLOADS] + [("train_step", case) for case in sweep]
        return list(dict.fromkeys(jobs))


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
    }
    if resolve_device(device) == "cuda":
        result["devices"]["cuda"] = machine.describe_gpu(device_module("cuda"))
        announce("checking that both devices compute the same")
        result["agreement"] = check_agreement(plan.jobs()[0][1])
    else:
        result["absent"]["cuda"] = (
            "left out by --device cpu" if device == "cpu" else cuda_obstacle()
        )

    for name, description in result["devices"].items():
        announce(f"{name}: matmul")
        peak = matmul_gflops(device_module(name), MATMUL_SIZES[name], plan)
        description["matmul_gflops"] = peak
        for work, case in plan.jobs():
            announce(f"{name}: {work}, hidden {case.hidden}, batch {case.batch_size}")
            result["results"].append(measure(work, case, name, plan.seconds, peak))
    return result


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
    tolerance = AGREEMENT["tf32" if machine.uses_tf32() and case.dtype == "float32" else case.dtype]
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
    """The device's own ceiling: a large square product of random numbers."""
    a = xp.asarray(np.random.default_rng(0).standard_normal((size, size)).astype(plan.dtype))
    out = xp.empty_like(a)
    xp.matmul(a, a, out=out)
    times = repeated(lambda: xp.matmul(a, a, out=out), xp, 3 * plan.seconds)
    return 2 * size**3 / float(np.median(times)) / 1e9


def measure(work: str, case: Case, device: str, seconds: float, peak: float) -> dict[str, Any]:
    xp = device_module(device)

    def build() -> tuple[Any, Any]:
        model = case.model(device)
        return model, WORKLOADS[work](case, model)

    (model, workload), held, _ = allocated(build, xp)
    first_call = timed(workload.run, xp)
    _, _, working = allocated(workload.run, xp)  # which also warms up once more
    times = repeated(workload.run, xp, seconds)
    low, median, high = np.quantile(times, [0.25, 0.5, 0.75]).tolist()

    inputs = [to_host(model.params.flat), *map(np.stack, case.pairs())]
    transfer = 0.0 if xp is np else timed(lambda: [xp.asarray(part) for part in inputs], xp)
    gflops = workload.flops and workload.flops / median / 1e9
    return {
        "device": device,
        "work": work,
        "hidden": case.hidden,
        "batch_size": case.batch_size,
        "tokens_per_second": case.tokens / median,
        "seconds": median,
        "quartile_seconds": [low, high],
        "repeats": len(times),
        "gflops": gflops,
        "matmul_share": gflops and gflops / peak,
        "peak_bytes": held + working,
        "first_call_seconds": first_call,
        "transfer_seconds": transfer,
    }
