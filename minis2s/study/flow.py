"""The norm of the gradient on every path of the unrolled model, for each output token's loss.

Shapes: C copies of the pair, n steps, H hidden units.
"""

from typing import Any

import numpy as np

from minis2s.backend import Array, concatenate, to_host
from minis2s.diagnosis.sites import Layer, Loop, recorded_loops
from minis2s.layers.cell import State
from minis2s.study.records import by_token
from minis2s.study.runner import PairRunner


def flows(runner: PairRunner, truncate: int) -> list[dict[str, Any]]:
    """An entry for each output token, and a last one for the sum of all their losses."""
    steps = len(runner.fed)
    choices = [*np.eye(steps), np.ones(steps)]  # each is a dlosses: one token, or all of them
    found = []
    for batch in runner.in_batches(choices):
        cache = runner.forward(copies=len(batch))
        dnexts = runner.backward(cache, np.array(batch), truncate)
        layers = recorded_loops(cache)
        encoder = _side_norms(layers, dnexts, "encoder", len(batch))
        decoder = _side_norms(layers, dnexts, "decoder", len(batch))
        for copy in range(len(batch)):
            found.append({"encoder": _of_copy(encoder, copy), "decoder": _of_copy(decoder, copy)})
    return found


def _side_norms(
    layers: dict[Layer, Loop], dnexts: dict[Layer, State], side: str, copies: int
) -> dict[str, Array]:
    """Each array has the copies on its last axis.

    dh        [layer and direction, token]         all that reaches a step's h
    dnext     [layer and direction, state, token]  what comes back from the step after
    dinitial  [layer and direction, state]         what the first step sends back
    dx        [layer, token]                       what a layer sends down
    dy        [token]                              what comes down to the top layer
    """

    def unpacked(where: Layer, rows: Array) -> Array:
        """(n · C, H) → (n, C, H), in the order of the tokens."""
        return by_token(where, to_host(rows).reshape(-1, copies, rows.shape[1]))

    dh, dnext, dinitial = [], [], []
    dx: dict[int, Array] = {}
    dy: dict[int, list[Array]] = {}
    for where, layer in layers.items():
        if where.side != side:
            continue
        total = unpacked(where, concatenate([step.dstate[0] for step in layer.steps]))
        dzx = concatenate([step.gradients.dzx for step in layer.steps])
        carried = [unpacked(where, part[copies:]) for part in dnexts[where]]
        dh.append(_norm(total))
        dnext.append([_norm(part) for part in carried])
        dinitial.append([_norm(to_host(part[:copies])) for part in dnexts[where]])
        # Two directions read the same x, so their dx add. Their y stand side by side.
        own_dx = unpacked(where, dzx @ layer.weights.ih.weight)
        dx[where.layer] = dx.get(where.layer, 0) + own_dx
        dy.setdefault(where.layer, []).append(total - carried[0])

    top = max(dy)
    return {
        "dh": np.array(dh),
        "dnext": np.array(dnext),
        "dinitial": np.array(dinitial),
        "dx": np.array([_norm(part) for part in dx.values()]),
        "dy": _norm(np.concatenate(dy[top], axis=-1)),
    }


def _of_copy(norms: dict[str, Array], copy: int) -> dict[str, Array]:
    return {name: array[..., copy] for name, array in norms.items()}


def _norm(vectors: Array) -> Array:
    norms: Array = np.linalg.norm(vectors, axis=-1)
    return norms
