"""An LSTM, a GRU and an RNN in each of the three forms that `check_bptt` takes.

`Habits` are what real code does on purpose or by the way. `bug` names a mistake to plant.
"""

from typing import NamedTuple

import numpy as np

from benchmarks.recurrent_cases import Case, lstm_step, lstm_step_backward, sigmoid

GATES = {"lstm": "ifog", "gru": "rzn", "rnn": "g"}
CLIP = 0.3  # low enough to cut something in most trials


class Habits(NamedTuple):
    scale: float = 0.5  # of the weights
    dtype: str = "float64"
    clip: str | None = None  # "value" or "norm"
    mean: bool = False  # the gradients are divided by the number of steps, and the loss is not
    truncate: int = 0  # no gradient crosses into a chunk of this many steps


def step(cell, zx, zh, h, c):
    if cell == "lstm":
        return lstm_step(dict(zip("ifog", np.split(zx + zh, 4, axis=1), strict=True)), c)
    if cell == "rnn":
        return np.tanh(zx + zh), c, np.tanh(zx + zh)
    (xr, xz, xn), (hr, hz, hn) = np.split(zx, 3, axis=1), np.split(zh, 3, axis=1)
    r, z = sigmoid(xr + hr), sigmoid(xz + hz)
    n = np.tanh(xn + r * hn)
    return (1 - z) * n + z * h, c, (r, z, n, hn, h)


def step_backward(cell, dh, dc, saved, t, bug):
    """Return dzx, dzh, the part of dh_prev that does not pass zh, and dc_prev."""
    if cell == "lstm":
        blocks, dc = lstm_step_backward(dh, dc, saved, t, bug)
        dz = np.hstack([blocks[gate] for gate in "ifog"])
        return dz, dz, 0, dc
    if cell == "rnn":
        dz = dh * (1 - (np.tanh(saved[t]) if bug == "tanh twice" else saved[t]) ** 2)
        return dz, dz, 0, 0
    r, z, n, hn, h = saved[t]
    dn = dh * (z if bug == "z for 1 - z" else 1 - z) * (1 - n**2)
    dz = dh * (h - n) * z * (1 - z) * (-1 if bug == "sign of z" else 1)
    dr = dn * hn * r * (1 - r)
    direct = 0 if bug == "no direct path" else dh * z
    return np.hstack([dr, dz, dn]), np.hstack([dr, dz, dn * r]), direct, 0


def loop(cell, x, Wx, Wh, b):
    hs, saved = [np.zeros((x.shape[1], len(Wh)), x.dtype)], []
    c = hs[0]
    for x_t in x:
        h, c, values = step(cell, x_t @ Wx + b, hs[-1] @ Wh, hs[-1], c)
        hs.append(h)
        saved.append(values)
    return np.stack(hs[1:]), (x, hs, saved, Wx, Wh)


def loop_backward(cell, dhs, cache, bug, truncate):
    """Return dx, dWx, dWh and db."""
    x, hs, saved, Wx, Wh = cache
    dx, dWx, dWh, db, dh_next, dc = 0 * x, 0, 0, 0, 0, 0
    for t in reversed(range(len(x))):
        dh = dhs[t] + dh_next
        dzx, dzh, direct, dc = step_backward(cell, dh, dc, saved, t, bug)
        dx[t], dWx, db = dzx @ Wx.T, dWx + x[t].T @ dzx, db + dzx.sum(axis=0)
        dWh = (0 if bug == "dWh overwritten" else dWh) + hs[t + (bug == "h for h_prev")].T @ dzh
        through = dh if bug == "carry skips tanh'" else dzh
        dh_next = direct + through @ (Wh if bug == "W not transposed" else Wh.T)
        if bug == "dh dropped":
            dh_next = 0
        if truncate and t % truncate == 0:
            dh_next = dc = 0
    return dx, dWx, dWh, db


def finish(grads, habits, steps):
    grads = [grad / steps if habits.mean else grad for grad in grads]
    if habits.clip == "value":
        return [np.clip(grad, -CLIP, CLIP) for grad in grads]
    norm = np.sqrt(sum((grad**2).sum() for grad in grads))
    return [grad * (CLIP / norm) if habits.clip and norm > CLIP else grad for grad in grads]


def draw(rng, cell, habits, inputs, H):
    width = len(GATES[cell]) * H
    Wx, Wh = (habits.scale * rng.standard_normal((n, width)) for n in (inputs, H))
    return [array.astype(habits.dtype) for array in (Wx, Wh, np.zeros(width))]


