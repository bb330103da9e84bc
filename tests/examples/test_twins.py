"""Two of the examples train beside PyTorch models that are written independently of them."""

import numpy as np

import minis2s
from tests.helpers import assert_close

STEPS, RATE, TOLERANCE = 6, 0.01, 1e-9


def loop_by_name(prefix, weights, suffix=""):
    return {
        f"{prefix}.{kind}_{side}_l0{suffix}": getattr(getattr(weights, side), kind)
        for side in ("ih", "hh")
        for kind in ("weight", "bias")
    }


def linear_by_name(prefix, weights):
    return {f"{prefix}.weight": weights.weight, f"{prefix}.bias": weights.bias}


def make_twin(torch, arrays, **modules):
    twin = torch.nn.ModuleDict(modules).double()
    twin.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    return twin, torch.optim.Adam(twin.parameters(), lr=RATE)


def update(torch, twin, optimizer, loss, limit):
    optimizer.zero_grad()
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(twin.parameters(), limit)
    optimizer.step()
    return norm.item()


def assert_same_weights(arrays, twin):
    for name, tensor in twin.state_dict().items():
        assert_close(arrays[name], tensor.numpy(), TOLERANCE)


def test_the_character_model_trains_as_its_twin_does(load, torch, rng):
    example, nn = load("characters"), torch.nn
    weights = example.make_weights(7, 5, rng)
    arrays = {
        "embedding.weight": weights["embedding"],
        **loop_by_name("lstm", weights["lstm"]),
        **linear_by_name("output", weights["output"]),
    }
    twin, optimizer = make_twin(
        torch,
        arrays,
        embedding=nn.Embedding(7, example.EMBEDDING),
        lstm=nn.LSTM(example.EMBEDDING, 5),
        output=nn.Linear(5, 7),
    )
    # Two whole chunks and a short one, so that the text begins again, from a state of zeros.
    ids = rng.integers(7, size=example.STREAMS * (2 * example.CHUNK + 9) + 3)
    streams = torch.tensor(ids[:-3]).view(example.STREAMS, -1).T
    for _ in range(STEPS // 3):
        state = None
        pairs = zip(
            streams[:-1].split(example.CHUNK), streams[1:].split(example.CHUNK), strict=True
        )
        for inputs, targets in pairs:
            h, state = twin.lstm(twin.embedding(inputs), state)
            state = tuple(part.detach() for part in state)
            loss = nn.functional.cross_entropy(twin.output(h).flatten(0, 1), targets.flatten())
            update(torch, twin, optimizer, loss, limit=1.0)

    example.train(example.cut_into_chunks(ids), weights, STEPS)
    assert_same_weights(arrays, twin)


def attention_by_name(w):
    return {
        "source.weight": w["source"],
        **loop_by_name("encoder", w["onward"]),
        **loop_by_name("encoder", w["reverse"], "_reverse"),
        **linear_by_name("bridge", w["bridge"]),
        "energy.weight": np.hstack([w["query"], w["key"].weight]),
        "energy.bias": w["key"].bias,
        "v.weight": w["v"],
        "target.weight": w["target"],
        **loop_by_name("decoder", w["gru"]),
        **linear_by_name("output", w["output"]),
    }


def attention_logits(torch, twin, source, target, forced):
    """The notebook's equations, with its one linear layer on h beside each of the values."""
    values, final = twin.encoder(twin.source(source))
    h = twin.bridge(torch.cat(list(final), 1)).tanh()
    ids, logits = target[0], []
    for t in range(1, len(target)):
        x = twin.target(ids)
        energy = twin.energy(torch.cat([h.expand(len(source), -1, -1), values], 2)).tanh()
        context = (twin.v(energy).softmax(0) * values).sum(0)
        h = twin.decoder(torch.cat([x, context], 1)[None], h[None])[0][0]
        logits.append(twin.output(torch.cat([h, x, context], 1)))
        ids = target[t] if forced[t - 1] else logits[-1].argmax(1)
    return torch.stack(logits)


def test_the_attention_model_trains_as_its_twin_does(load, torch, rng):
    example, nn = load("attention"), torch.nn
    V, E, H, limit = example.TOKENS, 3, 4, 0.1
    w = example.make_weights(E, H, rng)
    ours = minis2s.Adam(w, lr=RATE)
    twin, theirs = make_twin(
        torch,
        attention_by_name(w),
        source=nn.Embedding(V, E),
        encoder=nn.GRU(E, H, bidirectional=True),
        bridge=nn.Linear(2 * H, H),
        energy=nn.Linear(3 * H, H),
        v=nn.Linear(H, 1, bias=False),
        target=nn.Embedding(V, E),
        decoder=nn.GRU(E + 2 * H, H),
        output=nn.Linear(3 * H + E, V),
    )
    for _ in range(STEPS):
        source, target = example.make_batch(4, 5, rng)
        forced = rng.permutation(len(target)) % 2 == 0
        loss, predicted, cache = example.forward(source, target, forced, w)
        dw = example.backward(cache, w)
        norm = minis2s.global_norm(dw)
        ours.step(dw, scale=minis2s.clip_factor(norm, limit))

        source, target = torch.tensor(source), torch.tensor(target)
        logits = attention_logits(torch, twin, source, target, forced)
        expected = nn.functional.cross_entropy(
            logits.flatten(0, 1), target[1:].flatten(), ignore_index=example.PAD
        )
        assert (target == example.PAD).any()
        assert len(np.unique(predicted)) > 1
        assert (predicted == logits.argmax(2).numpy()).all()
        assert_close(loss, expected.item(), TOLERANCE)
        assert_close(norm, update(torch, twin, theirs, expected, limit), TOLERANCE)
        assert_same_weights(attention_by_name(w), twin)
