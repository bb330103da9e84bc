"""The arrays that the real code holds while it runs, under the derivation's names."""

import numpy as np

import minis2s
from minis2s.layers import LSTM, Cell, CellGradients, recurrent_backward
from tests.study.recording import SOURCES, TARGETS, run

ONE_PAIR = {"sources": [[6, 4, 4, 7]], "targets": [[7, 7, 9, 8, 4, 5]]}
ENCODER, DECODER = -1, 0  # the backward pass goes through the decoder first


def each(**sizes):
    return {"each": {index: range(size) for index, size in sizes.items()}}


def loss(smoothing=0.0):
    ran = run(smoothing=smoothing)
    (forward,), (backward,) = ran.cross_entropy_forward, ran.cross_entropy_backward
    k, (N, V) = 2, backward.result.shape
    onehot = np.eye(V)[forward.targets[k]]
    return each(j=V, m=V) | {
        "logits": ran.linear_forward[-1].y[k],
        "p": forward.logits[k],  # overwritten in place
        "ell": forward.result[0][k],
        "dlogits": backward.result[k],
        **{"q": onehot, "q_onehot": onehot, "varepsilon": smoothing, "N": N, "V": V},
    }


def smoothed_loss():
    """Here q is what the code's own gradient implies."""
    values = loss(smoothing=0.1)
    return values | {"q": values["p"] - values["N"] * values["dlogits"]}


def linear_weights(forward, backward):
    (W, b), (dW, db) = forward.weights, backward.grads
    return each(k=len(forward.x), j=len(W), m=W.shape[1]) | {"W": W, "b": b, "dW": dW, "db": db}


def linear():
    ran = run()
    forward, (backward,) = ran.linear_forward[-1], ran.linear_backward
    values = {"x": forward.x, "y": forward.y, "dy": backward.dy, "dx": backward.result}
    return values | linear_weights(forward, backward)


def layer(call):
    """One call of `recurrent_backward` on one sentence. Each array is a dict by time step."""
    T = len(call.dy)

    def by_step(rows):
        return {t: row[None] for t, row in enumerate(rows, start=T - len(rows))}

    values = {name: by_step(getattr(call, name)) for name in ("dy", "dh", "dzh", "dx")}
    values |= {"x": by_step(call.x), "dz": by_step(call.dzx), "T": T}
    for k, name in enumerate(call.cell.states):
        values[name] = by_step(call.forward.states[k])
        values[f"d{name}_next"] = by_step(call.dnext[k])
        values[f"d{name}_final"] = call.dfinal[k] if call.dfinal else 0
        values[f"d{name}_initial"] = call.dinitial[k]
    for name in ("ih", "hh"):
        values[f"W_{name}"], values[f"b_{name}"] = getattr(call.weights, name)
        values[f"dW_{name}"], values[f"db_{name}"] = getattr(call.grads, name)
    return each(t=T, s=T) | values


def last_step(cell):
    """The encoder's last step: its cell's variables, and its inputs and weights."""
    ran = run(**ONE_PAIR, cell=cell)
    values = layer(ran.recurrent_backward[ENCODER])
    T = values.pop("T")
    inputs = {"each": {}, "x": values["x"][T - 1], "h_prev": values["h"][T - 2]}
    forward, backward = getattr(ran, f"{cell}_forward"), getattr(ran, f"{cell}_backward")
    return values | inputs | vars(forward[T - 1]) | vars(backward[-T])


def lstm():
    values = last_step("lstm")
    blocks = {f"{d}z_{gate}": values[f"{d}z{gate}"] for gate in "ifgo" for d in ("", "d")}
    return values | blocks | {"z": values["zx"] + values["zh"]}


def lstm_through_time():
    ran = run(**ONE_PAIR, layers=2)
    call = ran.recurrent_backward[ENCODER]  # the bottom layer: neither dy nor dfinal is zero
    steps = ran.lstm_backward[::-1][: len(call.dy)]

    def cell_backward(cache):
        def backward(dh, dc_next):
            found = minis2s.layers.lstm_backward((dh, dc_next), cache)
            return found.dzx, found.dprevious[1]

        return backward

    return layer(call) | {
        "dc_prev": [step.dc_prev for step in steps],
        "CellBackward": [cell_backward(cache) for cache in call.cell_caches],
    }


