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

    dstates = {}

    def record(frame, event, result):
        if event == "return" and "dstate" in frame.f_locals and "cache" in frame.f_locals:
            dstates[id(frame.f_locals["cache"])] = frame.f_locals["dstate"]  # a cell's backward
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
    for call in calls["recurrent_backward"]:
        (call.forward,) = (one for one in calls["recurrent_forward"] if one.cache is call.steps)
        call.dx, call.dinitial = call.result
        call.x, call.packing, call.W_hh = call.steps.x, call.steps.packing, call.weights.hh.weight
        call.cell_caches = call.steps.cell_caches
        call.dh = np.vstack([dstates[id(cache)][0] for cache in call.cell_caches])
    return SimpleNamespace(**calls, model=model, cache=cache, grads=grads)
