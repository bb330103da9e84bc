"""The model in PyTorch, one sentence and one step at a time: any cell fits, and any cut."""

import torch
from torch.nn.functional import cross_entropy, layer_norm, linear

from minis2s.backend import to_host
from minis2s.symbols import EOS, SOS


def built_in(function):
    def step(x, state, w):
        weights = w("weight_ih"), w("weight_hh"), w("bias_ih"), w("bias_hh")
        if len(state) == 2:
            return function(x, state, *weights)
        return (function(x, state[0], *weights),)

    return step


def projections(x, h, w):
    return linear(x, w("weight_ih"), w("bias_ih")), linear(h, w("weight_hh"), w("bias_hh"))


def peephole(x, state, w):
    h, c = state
    i, f, g, o = sum(projections(x, h, w)).chunk(4, dim=1)
    c = (f + w("cell_p_f") * c).sigmoid() * c + (i + w("cell_p_i") * c).sigmoid() * g.tanh()
    return (o + w("cell_p_o") * c).sigmoid() * c.tanh(), c


def layernorm(x, state, w):
    h, c = state
    zx, zh = projections(x, h, w)
    z = layer_norm(zx, zx.shape[1:], w("cell_gain_x"), w("cell_bias_z"))
    i, f, g, o = (z + layer_norm(zh, zh.shape[1:], w("cell_gain_h"))).chunk(4, dim=1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * layer_norm(c, c.shape[1:], w("cell_gain_c"), w("cell_bias_c")).tanh(), c


STEPS = {
    "lstm": built_in(torch.lstm_cell),
    "gru": built_in(torch.gru_cell),
    "rnn": built_in(torch.rnn_tanh_cell),
    "peephole": peephole,
    "layernorm": layernorm,
}


class Stepwise:
    """With `truncate`, a layer detaches its state after every so many tokens that it has read."""

    def __init__(self, model, truncate=0):
        self.config, self.states, self.truncate = model.config, model.cell.states, truncate
        self.w = {n: torch.tensor(to_host(t), requires_grad=True) for n, t in model.params.items()}

    def named_parameters(self):
        return self.w.items()

    def loss(self, sources, targets):
        losses = []
        for source, target in zip(sources, targets, strict=True):
            finals, memory = self.encode([SOS, *source, EOS])
            logits = self.decode([SOS, *target], finals, memory)
            losses.append(cross_entropy(logits, torch.tensor([*target, EOS]), reduction="none"))
        return torch.cat(losses).mean()

    def encode(self, ids):
        x, finals = self.w["encoder.embedding.weight"][ids], []
        zero = tuple(x.new_zeros(1, self.config.hidden) for _ in self.states)
        for k in range(self.config.layers):
            y, final = self.read(x, zero, "encoder", f"l{k}")
            if self.config.bidirectional:
                y_back, final_back = self.read(x.flip(0), zero, "encoder", f"l{k}_reverse")
                y = torch.cat([y, y_back.flip(0)], dim=1)
                final = tuple(
                    self.linear(f"encoder.bridge_{name}", torch.cat(both, dim=1)).tanh()
                    for name, *both in zip(self.states, final, final_back, strict=True)
                )
            x = y
            finals.append(final)
        return finals, x

    def decode(self, ids, finals, memory):
        h = self.w["decoder.embedding.weight"][ids]
        for k, state in enumerate(finals):
            h, _ = self.read(h, state, "decoder", f"l{k}")
        if self.config.attention != "none":
            attended = self.scores(h, self.linear("encoder.keys", memory)).softmax(1) @ memory
            h = self.linear("decoder.combine", torch.cat([h, attended], dim=1)).tanh()
        return self.linear("decoder.fc_out", h)

    def scores(self, h, keys):
        if self.config.attention == "dot":
            return h @ keys.T / self.config.hidden**0.5
        sums = self.linear("decoder.query", h)[:, None] + keys
        return self.linear("decoder.score", sums.tanh())[..., 0]

    def read(self, x, state, side, suffix):
        def weight(name):
            return self.w[f"{side}.rnn.{name}_{suffix}"]

        outputs = []
        for k, chunk in enumerate(x.split(self.truncate or len(x))):
            if k > 0:
                state = tuple(part.detach() for part in state)
            for row in chunk:
                state = STEPS[self.config.cell](row[None], state, weight)
                outputs.append(state[0])
        return torch.cat(outputs), state

    def linear(self, name, x):
        return linear(x, self.w[f"{name}.weight"], self.w.get(f"{name}.bias"))
