"""An LSTM as a student writes one, with one mistake in its backward pass. The checker finds it."""

import numpy as np

import minis2s


def forward(x, W, b):
    h = c = np.zeros(8)
    hs, cache = [], []
    for x_t in x:
        hx = np.concatenate([h, x_t])
        zi, zf, zo, zg = np.split(W @ hx + b, 4)
        i, f, o = 1 / (1 + np.exp(-np.array([zi, zf, zo])))
        g, c_prev = np.tanh(zg), c
        c = f * c_prev + i * g
        h = o * np.tanh(c)
        hs.append(h)
        cache.append((hx, i, f, o, g, c_prev, np.tanh(c)))
    return np.array(hs), cache


def backward(dy, cache, x, W):
    dx, dW, db, dh_next, dc_next = np.zeros_like(x), 0, 0, 0, 0
    for t in reversed(range(len(x))):
        hx, i, f, o, g, c_prev, tanh_c = cache[t]
        dh = dy[t] + dh_next
        dc = dh * o * (1 - tanh_c**2) + dc_next
        dzi, dzf = dc * g * i * (1 - i), dc * c_prev * f * (1 - f)
        dzo, dzg = dh * tanh_c * o * (1 - o), dc * i * (1 - g**2)
        dz = np.concatenate([dzi, dzf, dzo, dzg])
        dW, db = dW + np.outer(dz, hx), db + dz
        dh_next, dx[t] = np.split(W.T @ dz, [8])
        dc_next = dc  # the mistake: it should be dc * f
    return dx, dW, db


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, W, b = rng.normal(size=(5, 3)), rng.normal(size=(32, 11)), np.zeros(32)
    report = minis2s.check_bptt(forward, backward, (x, W, b), gates="ifog")
    print(report.verdicts)
    print(report.diagnosis.explanation)
