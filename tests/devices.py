"""Put the stand-in for CuPy in place."""

import shutil
import sys
from contextlib import contextmanager
from functools import cache

import pytest


@cache
def real_cupy():
    return pytest.importorskip("cupy", reason="CuPy is not installed: no tests of the CUDA backend")


@contextmanager
def installed_stand_in():
    real_cupy()
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("running the kernels on the host needs Linux and g++")
    from tests.cuda.standin import StandIn
    from tests.cuda.standin.cublas import Library

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", StandIn())
        patch.setattr("minis2s.backend.cublas.load_library", Library)
        yield sys.modules["cupy"]
