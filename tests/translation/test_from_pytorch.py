"""A model from PyTorch translates as it does there, or the refusal names the cause."""

from collections import Counter
from types import SimpleNamespace

import pytest

import minis2s
from minis2s import InputError
from minis2s.symbols import EOS, SOS, SPECIALS

pytestmark = pytest.mark.filterwarnings("ignore::minis2s.InputWarning")  # of cut output

SOURCE, TARGET = [*SPECIALS, *"abcd"], [*SPECIALS, *"vwxyz"]
E, H = 6, 16


@pytest.fixture
def nn(torch):
    torch.manual_seed(0)
    return torch.nn


def classic(nn, cell="LSTM", layers=1):
    def side(tokens):
        parts = {"embedding": nn.Embedding(len(tokens), E), "rnn": getattr(nn, cell)(E, H, layers)}
        return nn.ModuleDict(parts)

    model = nn.ModuleDict({"encoder": side(SOURCE), "decoder": side(TARGET)})
    model.decoder.fc_out = nn.Linear(H, len(TARGET))
    for weight in model.parameters():
        nn.init.normal_(weight, std=0.5)  # large enough for the source to matter
    return model


def greedy(torch, model, words):
    ids = torch.tensor([SOS, *map(SOURCE.index, words), EOS])
    _, state = model.encoder.rnn(model.encoder.embedding(ids))
    token, tokens = SOS, []
    for _ in range(2 * len(words) + 10):
        h, state = model.decoder.rnn(model.decoder.embedding(torch.tensor([token])), state)
        token = EOS + int(model.decoder.fc_out(h)[0, EOS:].argmax())
        if token == EOS:
            break
        tokens.append(TARGET[token])
    return " ".join(tokens)


@pytest.mark.parametrize("cell", ["LSTM", "GRU", "RNN"])
def test_each_cell_translates_as_in_pytorch_in_either_direction(torch, nn, tmp_path, cell):
    theirs, sentences = classic(nn, cell, layers=2), ["a b", "d c a", "b b c d", "c a"]
    results = []
    for reverse in (False, True):
        ours = minis2s.from_pytorch(theirs.state_dict(), SOURCE, TARGET, reverse_source=reverse)
        minis2s.save(ours, tmp_path / "model")
        results.append(minis2s.load(tmp_path / "model").translate(sentences))
        step = -1 if reverse else 1
        assert results[-1] == [greedy(torch, theirs, text.split()[::step]) for text in sentences]
    assert results[0] != results[1]


def test_bfloat16_parameters_are_read(torch, nn):
    tensors = dict(classic(nn).to(torch.bfloat16).named_parameters())
    ours = minis2s.from_pytorch(tensors, SOURCE, TARGET).model.params
    assert all(ours[name].tolist() == tensor.tolist() for name, tensor in tensors.items())


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "_orig_mod.module."])
def test_a_wrappers_prefix_is_dropped(nn, prefix):
    theirs = classic(nn)
    ours = minis2s.from_pytorch(theirs.state_dict(prefix=prefix), SOURCE, TARGET).model.params
    assert ours["decoder.fc_out.bias"].tolist() == theirs.decoder.fc_out.bias.tolist()


def test_a_dict_or_a_vocab_of_torchtext_gives_its_own_ids(nn):
    by_id = dict(reversed(list(enumerate(SOURCE))))
    by_token = {token: k for k, token in by_id.items()}
    vocabs = SimpleNamespace(itos=SOURCE), SimpleNamespace(get_itos=SOURCE.copy)
    for tokens in (by_id, by_token, *vocabs):
        ours = minis2s.from_pytorch(classic(nn).state_dict(), tokens, TARGET)
        assert ours.source_vocab.tokens == SOURCE


def test_each_side_follows_the_case_of_its_vocabulary_unless_told(nn, tmp_path):
    weights, cased = classic(nn).state_dict(), [*SPECIALS, *"aAcd"]
    minis2s.save(minis2s.from_pytorch(weights, cased, TARGET), tmp_path / "model")
    ours = minis2s.load(tmp_path / "model")
    assert (ours.source_vocab.encode("a A"), ours.target_vocab.encode("V")) == ([4, 5], [4])
    told = minis2s.from_pytorch(weights, cased, TARGET, lowercase=True)
    assert told.source_vocab.encode("a A") == [4, 4]


@pytest.mark.parametrize(
    ("side", "name", "module", "cause"),
    [
        ("decoder", "rnn", lambda nn: nn.LSTM(E + H, H), "context at each step"),
        ("encoder", "rnn", lambda nn: nn.LSTM(E, H, bidirectional=True), "bidirectional"),
        ("decoder", "attention", lambda nn: nn.Linear(H, H), "decoder.attention.weight"),
        ("decoder", "fc_out", lambda nn: nn.Identity(), "lack decoder.fc_out.weight"),
        ("encoder", "rnn", lambda nn: nn.Conv1d(E, H, 3), "lack encoder.rnn.weight_hh_l0"),
        ("decoder", "rnn", lambda nn: nn.GRU(E, H), r"weight_ih_l0 has shape \(48, 6\)"),
        ("decoder", "rnn", lambda nn: nn.LSTM(E, H, 2), "decoder.rnn.weight_ih_l1"),
        ("encoder", "rnn", lambda nn: nn.LSTM(E, H, proj_size=4), "weight_hr_l0"),
    ],
)
def test_another_architecture_is_refused_with_the_difference(nn, side, name, module, cause):
    theirs = classic(nn)
    theirs[side][name] = module(nn)
    with pytest.raises(InputError, match=f"{cause}.*notebook 1"):
        minis2s.from_pytorch(theirs.state_dict(), SOURCE, TARGET)


def test_other_arguments_are_refused_with_their_cause(nn):
    weights = classic(nn).state_dict()
    for arguments, cause in [
        (("tut1-model.pt", SOURCE, TARGET), "torch.load"),
        ((classic(nn), SOURCE, TARGET), r"state_dict\(\)"),
        (({"epoch": 3, "model": weights}, SOURCE, TARGET), r"holds dicts \('model'\)"),
        ((weights, TARGET, SOURCE), "source_tokens has 9 tokens, but .* 8 rows"),
        ((weights, SOURCE[::-1], TARGET), "must begin with <unk>, <pad>"),
        ((weights, Counter(SOURCE), TARGET), "ids in source_tokens must be 0 to 7"),
    ]:
        with pytest.raises(InputError, match=cause):
            minis2s.from_pytorch(*arguments)
