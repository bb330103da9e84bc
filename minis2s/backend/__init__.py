"""Where arrays live (NumPy or CuPy), and the tuning that the layers should not have to show."""

from minis2s.backend.arrays import (
    Array,
    array_module,
    concatenate,
    device_of,
    sample_of,
    to_device,
    to_host,
)
from minis2s.backend.devices import (
    DEVICES,
    Choice,
    choose_device,
    cuda_obstacle,
    device_module,
    free_memory,
    gpu_name,
    release_memory,
    resolve_device,
    synchronize,
)
from minis2s.backend.graphs import Recorder
from minis2s.backend.kernels import on_gpu
from minis2s.backend.shapes import require_shape
from minis2s.backend.trees import leaves, map_leaves
from minis2s.backend.tuning import for_products, in_blocks, keep_freed_memory, matmul, scatter_add

__all__ = [
    "DEVICES",
    "Array",
    "Choice",
    "Recorder",
    "array_module",
    "choose_device",
    "concatenate",
    "cuda_obstacle",
    "device_module",
    "device_of",
    "for_products",
    "free_memory",
    "gpu_name",
    "in_blocks",
    "keep_freed_memory",
    "leaves",
    "map_leaves",
    "matmul",
    "on_gpu",
    "release_memory",
    "require_shape",
    "resolve_device",
    "sample_of",
    "scatter_add",
    "synchronize",
    "to_device",
    "to_host",
]
