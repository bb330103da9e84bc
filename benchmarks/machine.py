"""What a timing was measured on."""

import os
import platform
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_info

MATMUL_SIZE = 2048


def cpu_name():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":", 1)[1].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def numpy_blas():
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    pool = next((pool for pool in pools if "numpy" in pool["filepath"]), next(iter(pools), None))
    if pool is None:
        return "unknown BLAS"
    return f"{pool['internal_api']} {pool['version']}, kernel {pool.get('architecture', 'unknown')}"


def matmul_rates(rounds=9):
    """GFLOP/s of a large float32 product in each library: alternating, medians."""
    a = np.random.default_rng(0).random((MATMUL_SIZE, MATMUL_SIZE), dtype=np.float32)
    operands = {"NumPy": (a, a.copy()), "PyTorch": (torch.tensor(a), torch.tensor(a))}
    seconds = {name: [] for name in operands}
    for _ in range(rounds):
        for name, (left, right) in operands.items():
            left @ right  # meanwhile the other library's threads stop spinning
            start = time.perf_counter()
            left @ right
            seconds[name].append(time.perf_counter() - start)
    return {name: 2 * MATMUL_SIZE**3 / statistics.median(s) / 1e9 for name, s in seconds.items()}


def pinned_kernel_warning(rates):
    if pinned := os.environ.get("OPENBLAS_CORETYPE"):
        return (
            f"WARNING: OPENBLAS_CORETYPE={pinned} pins NumPy's kernel. An older kernel can run at "
            f"less than half speed; here NumPy has {rates['NumPy'] / rates['PyTorch']:.0%} of "
            "PyTorch's matmul rate. For a fair result, put "
            "`env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE` before the command."
        )
    return None


def describe(threads):
    rates = matmul_rates()
    torch_blas = "MKL" if torch.backends.mkl.is_available() else "no MKL"
    lines = [
        f"CPU      {cpu_name()}, {threads} threads, float32",
        f"NumPy    {np.__version__} ({numpy_blas()}): matmul {rates['NumPy']:.0f} GFLOP/s",
        f"PyTorch  {torch.__version__} ({torch_blas}): matmul {rates['PyTorch']:.0f} GFLOP/s",
        pinned_kernel_warning(rates),
    ]
    return "\n".join(filter(None, lines))
