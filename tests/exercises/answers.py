"""A student's answers, in another style than our solutions, and a way to put them in a folder."""

import re
import shutil
from textwrap import dedent, indent

from minis2s.exercises.handouts import FILES, find_the_bug, hand_out

ANSWERS = {
    "linear_backward": """
        return np.einsum("nh,he->ne", dy, weight), np.einsum("nh,ne->he", dy, x), dy.sum(0)""",
    "gate_backward": """
        return dy * x * (s - s * s), dy * s""",
    "embedding_backward": """
        dtable = np.zeros(table.shape)
        for k, row in zip(ids, dy):
            dtable[k] += row
        return dtable""",
    "loss_backward": """
        dlogits = p.copy()
        dlogits[range(len(p)), targets] -= 1
        return dlogits * dlosses.reshape(-1, 1)""",
    "rnn_backward": """
        back, dzs = 0, []
        for dy_t, (_, _, h) in zip(dy[::-1], steps[::-1]):
            dzs.insert(0, (1 - h * h) * (dy_t + back))
            back = dzs[0] @ w_hh
        dz, xs, hs = np.array(dzs), [s[0] for s in steps], [s[1] for s in steps]
        dw_ih, dw_hh = np.einsum("tbh,tbe->he", dz, xs), np.einsum("tbh,tbk->hk", dz, hs)
        return dz @ w_ih, back, dw_ih, dw_hh, dz.sum((0, 1))""",
    "cell_backward": """
        dc = dc_next + dh * o * (1 - tanh_c**2)
        dzi, dzf = dc * g * i * (1 - i), dc * c_prev * f * (1 - f)
        return dzi, dzf, dc * i * (1 - g**2), dh * tanh_c * o * (1 - o), dc * f""",
    "bptt_backward": """
        T, B, H = dy.shape
        dx = np.zeros((T, B, w_ih.shape[1]))
        dW, dU, db = np.zeros_like(w_ih), np.zeros_like(w_hh), np.zeros(4 * H)
        dh, dc = np.zeros((B, H)), np.zeros((B, H))
        for t in range(T - 1, -1, -1):
            x_t, h_prev, saved = steps[t]
            dh = dh + dy[t]
            di, df, dg, do, dc_prev = cell_backward((dh, dc), saved)
            dz = np.concatenate([di, df, dg, do], axis=1)
            dx[t] = dz.dot(w_ih)
            dW += dz.T.dot(x_t)
            dU += dz.T.dot(h_prev)
            db += np.sum(dz, axis=0)
            dh = dz.dot(w_hh)
            dc = dc_prev
        return dx, dh, dc, dW, dU, db""",
    "masked_lstm_backward": """
        gh, gc, dxs = dh_final, dc_final, []
        dwi = dwh = dbias = 0
        for out, (x_t, real, h_prev, saved) in reversed(list(zip(dy, steps))):
            *blocks, through_cell = cell_backward(((out + gh) * real, gc * real), saved)
            da = np.hstack(blocks)
            dxs.append(da @ w_ih)
            dwi, dwh, dbias = dwi + da.T @ x_t, dwh + da.T @ h_prev, dbias + da.sum(0)
            gh = np.where(real, da @ w_hh, gh)
            gc = np.where(real, through_cell, gc)
        return np.stack(dxs[::-1]), gh, gc, dwi, dwh, dbias""",
    "handover_backward": """
        dec = bptt_backward(ddecoded, decoder_cache)
        enc = masked_lstm_backward((dmemory, dec[1], dec[2]), encoder_cache)
        return enc[0], dec[0], *enc[3:], *dec[3:]""",
    "attention_backward": """
        dw = np.einsum("btm,bsm->bts", dy, values)
        ds = dw * weights - weights * np.einsum("bts,bts->bt", dw, weights)[..., None]
        ds = ds * queries.shape[-1] ** -0.5
        dkeys = np.einsum("bts,bth->bsh", ds, queries)
        return ds @ keys, dkeys, np.einsum("bts,btm->bsm", weights, dy)""",
    "masked_mean_backward": """
        return mask * (dmean / np.count_nonzero(mask))""",
    "clip_gradients": """
        size = sum((g**2).sum() for g in grads) ** 0.5
        return [g * min(1, limit / (size + 1e-6)) for g in grads]""",
}


def write_answers(folder):
    for path in folder.glob("*.py"):
        text = path.read_text("utf-8")
        for function, body in ANSWERS.items():
            empty = rf"(def {function}\(.*?)\n    raise NotImplementedError"
            text = re.sub(empty, r"\1" + indent(dedent(body), "    "), text, flags=re.DOTALL)
        path.write_text(text, "utf-8")


def write_solved(folder):
    hand_out(folder, FILES, seed=0)
    write_answers(folder)
    shutil.copy(find_the_bug.__file__, folder)
    return folder


def edit(path, changes):
    text = path.read_text("utf-8")
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    path.write_text(text, "utf-8")
