"""Run one training step of a small model, and keep the variables of every call in it."""

import sys
from collections import defaultdict
from types import SimpleNamespace

import numpy as np

from minis2s.model.batch import framed, pack_batch
from tests.helpers import make_model

SOURCES, TARGETS = [[4, 5], [6, 4, 4, 7], [8]], [[4], [5, 6], [7, 7, 9, 8, 4]]


def run(sources=SOURCES, targets=TARGETS, rooms=(), smoothing=0.0, truncate=0, **changes):
    """Under each function's name is a list of its calls: their local variables and `result`."""
    model, calls = make_model(**{"layers": 1} | changes), defaultdict(list)
    batch = pack_batch(framed(sources), framed(targets), model.config, *rooms)

    def record(frame, event, result):
        if event == "return" and frame.f_globals["__name__"].startswith("minis2s."):
            found = {**frame.f_locals, "result": result}
            copies = {k: v.copy() for k, v in found.items() if isinstance(v, np.ndarray)}
            calls[frame.f_code.co_name].append(SimpleNamespace(**found | copies))

    sys.setprofile(record)
    try:
        noise = model.noise(batch, rng=1, teacher_forcing=1)
        _, cache = model.forward(batch, noise, label_smoothing=smoothing)
        grads = model.backward(cache, truncate=truncate)
    finally:
        sys.setprofile(None)
    return SimpleNamespace(**calls, model=model, cache=cache, grads=grads)
