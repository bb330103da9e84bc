"""Recurrent layers in the styles that people write them in. `bug` names a mistake to plant."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minis2s import check_bptt


class Case(NamedTuple):
    forward: Callable
    backward: Callable
    arguments: object
    options: dict


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def normal(rng, dtype="float64"):
    return lambda *shape: (0.6 * rng.standard_normal(shape)).astype(dtype)


def lstm_step(z, c_prev):
    """z holds each gate's block by name."""
    i, f, o, g = sigmoid(z["i"]), sigmoid(z["f"]), sigmoid(z["o"]), np.tanh(z["g"])
    c = f * c_prev + i * g
    return o * np.tanh(c), c, (i, f, o, g, c_prev, c)


def lstm_step_backward(dh, dc_next, saved, t, bug):
    """Return each gate's dz by name, and dc_prev."""
    i, f, o, g, c_prev, c = saved[-1 if bug == "last step's values" else t]
    c_prev = {"c for c_prev": c, "c[-1] at step 0": saved[t - 1][-1]}.get(bug, c_prev)
    through_h = dh * o * (1 if bug == "no tanh'" else 1 - np.tanh(c) ** 2)
    dc = through_h + (0 if bug == "dc_next unused" else dc_next)
    dz = {
        "i": dc * g * i * (1 - i) * (1.01 if bug == "i 1% off" else 1),
        "f": (through_h if bug == "f lacks dc_next" else dc) * c_prev * f * (1 - f),
        "o": dh * np.tanh(c) * (1 if bug == "no sigmoid'" else o * (1 - o)),
        "g": dc * i * (1 - (np.tanh(g) if bug == "tanh twice" else g) ** 2),
    }
    if bug == "sign of f":
        dz["f"] = -dz["f"]
    if bug == "gates swapped":
        dz["i"], dz["g"] = dz["g"], dz["i"]
    return dz, {"dc dropped": 0 * dc, "dc ungated": dc, "dc by i": dc * i}.get(bug, dc * f)


def lstm_loop(weights, x, h, c, order):
    """x is (T, B, D), W_x is (D, 4H) and W_h is (H, 4H). Return hs, the last c, and a cache."""
    W_x, W_h, b = weights
    hs, saved = [h], []
    for x_t in x:
        z = dict(zip(order, np.split(x_t @ W_x + hs[-1] @ W_h + b, 4, axis=1), strict=True))
        h, c, values = lstm_step(z, c)
        hs.append(h)
        saved.append(values)
    return np.stack(hs[1:]), c, (weights, x, hs, saved, order)


def lstm_loop_backward(dhs, dc, cache, bug):
    """Return dx, dh0, dc0, dW_x, dW_h and db."""
    (W_x, W_h, b), x, hs, saved, order = cache
    dx, dW_x, dW_h, db, dh_next = 0 * x, 0 * W_x, 0 * W_h, 0 * b, 0 * hs[0]
    for t in reversed(range(bug == "step 0 skipped", len(x))):
        dh = dh_next if bug == "dy unused" and t < len(x) - 1 else dhs[t] + dh_next
        blocks, dc = lstm_step_backward(dh, dc, saved, t, bug)
        dz = np.hstack([blocks[gate] for gate in order])
        if bug in ("dW_x overwritten", "all overwritten"):
            dW_x = 0
        if bug in ("dW_h overwritten", "all overwritten"):
            dW_h = 0
        if bug in ("db overwritten", "all overwritten"):
            db = 0
        dW_x = dW_x + x[t - (bug == "x of the step before")].T @ dz
        dW_h = dW_h + hs[t + (bug == "h for h_prev")].T @ dz
        db = db + (dz.mean(axis=0) if bug == "db averaged" else dz.sum(axis=0))
        dx[t] = dz @ W_x.T * (2 if bug == "dx doubled" else 1)
        dh_next = dz @ W_h.T + (dh_next if bug == "dh accumulated" else 0)
        if bug == "dh dropped" or (bug == "cut at step 2" and t == 2):
            dh_next = 0 * dh_next
        if bug == "dh lacks a gate":
            dh_next = dh_next - blocks[order[0]] @ np.split(W_h, 4, axis=1)[0].T
    grads = dx, (dh if bug == "dh0 is dh" else dh_next), dc, dW_x, dW_h, db
    return [grad / len(x) for grad in grads] if bug == "mean over time" else grads


