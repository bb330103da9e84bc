"""The bugs that can be hidden in find_the_bug.py: a right piece of it, and what takes its place."""

NORM = [
    ("(dy * normal).sum", "(dy * centered).sum"),
    ("ddeviation = -(", "ddeviation = ("),
    ("ddeviation / (2 * deviation)", "ddeviation / deviation"),
    ("centered / len(gain)", "centered / len(dy)"),
    ("dcentered.mean(axis=1", "dcentered.mean(axis=0"),
]

COSINE = [
    ("dot / norms**2", "dot / norms"),
    ("dnorms * norm_b", "dnorms * norm_a"),
    ("dnorm_b * b / norm_b", "dnorm_b * b * norm_b"),
    ("da = ddot * b", "da = ddot * a"),
]

# In edition 1, the file is a GRU that reads a sentence, with one of these.
GRU_READER = [
    ("dzh_n = dzx_n * r", "dzh_n = dzx_n"),
    ("dh_prev = dh * z", "dh_prev = dh * (1 - z)"),
    ("dh * (h_prev - n)", "dh * (n - h_prev)"),
    ("(1 - n**2)", "(1 - np.tanh(n) ** 2)"),
    ("dw_ih += ", "dw_ih = "),
    ("dzh.T @ hs[t]", "dzh.T @ hs[t + 1]"),
    ("dzh @ w_hh + dh_direct", "dzh @ w_hh"),
    ("np.add.at(dtable, ids, dx)", "dtable[ids] += dx"),
]
