"""A GRU that reads a sentence. Its forward pass is right, and one line of its backward pass is not.

Run `minis2s exercises FOLDER --check` on this file's folder. Work out the line from which gradients
are wrong and which are right, mend it, and check again.

Shapes: T steps, B sequences, E embedding features, H hidden units, V vocabulary.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from minis2s.layers import sigmoid

Array = NDArray[Any]
Arrays = tuple[Array, ...]


def gru_forward(zx: Array, zh: Array, h_prev: Array) -> tuple[Array, Arrays]:
    """zx and zh are (B, 3H), with a block for each of r, z and n. h_prev is (B, H)."""
    zx_r, zx_z, zx_n = np.split(zx, 3, axis=1)
    zh_r, zh_z, zh_n = np.split(zh, 3, axis=1)
    r = sigmoid(zx_r + zh_r)
    z = sigmoid(zx_z + zh_z)
    n = np.tanh(zx_n + r * zh_n)
    h = (1 - z) * n + z * h_prev
    return h, (r, z, n, zh_n, h_prev)


def gru_backward(dh: Array, cache: Arrays) -> Arrays:
    r, z, n, zh_n, h_prev = cache
    dn = dh * (1 - z)
    dz = dh * (h_prev - n)
    dh_prev = dh * z
    dzx_n = dn * (1 - n**2)
    dzh_n = dzx_n * r
    dr = dzx_n * zh_n
    dz_z = dz * z * (1 - z)
    dz_r = dr * r * (1 - r)
    return np.hstack([dz_r, dz_z, dzx_n]), np.hstack([dz_r, dz_z, dzh_n]), dh_prev


def reader_forward(
    ids: Array, table: Array, h0: Array, w_ih: Array, w_hh: Array
) -> tuple[Array, Any]:
    """ids is (T, B), table (V, E), h0 (B, H), w_ih (3H, E) and w_hh (3H, H)."""
    x = table[ids]
    hs, caches = [h0], []
    for t in range(len(x)):
        h, cache = gru_forward(x[t] @ w_ih.T, hs[t] @ w_hh.T, hs[t])
        hs.append(h)
        caches.append(cache)
    return np.stack(hs[1:]), (ids, table, x, hs, caches, w_ih, w_hh)


def reader_backward(dy: Array, cache: Any) -> Arrays:
    ids, table, x, hs, caches, w_ih, w_hh = cache
    dtable, dx, dw_ih, dw_hh = (np.zeros_like(part) for part in (table, x, w_ih, w_hh))
    dh_next = np.zeros_like(hs[0])
    for t in reversed(range(len(x))):
        dh = dy[t] + dh_next
        dzx, dzh, dh_direct = gru_backward(dh, caches[t])
        dw_ih += dzx.T @ x[t]
        dw_hh += dzh.T @ hs[t]
        dx[t] = dzx @ w_ih
        dh_next = dzh @ w_hh + dh_direct
    np.add.at(dtable, ids, dx)
    return dtable, dh_next, dw_ih, dw_hh