def stacked(rng, bug=None, T=5, D=3, H=4, dtype="float64"):
    """Time first, with an initial state, and the gradients in a tuple."""

    def forward(x, h0, c0, W_x, W_h, b):
        hs, _, cache = lstm_loop((W_x, W_h, b), x, h0, c0, "ifog")
        return hs, cache

    n = normal(rng, dtype)
    arguments = n(T, 2, D), n(2, H), n(2, H), n(D, 4 * H), n(H, 4 * H), n(4 * H)
    return Case(
        forward, lambda dy, c: lstm_loop_backward(dy, 0, c, bug), arguments, {"gates": "ifog"}
    )


def final_state(rng, bug=None, T=5, D=3, H=4):
    """As PyTorch has it: (4H, D) weights, two biases, and the final state as a second output."""

    def forward(x, state, p):
        weights = p["weight_ih"].T, p["weight_hh"].T, p["bias_ih"] + p["bias_hh"]
        hs, c, cache = lstm_loop(weights, x, *state, "ifgo")
        return hs, (hs[-1], c), cache

    def backward(dhs, dfinal, cache):
        dhs[-1] += dfinal[0]
        dx, dh, dc, dW_x, dW_h, db = lstm_loop_backward(dhs, dfinal[1], cache, bug)
        return (
            dx,
            (dh, dc),
            {"weight_ih": dW_x.T, "weight_hh": dW_h.T, "bias_ih": db, "bias_hh": db},
        )

    n = normal(rng)
    p = {"weight_ih": n(4 * H, D), "weight_hh": n(4 * H, H), "bias_ih": n(4 * H)}
    p["bias_hh"] = n(4 * H)
    return Case(forward, backward, (n(T, 2, D), (n(2, H), n(2, H)), p), {"gates": "ifgo"})


def a_class(rng, bug=None, T=5, D=3, H=4):
    """Batch first, one matrix for [h, x], zero biases, and only the last h as its output."""

    class LSTM:
        def __init__(self, W, b):
            self.W, self.b, self.dW, self.db = W, b, 0 * W, 0 * b

        def forward(self, x):
            zeros, weights = np.zeros((len(x), H)), (self.W[H:], self.W[:H], self.b)
            self.hs, _, self.cache = lstm_loop(weights, x.swapaxes(0, 1), zeros, zeros, "gfio")
            return self.hs[-1]

        def backward(self, dh):
            dhs = np.concatenate([0 * self.hs[1:], [dh]])
            dx, _, _, dW_x, dW_h, db = lstm_loop_backward(dhs, 0, self.cache, bug)
            self.dW += np.vstack([dW_h, dW_x])
            self.db += db
            return dx.swapaxes(0, 1)

    def forward(x, W, b):
        layer = LSTM(W, b)
        return layer.forward(x), layer

    n = normal(rng)
    arguments = {"x": n(2, T, D), "W": n(H + D, 4 * H), "b": np.zeros(4 * H)}
    options = {"time_axis": 1, "gates": "gfio"}
    return Case(forward, lambda dy, c: (c.backward(dy), c.dW, c.db), arguments, options)


def per_gate(rng, bug=None, T=5, D=3, H=4):
    """Columns, time last, a matrix for each gate's [h, x], and the gradients in one flat dict."""

    def forward(x, a0, p):
        W, b = (np.vstack([p[kind + gate] for gate in "figo"]).T for kind in "Wb")
        hs, _, cache = lstm_loop((W[H:], W[:H], b), x.T, a0.T, 0 * a0.T, "figo")
        return hs.T, cache

    def backward(da, cache):
        dx, dh, _, dW_x, dW_h, db = lstm_loop_backward(da.T, 0, cache, bug)
        grads = {"dx": dx.T, "da0": dh.T}
        for kind, grad in {"dW": np.vstack([dW_h, dW_x]).T, "db": db.reshape(-1, 1)}.items():
            grads |= dict(zip([kind + gate for gate in "figo"], np.split(grad, 4), strict=True))
        return grads

    n = normal(rng)
    p = {f"W{gate}": n(H, H + D) for gate in "figo"} | {f"b{gate}": n(H, 1) for gate in "figo"}
    return Case(forward, backward, (n(D, 2, T), n(H, 2), p), {"time_axis": -1})


