"""Where arrays live (NumPy or CuPy), and the tuning that the layers should not have to show."""

from minis2s.backend.arrays import Array, array_module, to_device, to_host
from minis2s.backend.cpu import in_blocks, keep_freed_memory, project, scatter_add
from minis2s.backend.devices import DEVICES, device_module, resolve_device

__all__ = [
    "DEVICES",
    "Array",
    "array_module",
    "device_module",
    "in_blocks",
    "keep_freed_memory",
    "project",
    "resolve_device",
    "scatter_add",
    "to_device",
    "to_host",
]
