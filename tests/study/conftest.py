import pytest

from minis2s import Translator
from minis2s.data.vocabulary import Vocabulary
from tests.helpers import make_model

ARCHITECTURES = {
    "lstm": {},
    "gru": {"cell": "gru"},
    "rnn": {"cell": "rnn", "layers": 1},
    "bidirectional lstm, dot": {"bidirectional": True, "attention": "dot"},
    "bidirectional gru, additive": {"cell": "gru", "bidirectional": True, "attention": "additive"},
}


def speller(device="cpu", letters="abcdef", **changes):
    """A model with weights of order one, whose tokens are these letters."""
    vocabulary = Vocabulary.build([letters], "char", lowercase=False, min_count=1)
    sizes = dict.fromkeys(("source_vocab_size", "target_vocab_size"), len(vocabulary))
    return Translator(make_model(device, **sizes | changes), vocabulary, vocabulary)


@pytest.fixture(params=ARCHITECTURES)
def translator(request, device):
    return speller(device, **ARCHITECTURES[request.param])