def characters(rng, bug=None, T=5, D=4, H=4):
    """A list of one-hot columns with no gradient, and a list of logits from an output layer."""

    def forward(xs, W_x, W_h, b, W_y, b_y):
        x, zeros = np.stack(xs).swapaxes(1, 2), np.zeros((1, H))
        hs, _, cache = lstm_loop((W_x.T, W_h.T, b.T), x, zeros, zeros, "fiog")
        return [W_y @ h.T + b_y for h in hs], (hs, W_y, cache)

    def backward(dys, cache):
        hs, W_y, cache = cache
        *_, dW_x, dW_h, db = lstm_loop_backward([dy.T @ W_y for dy in dys], 0, cache, bug)
        return dW_x.T, dW_h.T, db.reshape(-1, 1), np.hstack(dys) @ hs[:, 0], sum(dys)

    n, xs = normal(rng), list(np.eye(D)[rng.integers(D, size=T), :, None])
    arguments = xs, n(4 * H, D), n(4 * H, H), np.zeros((4 * H, 1)), n(D, H), np.zeros((D, 1))
    return Case(forward, backward, arguments, {"gates": "fiog", "constant": "xs"})


def series(rng, bug=None, T=5, H=4, **_):
    """One number at each step, no batch, and the bias as the first row of the only matrix."""

    def forward(x, W):
        zeros = np.zeros((1, H))
        hs, _, cache = lstm_loop((W[1:2], W[2:], W[0]), x[:, None, None], zeros, zeros, "ifog")
        return hs[:, 0], cache

    def backward(dy, cache):
        dx, _, _, dW_x, dW_h, db = lstm_loop_backward(dy[:, None], 0, cache, bug)
        return dx.ravel(), np.vstack([db, dW_x, dW_h])

    n = normal(rng)
    return Case(forward, backward, (n(T), n(2 + H, 4 * H)), {"gates": "ifog"})


def gru(rng, bug=None, T=5, D=3, H=4):
    """PyTorch's GRU, with a mask for sequences of unequal length."""

    def forward(x, mask, h0, W_ih, W_hh, b_ih, b_hh):
        hs, saved = [h0], []
        for x_t, m in zip(x, mask, strict=True):
            xr, xz, xn = np.split(x_t @ W_ih.T + b_ih, 3, axis=1)
            hr, hz, hn = np.split(hs[-1] @ W_hh.T + b_hh, 3, axis=1)
            r, z = sigmoid(xr + hr), sigmoid(xz + hz)
            n = np.tanh(xn + r * hn)
            hs.append(m * ((1 - z) * n + z * hs[-1]) + (1 - m) * hs[-1])
            saved.append((m, r, z, n, hn))
        return np.stack(hs[1:]), (x, hs, saved, W_ih, W_hh)

    def backward(dy, cache):
        x, hs, saved, W_ih, W_hh = cache
        dzx, dzh, dh_next = *np.zeros((2, *dy.shape[:2], 3 * H)), 0
        for t, (m, r, z, n, hn) in reversed(list(enumerate(saved))):
            dh = dy[t] + dh_next
            dn = m * dh * (z if bug == "z for 1 - z" else 1 - z) * (1 - n**2)
            dz = m * dh * (hs[t] - n) * z * (1 - z) * (-1 if bug == "sign of z" else 1)
            dr = dn * (hs[t] if bug == "h for hn" else hn) * r * (1 - r)
            dzx[t], dzh[t] = np.hstack([dr, dz, dn]), np.hstack([dr, dz, dn * r])
            dh_next = dzh[t] @ W_hh + (1 - m) * dh + (0 if bug == "no direct path" else m * dh * z)
        for_hh = dzx if bug == "dzx for dW_hh" else dzh
        dW_ih, dW_hh = np.einsum("tbg,tbd->gd", dzx, x), np.einsum("tbg,tbh->gh", for_hh, hs[:-1])
        return dzx @ W_ih, dh_next, dW_ih, dW_hh, dzx.sum((0, 1)), dzh.sum((0, 1))

    n, mask = normal(rng), 1.0 * (np.arange(T)[:, None, None] < [[T], [2]])
    arguments = n(T, 2, D), mask, n(2, H), n(3 * H, D), n(3 * H, H), n(3 * H), n(3 * H)
    return Case(forward, backward, arguments, {"gates": "rzn", "constant": "mask"})


def rnn(rng, bug=None, T=5, D=4, H=4, relu=False):
    """One sequence, no bias, no initial state, and square weights."""

    def forward(x, U, W):
        hs = np.zeros((len(x) + 1, H))  # hs[-1] is the initial state
        for t in range(len(x)):
            z = U @ x[t] + W @ hs[t - 1]
            hs[t] = np.maximum(z, 0) if relu else np.tanh(z)
        return hs[:-1], (x, hs, U, W)

    def backward(dy, cache):
        x, hs, U, W = cache
        dz, dh_next = np.zeros_like(dy), 0
        for t in reversed(range(len(x))):
            h = np.tanh(hs[t]) if bug == "tanh twice" else hs[t]
            dz[t] = (dy[t] + dh_next) * (h > 0 if relu else 1 - h**2)
            dh_next = {"dh dropped": 0, "W not transposed": W @ dz[t]}.get(bug, W.T @ dz[t])
        dW = dz.T @ (hs if bug == "h for h_prev" else np.roll(hs, 1, axis=0))[:-1]
        return dz @ U, x.T @ dz if bug == "dU transposed" else dz.T @ x, dW

    n = normal(rng)
    return Case(forward, backward, (n(T, D), n(H, D), n(H, H)), {})


