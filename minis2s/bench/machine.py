"""What a timing was measured on."""

import os
import platform
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from minis2s.backend import gpu_name
from minis2s.backend.cublas import uses_tf32


def describe_cpu() -> dict[str, Any]:
    from threadpoolctl import threadpool_info

    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    blas: dict[str, Any] = max(pools, key=lambda pool: "numpy" in pool["filepath"], default={})
    return {
        "name": _cpu_name(),
        "threads": blas.get("num_threads"),
        "blas": f"{blas['internal_api']} {blas['version']}" if blas else None,
        "blas_kernel": blas.get("architecture"),
        "pinned_kernel": os.environ.get("OPENBLAS_CORETYPE"),
        "numpy": np.__version__,
    }


def describe_gpu(cupy: ModuleType) -> dict[str, Any]:
    runtime = cupy.cuda.runtime
    return {
        "name": gpu_name(cupy),
        "cupy": cupy.__version__,
        "cuda_runtime": runtime.runtimeGetVersion(),
        "cuda_driver": runtime.driverGetVersion(),
        "tf32": uses_tf32(),
    }


def one_line(device: dict[str, Any]) -> str:
    if "cupy" in device:
        version = f"{device['cuda_runtime'] // 1000}.{device['cuda_runtime'] % 1000 // 10}"
        tf32 = "on" if device["tf32"] else "off"
        return f"{device['name']}, CuPy {device['cupy']}, CUDA {version}, TF32 {tf32}"
    blas = "unknown BLAS"
    if device["blas"]:
        blas = f"{device['threads']} threads, {device['blas']}, kernel {device['blas_kernel']}"
    return f"{device['name']}, NumPy {device['numpy']}, {blas}"


def pinned_kernel_warning(device: dict[str, Any]) -> str | None:
    if not device.get("pinned_kernel"):
        return None
    return (
        f"warning: OPENBLAS_CORETYPE={device['pinned_kernel']} pins NumPy's kernel, and an older "
        "one can run at less than half speed. For a fair result, put "
        "`env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE` before the command"
    )


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text(encoding="utf-8").splitlines() if info.exists() else []
    names = (line.split(":", 1)[1].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
