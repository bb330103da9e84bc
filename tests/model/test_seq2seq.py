import copy
import pickle

import numpy as np
import pytest

from minis2s import InputError, ModelConfig, Seq2Seq
from minis2s.backend import to_host
from minis2s.model.weights import Layout, count_entries
from minis2s.symbols import PAD
from tests.helpers import (
    SOURCES,
    TARGETS,
    assert_close,
    loss_and_gradients,
    make_model,
    opinionated_model,
    padded,
)


def test_the_tutorials_vocabularies_give_its_parameter_count():
    config = ModelConfig(source_vocab_size=7853, target_vocab_size=5893)
    assert count_entries(Layout(config).shapes) == 13_898_501


def test_weights_start_uniform_and_follow_the_seed(device):
    config = ModelConfig(source_vocab_size=9, target_vocab_size=9, hidden=16)
    first, again, other = (
        to_host(Seq2Seq(config, seed=s, device=device).params.flat) for s in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).mean() > 0.99
    assert np.quantile(first, [0, 0.25, 1]) == pytest.approx([-0.08, -0.04, 0.08], abs=1e-3)


def test_padding_and_neighbours_do_not_change_the_context(device):
    model = make_model(device)
    together = model.encoder(padded(SOURCES, extra=3))
    for b, source in enumerate(SOURCES):
        for alone, whole in zip(model.encoder(padded([source])), together, strict=True):
            assert whole.shape == (2, 3, 4)
            assert_close(alone[:, 0], whole[:, b])


@pytest.mark.parametrize("teacher_forcing", [0, 1])
def test_a_batch_is_the_sum_of_its_sentences(device, teacher_forcing):
    model = opinionated_model(device)

    def totals(sources, targets):
        batch = model.batch(sources, targets)
        noise = model.noise(batch, teacher_forcing=teacher_forcing)
        loss, grads, _ = loss_and_gradients(model, batch, noise)
        return np.array([loss.tokens, float(loss.total), *to_host(grads.flat) * loss.tokens])

    alone = [totals([s], [t]) for s, t in zip(SOURCES, TARGETS, strict=True)]
    assert_close(totals(SOURCES, TARGETS), sum(alone))


@pytest.mark.parametrize("ratio", [0, 1])
def test_dense_outputs_are_the_decoders_steps(device, ratio):
    model, source, target = opinionated_model(device, dropout=0.5), padded(SOURCES), padded(TARGETS)
    outputs = model(source, target, teacher_forcing_ratio=ratio)
    assert outputs.shape == (6, 3, 10)
    assert not to_host(outputs[0]).any()
    assert any(len(set(row)) > 1 for row in to_host(outputs).argmax(axis=2).tolist())

    tokens, state = target[0], model.encoder(source)
    for t in range(1, len(target)):
        logits, *state = model.decoder(tokens, *state)
        assert_close(outputs[t], logits)
        tokens = target[t] if ratio else logits.argmax(axis=1)


def test_the_loss_is_the_mean_over_real_target_tokens(device):
    model, target = make_model(device), padded(TARGETS)
    logits = to_host(model(padded(SOURCES), target, teacher_forcing_ratio=1))[1:]
    log_p = logits - np.log(np.exp(logits).sum(axis=2, keepdims=True))
    picked = np.take_along_axis(log_p, target[1:, :, None], axis=2)[target[1:] != PAD]
    loss, _ = model.forward(model.batch(SOURCES, TARGETS))
    assert loss.tokens == 10
    assert loss.mean == pytest.approx(-picked.mean(), abs=1e-12)


@pytest.mark.parametrize("teacher_forcing", [0, 0.25, 1])
def test_the_coin_lands_as_often_as_asked(teacher_forcing):
    model = make_model()
    noise = model.noise(model.batch([[4]], [[4] * 2000]), 0, teacher_forcing=teacher_forcing)
    assert len(noise.free_steps) / 2000 == pytest.approx(1 - teacher_forcing, abs=0.03)
    assert 0 not in noise.free_steps


def test_a_replay_feeds_the_same_tokens_whatever_the_weights(device):
    model = opinionated_model(device, dropout=0.3)
    batch = model.batch(SOURCES, TARGETS)
    noise = model.noise(batch, 0, teacher_forcing=0)
    loss, cache = model.forward(batch, noise)
    fed = cache.noise.fed.tolist()
    assert model.forward(batch, cache.noise)[0].mean == pytest.approx(loss.mean, abs=1e-12)

    model.params["decoder.fc_out.bias"][PAD] = 100
    assert model.forward(batch, noise)[1].noise.fed.tolist() != fed
    assert model.forward(batch, cache.noise)[1].noise.fed.tolist() == fed


def test_float32_stays_float32_and_is_close_to_float64(device):
    results = {}
    for dtype in ("float32", "float64"):
        model = make_model(device, dtype=dtype, dropout=0.3)
        batch = model.batch(SOURCES, TARGETS)
        loss, cache = model.forward(batch, model.noise(batch, 0))
        steps = [
            step for side in (cache.encoder.side, cache.decoder.side) for step in side.steps[1]
        ]
        arrays = [loss.total, cache.loss.p, *(a for s in steps for a in (s.x, *s.cell_cache))]
        assert {array.dtype.name for array in arrays} == {dtype}
        results[dtype] = model.backward(cache).flat
    assert_close(results["float32"], results["float64"], 1e-6)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_has_views_of_its_own_buffer(clone):
    model = make_model()
    twin = clone(model)
    twin.params.flat[:] = 0
    assert not any(tensor.any() for tensor in twin.params.values())
    assert not twin.encoder(padded(SOURCES))[0].any()
    assert model.params.flat.all()


def test_assigning_a_tensor_writes_to_the_flat_buffer():
    params = make_model().params
    params["decoder.fc_out.bias"] = np.arange(10)
    assert params.flat[-10:].tolist() == list(range(10))


def test_a_pytorch_state_dict_loads(device, rivals):
    model = make_model(device)
    state = rivals.TorchSeq2Seq(model.config).state_dict()
    model.params.load(state)
    for name, tensor in state.items():
        assert_close(model.params[name], tensor, 0)


def test_weights_that_do_not_fit_change_nothing():
    params = make_model().params
    before = params.flat.copy()
    with pytest.raises(InputError, match=r"decoder.embedding.weight has .* needs \(10, 2\)"):
        params.load(make_model(seed=1, target_vocab_size=11).params)
    with pytest.raises(InputError, match=r"lack encoder\.rnn\.weight_ih_l1"):
        params.load(make_model(layers=1).params)
    assert (params.flat == before).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.batch([[9]], [[4]]), "source id 9 is outside the vocabulary of 9"),
        (lambda m: m.batch([[4]], [[-1]]), "target id -1"),
        (lambda m: m.batch([[4.5]], [[4]]), "must be integers"),
        (lambda m: m.batch([[4], [4]], [[4]]), "2 sources but 1 targets"),
        (lambda m: m.batch([], []), "at least one sentence"),
        (lambda m: m.encoder(np.array([4, 5])), r"source .* shape \(length, batch\)"),
        (lambda m: m.encoder(np.array([[4, PAD]])), "source 1 of the batch holds nothing but"),
        (lambda m: m.decoder(np.array([10]), *m.encoder(padded([[4]]))), "target id 10"),
        (lambda m: m.decoder(np.array([4]), *m.encoder(padded(SOURCES))), "needs h and c"),
        (lambda m: m(padded(SOURCES), padded(TARGETS), 1.5), "from 0 to 1"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call(make_model())
