import numpy as np

from minis2s.backend import to_host
from minis2s.model.search import greedy_search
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