def stack():
    ran = run(layers=2, dropout=0.3)
    top, below = ran.recurrent_backward[:2]
    forward = {"x": top.x, "y_below": below.forward.y, "M": ran.cache.noise.target_masks[1]}
    return forward | {"dx": top.dx, "dy_below": below.dy}


def embedding():
    ran = run(dropout=0.3, embedding_scale=2.0)
    bottom, name = ran.recurrent_backward[DECODER], "decoder.embedding.weight"
    return each(k=len(bottom.dx), w=len(ran.grads[name])) | {
        **{"x": bottom.x, "dx": bottom.dx, "M": ran.cache.noise.target_masks[0]},
        **{"E": ran.model.params[name], "dE": ran.grads[name]},
        **{"ids": ran.cache.batch.inputs, "gamma": 2.0},
    }


def context():
    decoder, encoder = map(layer, run(**ONE_PAIR).recurrent_backward)
    values = {}
    for name in "hc":
        values[f"{name}_decoder_initial"] = decoder[name][-1]
        values[f"{name}_encoder_final"] = encoder[name][encoder["T"] - 1]
        values[f"d{name}_decoder_initial"] = decoder[f"d{name}_initial"]
        values[f"d{name}_encoder_final"] = encoder[f"d{name}_final"]
    return values


def packing():
    ran = run()
    decoder, encoder = ran.recurrent_backward
    last = encoder.packing.last[encoder.packing.order]  # sorted, as inside the time loop
    alone = [run([s], [t]).grads.flat for s, t in zip(SOURCES, TARGETS, strict=True)]
    lengths = [len(target) + 1 for target in TARGETS]  # with <eos>
    return (
        each(n=3)
        | {
            "pi": encoder.packing.inverse[decoder.packing.order],  # a cycle of all three rows
            **{"x": encoder.forward.states[0][last], "y": decoder.forward.states[0][:3]},
            **{"dx": encoder.dnext[0][last], "dy": decoder.dnext[0][:3]},
            **{"dW": ran.grads.flat, "dW_alone": alone, "T": lengths, "N": sum(lengths)},
        }
    )


def spare_rows():
    ran = run(rooms=(np.array([7, 7, 4]), np.array([8, 4, 4])), bidirectional=True, attention="dot")
    batch, p = ran.cache.batch, ran.cross_entropy_forward[0].logits
    return each(k=len(p)) | {
        **{"p": p, "q": np.eye(p.shape[1])[batch.targets], "N": batch.packing.tokens},
        **{"real": batch.packing.real, "dlogits": ran.cross_entropy_backward[0].result},
        "dz": np.vstack([call.dzx for call in ran.recurrent_backward]),
        "spare": np.hstack([call.packing.real == 0 for call in ran.recurrent_backward]),
    }


def rnn():
    values = last_step("rnn")
    return values | {"z": values["zx"] + values["zh"], "h": values["g"]}


def gru():
    values = last_step("gru")
    renamed = {"u": "z", "du": "dz", "dh_direct": "dh_prev"}
    renamed |= {f"{name}_u": f"{name}_z" for name in ("zx", "zh", "dz")}
    return values | {name: values[own] for name, own in renamed.items()}


def gru_through_time():
    ran = run(**ONE_PAIR, cell="gru")
    direct = [step.dh_prev for step in reversed(ran.gru_backward)]
    return layer(ran.recurrent_backward[ENCODER]) | {"dh_direct": direct}


def own_weights():
    def forward(zx, zh, previous, a):
        h = np.tanh(zx + zh + a * previous[0])
        return (h,), (zx + zh, h, previous[0], a)

    def backward(dstate, cache):
        _, h, h_prev, a = cache
        dz = dstate[0] * (1 - h**2)
        return CellGradients(dz, dz, (dz * a,), dweights={"a": (dz * h_prev).sum(axis=0)})

    def weights(hidden, rng):
        return {"a": rng.uniform(-0.08, 0.08, hidden)}

    cell = Cell(("g",), ("h",), forward, backward, weights=weights)
    minis2s.register_cell("own", cell)
    ran = run(**ONE_PAIR, cell="own")
    call, model, batch = ran.recurrent_backward[DECODER], ran.model, ran.cache.batch
    report = minis2s.check_gradients(
        lambda _: model.forward(batch)[0].mean, model.params, ran.grads
    )
    report.assert_ok()  # this cell is the test's own, so nothing else has checked it
    z = [cache[0] for cache in call.cell_caches]
    return layer(call) | {"z": z, "a": call.weights.cell["a"], "da": call.grads.cell["a"]}