def functions(rng, cell, bug=None, habits=Habits(), T=5, H=4):  # noqa: B008
    """The weights are arguments, and forward returns a cache."""

    def backward(dy, cache):
        dx, *grads = loop_backward(cell, dy, cache, bug, habits.truncate)
        return dx / len(dy) if habits.mean else dx, *finish(grads, habits, len(dy))

    arguments = rng.standard_normal((T, 2, 3)).astype(habits.dtype), *draw(rng, cell, habits, 3, H)
    options = {"gates": GATES[cell]}
    return Case(lambda x, Wx, Wh, b: loop(cell, x, Wx, Wh, b), backward, arguments, options)


def an_object(rng, cell, bug=None, habits=Habits(), T=5, H=4):  # noqa: B008
    """Batch first. It keeps its weights and its cache, and its gradients pile up."""

    class Layer:
        def __init__(self):
            self.params = dict(zip(["Wx", "Wh", "b"], draw(rng, cell, habits, 3, H), strict=True))
            self.grads = [np.zeros_like(weight) for weight in self.params.values()]

        def forward(self, x):
            hs, self.cache = loop(cell, x.swapaxes(0, 1), **self.params)
            return hs.swapaxes(0, 1)

        def backward(self, dy):
            dx, *grads = loop_backward(cell, dy.swapaxes(0, 1), self.cache, bug, habits.truncate)
            for total, grad in zip(self.grads, finish(grads, habits, len(dx)), strict=True):
                total += grad
            return (dx / len(dx) if habits.mean else dx).swapaxes(0, 1)

    layer, x = Layer(), rng.standard_normal((2, T, 3)).astype(habits.dtype)
    options = {"weights": layer.params, "grads": lambda: layer.grads, "time_axis": 1}
    return Case(layer.forward, layer.backward, x, options | {"gates": GATES[cell]})


def one_function(rng, cell, bug=None, habits=Habits(), T=5, H=4, V=6):  # noqa: B008
    """From ids to a softmax loss on fixed targets, and its gradients. The weights are global."""
    Wx, Wh, b = draw(rng, cell, habits, V, H)
    Wy = (habits.scale * rng.standard_normal((H, V))).astype(habits.dtype)
    weights, one_hot = {"Wx": Wx, "Wh": Wh, "b": b, "Wy": Wy}, np.eye(V, dtype=habits.dtype)
    targets = one_hot[rng.integers(V, size=T)]

    def loss_and_gradients(ids):
        hs, cache = loop(cell, one_hot[ids][:, None], Wx, Wh, b)
        logits = hs[:, 0] @ Wy
        log_p = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        dlogits = np.exp(log_p) - targets
        _, *grads = loop_backward(cell, (dlogits @ Wy.T)[:, None], cache, bug, habits.truncate)
        grads = finish([*grads, hs[:, 0].T @ dlogits], habits, T)
        return -log_p[targets == 1].sum(), dict(zip(weights, grads, strict=True))

    options = {"weights": weights, "gates": GATES[cell]}
    return Case(loss_and_gradients, None, rng.integers(V, size=T), options)


FORMS = [functions, an_object, one_function]

# The cause, the step and the gates of each bug, in a sequence of 5 steps.
IN_THE_WEIGHTS = dict.fromkeys(["dWh overwritten", "h for h_prev"], ("weights", None, ""))
BUGS = {
    "lstm": IN_THE_WEIGHTS
    | {
        "c for c_prev": ("cell", 4, "f"),
        "no tanh'": ("cell", 4, "ifg"),
        "no sigmoid'": ("cell", 4, "o"),
        "dc dropped": ("carry", 3, "ifg"),
        "dc ungated": ("carry", 3, "ifg"),
        "dh dropped": ("carry", 3, "ifog"),
    },
    "gru": IN_THE_WEIGHTS
    | {
        "z for 1 - z": ("cell", 4, "rn"),
        "sign of z": ("cell", 4, "z"),
        "no direct path": ("carry", 3, "rzn"),
        "dh dropped": ("carry", 3, "rzn"),
    },
    "rnn": IN_THE_WEIGHTS
    | {
        "tanh twice": ("cell", 4, "g"),
        "carry skips tanh'": ("carry", 3, "g"),
        "W not transposed": ("carry", 3, "g"),
        "dh dropped": ("carry", 3, "g"),
    },
}
