"""One training step: forward, backward, clip, update."""

import math

import numpy as np

from minis2s.backend import Array, array_module, to_host
from minis2s.errors import DivergedError
from minis2s.model.batch import Batch
from minis2s.model.noise import Noise
from minis2s.model.params import Parameters
from minis2s.model.seq2seq import Seq2Seq
from minis2s.training.optimizers import Optimizer, clip_factor, global_norm


@np.errstate(over="ignore", invalid="ignore")  # what is not finite is reported below, by name
def train_step(
    model: Seq2Seq,
    optimizer: Optimizer,
    grads: Parameters,
    batch: Batch,
    noise: Noise,
    clip: float,
    label_smoothing: float = 0.0,
) -> float:
    """Update the model, and return the batch's summed loss. A `clip` of 0 means no clipping."""
    loss, cache = model.forward(batch, noise, label_smoothing=label_smoothing)
    model.backward(cache, out=grads)
    return clip_and_update(optimizer, grads, loss.total, clip)


def clip_and_update(optimizer: Optimizer, grads: Parameters, loss: Array, clip: float) -> float:
    xp = array_module(grads.flat)
    total, norm = to_host(xp.stack([loss, global_norm(grads)])).tolist()  # one wait for both
    if not math.isfinite(total + norm):
        what = "the gradient's norm" if math.isfinite(total) else "the loss"
        raise diverged(what, optimizer.steps + 1, optimizer.params, grads)
    optimizer.step(grads, clip_factor(norm, clip) if clip else 1.0)
    return float(total)


def diverged(
    what: str, step: int, params: Parameters, grads: Parameters | None = None
) -> DivergedError:
    """Name the first tensor that is not finite, or else the one with the largest entry."""
    tensors = {**params, **{f"the gradient of {name}": g for name, g in (grads or {}).items()}}
    largest = {name: float(np.abs(to_host(tensor)).max()) for name, tensor in tensors.items()}
    broken = (name for name, entry in largest.items() if not math.isfinite(entry))
    name = next(broken, None) or max(largest, key=largest.__getitem__)
    return DivergedError(f"{what} is not finite at step {step}: {name} holds {largest[name]:.2g}")