LSTMS = [stacked, final_state, a_class, per_gate, characters, series]
STYLES = [*LSTMS, gru, rnn]

# The cause, the step and the gates of each bug, in a sequence of 5 steps.
WEIGHTS, NOWHERE = ("weights", None, ""), ("unknown", None, "")
LSTM_BUGS = {
    "c for c_prev": ("cell", 4, "f"),
    "sign of f": ("cell", 4, "f"),
    "no tanh'": ("cell", 4, "ifg"),
    "no sigmoid'": ("cell", 4, "o"),
    "tanh twice": ("cell", 4, "g"),
    "i 1% off": ("cell", 4, "i"),
    "gates swapped": ("cell", 4, "ig"),
    "c[-1] at step 0": ("cell", 0, "f"),
    "last step's values": ("cell", 3, "ifog"),
    "step 0 skipped": ("unknown", 0, "ifog"),  # it may be truncation
    "dc dropped": ("carry", 3, "ifg"),
    "dc ungated": ("carry", 3, "ifg"),
    "dc by i": ("carry", 3, "ifg"),
    "dc_next unused": ("carry", 3, "ifg"),
    "dh dropped": ("carry", 3, "ifog"),
    "dh lacks a gate": ("carry", 3, "ifog"),
    "dh accumulated": ("carry", 2, "ifog"),
    "cut at step 2": ("carry", 1, "ifog"),
    "dW_x overwritten": WEIGHTS,
    "dW_h overwritten": WEIGHTS,
    "db overwritten": WEIGHTS,
    "all overwritten": WEIGHTS,
    "x of the step before": WEIGHTS,
    "h for h_prev": WEIGHTS,
    "db averaged": WEIGHTS,
    "f lacks dc_next": ("unknown", 3, "f"),
    "dy unused": ("unknown", 3, "ifog"),
    "dx doubled": NOWHERE,
    "dh0 is dh": NOWHERE,
    "mean over time": NOWHERE,
}
# Where a style changes what can be seen. None means that the bug changes none of its gradients.
ZERO_STATE = {"step 0 skipped": ("unknown", 0, "iog"), "dh0 is dh": None}  # f multiplies c0 = 0
EXCEPTIONS = {
    final_state: {"dc_next unused": ("carry", 4, "ifg"), "f lacks dc_next": ("unknown", 4, "f")},
    a_class: ZERO_STATE
    | {
        "last step's values": ("unknown", 3, "ifog"),
        "cut at step 2": ("unknown", 1, "ifog"),
        "dy unused": None,
    },
    per_gate: ZERO_STATE | {"dh0 is dh": NOWHERE},
    characters: ZERO_STATE | {"db averaged": None, "dx doubled": None},
    series: ZERO_STATE | {"db averaged": None, "step 0 skipped": ("cell", 0, "iog")},
}
BUGS = {style: LSTM_BUGS | EXCEPTIONS.get(style, {}) for style in LSTMS} | {
    gru: {
        "z for 1 - z": ("cell", 4, "rn"),
        "sign of z": ("cell", 4, "z"),
        "h for hn": ("cell", 4, "r"),
        "no direct path": ("carry", 3, "rzn"),
        "dzx for dW_hh": WEIGHTS,
    },
    rnn: {
        "tanh twice": ("cell", 4, "U"),
        "dh dropped": ("carry", 3, "U"),
        "W not transposed": ("carry", 3, "U"),
        "h for h_prev": WEIGHTS,
        "dU transposed": WEIGHTS,
    },
}


def check(case, **options):
    return check_bptt(case.forward, case.backward, case.arguments, **case.options | options)


def place(report):
    found = report.diagnosis
    return found and (found.cause, found.step, found.gates)


def expected_place(style, bug, case):
    if BUGS[style][bug] is None:
        return None
    cause, step, gates = BUGS[style][bug]
    if style is per_gate:
        return cause, step, tuple(f"p.W{gate}" for gate in "figo" if gate in gates)
    return cause, step, tuple(gate for gate in case.options.get("gates", "U") if gate in gates)
