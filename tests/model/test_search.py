from itertools import product

import numpy as np
import pytest

from minis2s.backend import to_host
from minis2s.model.search import beam_search, greedy_search
from minis2s.symbols import EOS, PAD, SOS, UNK
from tests.helpers import SOURCES, make_model, opinionated_model, padded


def decode_alone(model, source, limit):
    state, output = model.encoder(padded([source])), [SOS]
    while len(output) <= limit and output[-1] != EOS:
        logits, *state = model.decoder(np.array(output[-1:]), *state)
        scores = to_host(logits)[0]
        scores[[UNK, PAD, SOS]] = -np.inf
        output.append(int(scores.argmax()))
    return [token for token in output[1:] if token != EOS]


def test_a_batch_decodes_as_its_sentences_do_alone(device, rng):
    model = opinionated_model(device)
    model.params["decoder.fc_out.bias"][EOS] += 1
    sources = [rng.integers(4, 9, rng.integers(1, 6)).tolist() for _ in range(20)]
    expected = [decode_alone(model, source, 8) for source in sources]
    assert len({len(output) for output in expected}) > 2  # they leave the batch at different steps
    assert greedy_search(model, sources, [8] * 20) == expected


def test_each_sentence_stops_at_its_own_limit_and_has_only_real_tokens(device):
    model = make_model(device)
    model.params["decoder.fc_out.bias"] = np.array([99, 99, 99, -99, 0, 0, 50, 0, 0, 0])
    assert greedy_search(model, SOURCES, [3, 1, 5]) == [[6] * 3, [6], [6] * 5]


@pytest.fixture(
    params=[
        {},
        {"cell": "gru", "attention": "additive"},
        {"bidirectional": True, "attention": "dot"},
    ],
    ids=["classic", "additive", "dot"],
)
def architecture(request):
    return request.param


@pytest.fixture
def sources(rng):
    return [rng.integers(4, 9, rng.integers(1, 6)).tolist() for _ in range(9)]


def log_probability(model, source, ids):
    return -float(model.forward(model.batch([source], [ids]))[0].total)


def test_beam_1_is_greedy(device, architecture, sources):
    model, limits = opinionated_model(device, **architecture), [len(s) + 2 for s in sources]
    found = beam_search(model, sources, limits, 1, length_penalty=1)
    assert [only.ids for (only,) in found] == greedy_search(model, sources, limits)


@pytest.mark.parametrize("penalty", [0, 0.7])
def test_a_beam_wider_than_the_vocabulary_is_exhaustive_search(device, architecture, penalty):
    model, limits = make_model(device, target_vocab_size=7, **architecture), [3, 1, 2]
    found = beam_search(model, SOURCES, limits, 50, penalty)
    for source, limit, hypotheses in zip(SOURCES, limits, found, strict=True):
        every = [list(ids) for n in range(limit + 1) for ids in product([4, 5, 6], repeat=n)]
        scores = [log_probability(model, source, ids) / (len(ids) + 1) ** penalty for ids in every]
        assert [h.ids for h in hypotheses] == [every[k] for k in np.argsort(scores)[::-1]]
        assert [h.score for h in hypotheses] == pytest.approx(sorted(scores)[::-1], abs=1e-12)


def test_hypotheses_score_as_when_fed_back_and_ignore_their_batch(device, architecture, sources):
    model, limits = make_model(device, **architecture), [len(s) + 2 for s in sources]
    together = beam_search(model, sources, limits, 4, 1)
    for source, limit, hypotheses in zip(sources, limits, together, strict=True):
        (alone,) = beam_search(model, [source], [limit], 4, 1)
        assert [h.ids for h in hypotheses] == [h.ids for h in alone]
        assert len({tuple(h.ids) for h in hypotheses}) == 4
        for ids, total, _ in hypotheses:
            assert min(ids, default=EOS + 1) > EOS
            assert total == pytest.approx(log_probability(model, source, ids), abs=1e-12)


def test_the_benchmarks_decoder_gives_our_translations(rivals, architecture, sources):
    model, limits = opinionated_model(**architecture), [len(s) + 2 for s in sources]
    theirs = rivals.greedy_search(rivals.TorchSeq2Seq.like(model), sources, limits)
    assert theirs == greedy_search(model, sources, limits)
