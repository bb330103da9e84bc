"""Where arrays live (NumPy or CuPy), and the tuning that the layers should not have to show."""

# ruff: noqa: F403
from minis2s.backend.arrays import *
from minis2s.backend.devices import *
from minis2s.backend.graphs import Recorder as Recorder
from minis2s.backend.kernels import on_gpu as on_gpu
from minis2s.backend.shapes import *
from minis2s.backend.trees import *
from minis2s.backend.tuning import *