def bidirectional():
    ran = run(bidirectional=True, layers=2)
    forward, backward = ran.bidirectional_forward[0], ran.bidirectional_backward[-1]
    values = vars(backward) | vars(forward)
    return values | {
        "dx": backward.result[0],
        "rho": forward.reversal,
        "x_reverse": np.vstack([s.x for s in forward.reverse]),
    }


def bridge():
    ran = run(bidirectional=True)
    forward, backward = ran.bridge_forward[0], ran.bridge_backward[0]
    values = {"h_final": forward.x, "dh_final": backward.result, "dz": backward.dz}
    values |= {"h_initial": forward.y, "dh_initial": backward.dy}
    return values | linear_weights(forward, backward)


def attention(kind="dot"):
    ran = run(**ONE_PAIR, attention=kind, dropout=0.3)
    (forward,), (backward,) = ran.readout_forward, ran.readout_backward
    (memory,) = ran.memory_backward
    weights, decoder = forward.weights, ran.recurrent_backward[DECODER]
    (W_C, b_C), (T, S) = weights.combine, forward.scores.shape[1:]
    values = {
        **{
            "Y": ran.recurrent_backward[ENCODER].forward.y,
            "dY": ran.recurrent_backward[ENCODER].dy,
        },
        **{"h": decoder.forward.y, "dh": decoder.dy, "dh_direct": backward.dh_direct},
        **{"W_K": memory.cache.key_weight, "dW_K": memory.dkey_weight, "W_C": W_C, "b_C": b_C},
        **{
            "Q": forward.queries,
            "dQ": backward.dqueries[0],
            "K": forward.memory.keys[0],
            "dK": memory.dkeys,
        },
        **{"S": forward.scores[0], "dS": backward.dscores[0], "dY_values": memory.dvalues},
        **{"A": forward.attended[0], "dA": backward.dattended[0], "H": ran.model.config.hidden},
        **{"z": forward.z, "dz": backward.dz},
        **{"F": forward.features, "dF": backward.dfeatures, "M": ran.cache.noise.feature_mask},
        "alpha": forward.attention.weights[0],
        "dalpha": ran.attention_backward[0].dweights[0],
    }
    if kind == "additive":
        values |= {"u": forward.scoring.u[0], "v": weights.score[0][0]}
        values["dv"] = backward.grads.score[0][0]
        values["W_Q"], values["b_Q"] = weights.query
    return each(t=T, s=S, m=S) | values


def additive_attention():
    return attention("additive")


def jacobians(truncate=0):
    """Row j of a step's Jacobian is what the code sends back for a dh that is 1 at j alone."""
    call = run(**ONE_PAIR, cell="rnn", truncate=truncate).recurrent_backward[DECODER]
    values, identity = layer(call), np.eye(len(call.W_hh))
    steps = [minis2s.layers.rnn_backward((identity,), own) for own in call.cell_caches]
    return values | {"J": [step.dzh @ call.W_hh for step in steps]}


def bound():
    return jacobians() | {"each": {"t": range(3), "s": range(3, 7)}}


def along_the_cell_state():
    """With W_hh = 0 and no dy, the cell state is the only way back in time."""
    ran = run(**ONE_PAIR)
    call = ran.recurrent_backward[ENCODER]
    call.weights.hh.weight[...] = 0
    dc = []

    def backward(dstate, cache):
        found = LSTM.backward(dstate, cache)
        dc.insert(0, found.dstate[1])
        return found

    cell = LSTM._replace(backward=backward)
    recurrent_backward(call.dy, call.dfinal, call.steps, call.weights, cell, call.grads)
    f = [cache.f for cache in call.cell_caches]
    return each(t=len(f), s=len(f)) | {"dc": dc, "dc_along_c": dc, "f": f, "T": len(f)}


def clipping():
    ran, limit = run(), 0.1
    norm, before = minis2s.global_norm(ran.grads), ran.model.params.flat.copy()
    minis2s.SGD(ran.model.params, lr=1).step(ran.grads, minis2s.clip_factor(norm, limit))
    values = {"G": ran.grads.flat, "G_clipped": before - ran.model.params.flat}
    return each(j=len(before)) | values | {"norm": norm, "theta": limit}


def truncation():
    return jacobians(truncate=3) | {"last": [2, 2, 2, 5, 5, 5, 6]}
