"""What `--device auto` takes: the device that should finish the job sooner."""

from typing import NamedTuple

from minis2s.backend.devices import device_module, gpu_name, resolve_device

# Before its first result, a GPU may need some tens of seconds to load CUDA and compile kernels.
# A laptop's CPU, at about 100 GFLOP/s, does this many floating-point operations in half a minute.
GPU_WORTHY_FLOPS = 3e12


class Choice(NamedTuple):
    device: str  # "cpu" or "cuda"
    note: str = ""  # what `auto` took, and why; empty if the user chose


def choose_device(asked: str, weights: int = 0, tokens: float | None = 0) -> Choice:
    """The device for forward passes over about this many tokens; None for standard input.

    For a small job, `auto` does not import CuPy.
    """
    if asked != "auto":
        return Choice(resolve_device(asked))
    if tokens is None:
        return Choice("cpu", "device: cpu, since standard input may be only a few lines")
    flops = 2 * weights * tokens  # each token meets each weight in a multiplication and an addition
    if flops < GPU_WORTHY_FLOPS:
        return Choice("cpu", "device: cpu, since this job is too small to gain from a GPU")
    if resolve_device(asked) == "cpu":
        return Choice("cpu", "device: cpu, since no GPU can be used (--device cuda says why)")
    name = gpu_name(device_module("cuda"))
    return Choice("cuda", f"device: cuda ({name}), since this job is large")
