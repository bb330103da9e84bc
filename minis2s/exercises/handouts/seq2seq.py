"""Exercises 8 and 9: an encoder that reads a padded batch, and its hand-over to a decoder.

The rules are at the top of backward.py. These two exercises use your answers from that file.

Shapes: T steps, S source steps, B sequences, E features in, H features out.
"""

from typing import Any

import numpy as np

from .backward import Array, Arrays, bptt_backward, bptt_forward, cell_backward, cell_forward

# 8. A padding mask
#
# The sentences of a batch differ in length, so the short ones are padded at the end. At a step of
# padding, a sentence keeps the state that it had, and its output is zero. So the final state is
# the state after the sentence's last real token.


def masked_lstm_forward(
    x: Array, mask: Array, h0: Array, c0: Array, w_ih: Array, w_hh: Array, bias: Array
) -> tuple[Arrays, Any]:
    """mask is (T, B): 1.0 at a real token, and 0.0 at padding. The rest is as in bptt_forward."""
    h, c = h0, c0
    outputs, steps = [], []
    for x_t, mask_t in zip(x, mask, strict=True):
        real = mask_t[:, None]  # (B, 1)
        h_prev, c_prev = h, c
        z = x_t @ w_ih.T + h_prev @ w_hh.T + bias
        zi, zf, zg, zo = np.split(z, 4, axis=1)
        (h_new, c_new), cell_cache = cell_forward(zi, zf, zg, zo, c_prev)
        h = real * h_new + (1 - real) * h_prev
        c = real * c_new + (1 - real) * c_prev
        outputs.append(real * h_new)
        steps.append((x_t, real, h_prev, cell_cache))
    y, h_final, c_final = np.stack(outputs), h, c
    return (y, h_final, c_final), (steps, w_ih, w_hh)


def masked_lstm_backward(dresults: Arrays, cache: Any) -> Arrays:
    """Return (dx, dh0, dc0, dw_ih, dw_hh, dbias). The mask has no gradient.

    Start from a copy of your bptt_backward. Two things are new: the mask, and the final state.
    """
    dy, dh_final, dc_final = dresults  # (T, B, H), (B, H), (B, H)
    steps, w_ih, w_hh = cache
    dx = np.zeros((*dy.shape[:2], w_ih.shape[1]))  # the answer starts here
    dw_ih, dw_hh, dbias = np.zeros_like(w_ih), np.zeros_like(w_hh), np.zeros(len(w_hh))
    dh_next = dh_final
    dc_next = dc_final
    for t in reversed(range(len(steps))):
        x_t, real, h_prev, cell_cache = steps[t]
        dh_kept = (1 - real) * dh_next  # at padding, the state went around the cell
        dc_kept = (1 - real) * dc_next
        dh = dy[t] + dh_next
        *dgates, dc_prev = cell_backward((real * dh, real * dc_next), cell_cache)
        dz = np.hstack(dgates)
        dx[t] = dz @ w_ih
        dw_ih += dz.T @ x_t
        dw_hh += dz.T @ h_prev
        dbias += dz.sum(axis=0)
        dh_next = dz @ w_hh + dh_kept
        dc_next = dc_prev + dc_kept
    return dx, dh_next, dc_next, dw_ih, dw_hh, dbias


# 9. The hand-over
#
# The decoder starts from the encoder's final state. The encoder's outputs are kept too, as the
# memory that attention will read. The decoder needs no mask: its padding comes after its real
# tokens, and exercise 11 leaves it out of the loss.


def handover_forward(
    source: Array,
    mask: Array,
    target: Array,
    enc_w_ih: Array,
    enc_w_hh: Array,
    enc_bias: Array,
    dec_w_ih: Array,
    dec_w_hh: Array,
    dec_bias: Array,
) -> tuple[Arrays, Any]:
    """source is (S, B, E), its mask (S, B), and target (T, B, E). Each LSTM has its own weights."""
    zeros = np.zeros((source.shape[1], enc_w_hh.shape[1]))
    (memory, h, c), encoder_cache = masked_lstm_forward(
        source, mask, zeros, zeros, enc_w_ih, enc_w_hh, enc_bias
    )
    decoded, decoder_cache = bptt_forward(target, h, c, dec_w_ih, dec_w_hh, dec_bias)
    return (memory, decoded), (encoder_cache, decoder_cache)


def handover_backward(dresults: Arrays, cache: Any) -> Arrays:
    """Return (dsource, dtarget, denc_w_ih, denc_w_hh, denc_bias, ddec_w_ih, ddec_w_hh, ddec_bias).

    You need no loop: use your bptt_backward and your masked_lstm_backward.
    """
    dmemory, ddecoded = dresults  # (S, B, H), (T, B, H)
    encoder_cache, decoder_cache = cache
    dtarget, dh0, dc0, *ddecoder = bptt_backward(ddecoded, decoder_cache)  # the answer starts here
    dsource, _, _, *dencoder = masked_lstm_backward((dmemory, dh0, dc0), encoder_cache)
    return dsource, dtarget, *dencoder, *ddecoder
