"""What a comparison with PyTorch was measured on."""

import statistics

import numpy as np
import torch

from minis2s.backend import device_module
from minis2s.backend.cublas import uses_tf32
from minis2s.bench import machine
from minis2s.bench.machine import MATMUL_SIZES, timed


def match_precision():
    """On a GPU, PyTorch's LSTM uses TF32 unless told not to, and CuPy only when told to."""
    precision = "tf32" if uses_tf32() else "ieee"
    torch.backends.cudnn.rnn.fp32_precision = precision
    torch.backends.cuda.matmul.fp32_precision = precision


def matmul_rates(device, rounds=15):
    """GFLOP/s of a large float32 product, ours and PyTorch's: alternating, medians."""
    xp, size = device_module(device), MATMUL_SIZES[device]
    a = np.random.default_rng(0).random((size, size), dtype=np.float32)
    operands = [xp.asarray(a), torch.tensor(a, device=device)]
    seconds = [[], []]
    for _ in range(rounds):
        for operand, own in zip(operands, seconds, strict=True):
            # The first product only lets the other library's threads stop spinning.
            own.append([timed(lambda x=operand: x @ x, xp) for _ in range(2)][-1])
    return [2 * size**3 / statistics.median(own) / 1e9 for own in seconds]


def describe(device):
    cpu = machine.describe_cpu()
    lines = [f"CPU      {machine.one_line(cpu)}"]
    if device == "cuda":
        lines.append(f"GPU      {machine.one_line(machine.describe_gpu(device_module(device)))}")
        library = f"cuDNN {torch.backends.cudnn.version()}"
    else:
        library = "MKL" if torch.backends.mkl.is_available() else "no MKL"
    ours, theirs = matmul_rates(device)
    lines += [
        f"PyTorch  {torch.__version__}, {torch.get_num_threads()} threads, {library}",
        f"Matmul   float32: ours {ours:,.0f} GFLOP/s, PyTorch's {theirs:,.0f} GFLOP/s",
        machine.pinned_kernel_warning(cpu),
    ]
    return "\n".join(filter(None, lines))
