"""Choose a device, or say what it lacks, and ask a GPU about itself."""

import gc
import importlib
from types import ModuleType

import numpy as np

from minis2s.errors import InputError, require_one_of

DEVICES = ("auto", "cpu", "cuda")
NEEDS_CUDA_12 = "nvidia-smi shows CUDA 12, or the card is a P100, a V100, a GTX 10xx or older"
INSTALL = f'in the clone, run pip install ".[cuda13]", or ".[cuda12]" if {NEEDS_CUDA_12}'
# Once a CuPy is there, plain INSTALL could add a second one, and two overwrite each other's files.
REPAIR = (
    f'If {NEEDS_CUDA_12}, run pip uninstall cupy-cuda13x, and then pip install ".[cuda12]" in the '
    "clone. If a library is missing, install the extra for the CuPy that `pip list` shows. "
    "Never keep two CuPys"
)
UPGRADE = 'in the clone, run pip install ".[cuda12]" for cupy-cuda12x, or else ".[cuda13]"'
INSUFFICIENT_DRIVER, NO_DEVICE = 35, 100  # CUDA's error codes
# Before its first result, a GPU may need some tens of seconds to load CUDA and compile kernels.
# A laptop's CPU, at about 100 GFLOP/s, does this many floating-point operations in half a minute.
GPU_WORTHY_FLOPS = 3e12


def choose_device(asked: str, weights: int = 0, tokens: float | None = 0) -> tuple[str, str]:
    """The quicker device for this many tokens (None for standard input), and a note on why."""
    if asked != "auto":
        return resolve_device(asked), ""
    if tokens is None:
        return "cpu", "device: cpu, since standard input may be only a few lines"
    flops = 2 * weights * tokens  # each token meets each weight in a multiplication and an addition
    if flops < GPU_WORTHY_FLOPS:  # so a small job does not even import CuPy
        return "cpu", "device: cpu, since this job is too small to gain from a GPU"
    if resolve_device(asked) == "cpu":
        return "cpu", "device: cpu, since no GPU can be used (--device cuda says why)"
    name = gpu_name(device_module("cuda"))
    return "cuda", f"device: cuda ({name}), since this job is large"


def resolve_device(device: str) -> str:
    """Return "cpu" or "cuda". Since the job is not known here, "auto" takes any GPU that works."""
    require_one_of("device", device, DEVICES)
    if device == "cpu":
        return device
    obstacle = cuda_obstacle()
    if obstacle and device == "cuda":
        raise InputError(f"device cuda is not available: {obstacle}")
    return "cpu" if obstacle else "cuda"


def device_module(device: str) -> ModuleType:
    return np if resolve_device(device) == "cpu" else importlib.import_module("cupy")


def cuda_obstacle() -> str | None:
    """Why CUDA cannot be used here and what to do about it, or None if it can."""
    try:
        import cupy
    except ImportError as error:
        if error.name == "cupy":
            return f"CuPy is not installed: {INSTALL}"
        return f"CuPy fails to load. {REPAIR}"
    if int(cupy.__version__.split(".")[0]) < 14:
        return f"minis2s needs CuPy 14 or later, not {cupy.__version__}: {UPGRADE}"

    runtime = cupy.cuda.runtime
    no_card = "the driver finds no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES"
    try:
        if runtime.driverGetVersion() == 0:
            return "there is no NVIDIA driver: install one from nvidia.com/drivers"
        if runtime.getDeviceCount() == 0:
            return no_card
    except runtime.CUDARuntimeError as error:
        if error.status == INSUFFICIENT_DRIVER:
            return f"the NVIDIA driver is too old for this CuPy: update it. {REPAIR}"
        return no_card if error.status == NO_DEVICE else f"CUDA does not start ({error})"

    try:
        one = cupy.ones((2, 2), np.float32)
        cupy.matmul(one + one, one)  # loads NVRTC and cuBLAS
    except Exception as error:  # each library fails in a way of its own
        cause = str(error).strip().partition("\n")[0]
        return f"CuPy cannot compute on the GPU ({cause}). {REPAIR}"
    return None


def synchronize(xp: ModuleType) -> None:
    """Wait until the device has done all that it was asked to."""
    if xp is not np:
        xp.cuda.runtime.deviceSynchronize()


def gpu_name(cupy: ModuleType) -> str:
    runtime = cupy.cuda.runtime
    return str(runtime.getDeviceProperties(runtime.getDevice())["name"].decode())


def free_memory(cupy: ModuleType) -> int:
    """The bytes that new arrays can get: from the card, or from what CuPy keeps of freed arrays."""
    pool = cupy.get_default_memory_pool()
    free: int = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    limit: int = pool.get_limit()  # set by CUPY_GPU_MEMORY_LIMIT; 0 means none
    return min(free, limit - int(pool.used_bytes())) if limit else free


def release_memory(xp: ModuleType) -> None:
    """CuPy keeps the memory of freed arrays for later ones. Give it back to the card."""
    if xp is not np:
        gc.collect()
        xp.get_default_memory_pool().free_all_blocks()
