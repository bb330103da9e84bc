"""The softmax, alone and fused with the cross-entropy loss.

Shapes: N tokens, V classes.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from minis2s.backend import Array, array_module, in_blocks, kept, kernels, matmul, on_gpu
from minis2s.backend.shapes import PACK_IT, require_ids, require_shape


class SoftmaxCache(NamedTuple):
    p: Array  # (N, V)


def softmax_forward(z: Array, *, reuse: bool = False) -> tuple[Array, SoftmaxCache]:
    """p = exp(z) / Σ exp(z), along the last axis."""
    xp = array_module(z)
    p = xp.exp(z - z.max(axis=-1, keepdims=True))  # a shift cancels, and this one avoids overflow
    p /= p.sum(axis=-1, keepdims=True)
    return p, SoftmaxCache(kept(p, reuse))


def softmax_backward(dp: Array, cache: SoftmaxCache) -> Array:
    """∂pⱼ/∂zₖ = pⱼ (δⱼₖ − pₖ), so dz = p ⊙ (dp − Σ p ⊙ dp)."""
    require_shape("dp", dp, cache.p.shape)
    dz: Array = cache.p * (dp - (cache.p * dp).sum(axis=-1, keepdims=True))
    return dz


@dataclass
class CrossEntropyCache:
    p: Array | None  # (N, V); None once the backward pass has turned it into the gradient
    targets: Array  # (N,)
    smoothing: float
    unsmoothed: Array  # (N,) the losses as they would be without smoothing


def cross_entropy_forward(
    logits: Array, targets: Array, smoothing: float = 0.0, *, reuse: bool = False
) -> tuple[Array, CrossEntropyCache]:
    """losses[k] = −Σ q[k] ⊙ log softmax(logits[k]), with q[k] = onehot(targets[k])

    Label smoothing moves a share ε of q to all classes alike: q = (1 − ε) onehot + ε / V.

    `logits` is by far the largest array of a training step, so one copy of it serves throughout.
    It becomes the probabilities, and then the gradient. With `reuse`, `logits` itself does.
    """
    require_shape("logits", logits, ("N", "V"), PACK_IT)
    require_shape("targets", targets, (len(logits),))
    require_ids("target", targets, logits.shape[1], may_wait=not reuse)
    xp, (tokens, classes) = array_module(logits), logits.shape
    smoothing_term = 0.0
    if smoothing:  # it adds ε (z_target − mean z), since the softmax's denominator cancels
        mean = matmul(logits, xp.full(classes, 1 / classes, logits.dtype))
        smoothing_term = smoothing * (logits[xp.arange(tokens), targets] - mean)
    p, losses = kept(logits, reuse), xp.empty(tokens, logits.dtype)
    in_blocks(logits_to_probabilities, p, targets, losses)
    return losses + smoothing_term, CrossEntropyCache(p, kept(targets, reuse), smoothing, losses)


def cross_entropy_backward(dlosses: Array, cache: CrossEntropyCache) -> Array:
    """dlogits[k] = (p[k] − q[k]) · dlosses[k]"""
    require_shape("dlosses", dlosses, cache.targets.shape, ": for the mean, each entry is 1 / N")
    p = cache.p
    cache.p = None
    if p is None:
        raise RuntimeError("a backward pass has used up this cache: run the forward pass again")
    gradient = partial(probabilities_to_gradient, smoothing=cache.smoothing)
    in_blocks(gradient, p, cache.targets, dlosses.astype(p.dtype, copy=False))
    return p


@on_gpu(kernels.logits_to_probabilities)
def logits_to_probabilities(z: Array, targets: Array, losses: Array) -> None:
    xp = array_module(z)
    z -= z.max(axis=1, keepdims=True)
    z_target = z[xp.arange(len(z)), targets]
    xp.exp(z, out=z)
    total = z.sum(axis=1)
    losses[...] = xp.log(total) - z_target  # −log(exp(z_target) / total), finite even if p is 0
    z *= (1 / total)[:, None]


@on_gpu(kernels.probabilities_to_gradient)
def probabilities_to_gradient(p: Array, targets: Array, dlosses: Array, smoothing: float) -> None:
    p[array_module(p).arange(len(p)), targets] -= 1 - smoothing
    if smoothing:
        p -= smoothing / p.shape[1]
    p *= dlosses[:, None]
