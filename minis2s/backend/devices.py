"""Turn a device's name into the array library that computes on it."""

import importlib
from types import ModuleType

import numpy as np

from minis2s.errors import InputError, require_one_of

DEVICES = ("auto", "cpu", "cuda")


def resolve_device(device: str) -> str:
    """Return "cpu" or "cuda". "auto" takes the GPU if there is one that works."""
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
    """Why CUDA cannot be used here, or None if it can."""
    try:
        import cupy
    except ImportError:
        return "CuPy is not installed"
    return None if cupy.cuda.is_available() else "CuPy finds no GPU"
