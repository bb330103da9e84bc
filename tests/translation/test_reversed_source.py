"""With --reverse-source, everything is as if the user had reversed each source by hand."""

import pytest

import minis2s
from minis2s import InputError

pytestmark = pytest.mark.filterwarnings("ignore::minis2s.InputWarning")  # of cut output

PAIRS = [("a b c", "x y z"), ("b d", "y w"), ("d a c b", "w x z y"), ("c a", "z x")]
BY_HAND = [(source[::-1], target) for source, target in PAIRS]
OPTIONS = {"preset": "tiny", "hidden": 8, "attention": "dot", "tokenizer": "space", "lr": 0.05}


def train(pairs, out, **options):
    return minis2s.train(pairs, out, valid=pairs, **OPTIONS | options)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A run with the option, which was stopped and resumed, and its twin without."""
    ours, twin = (tmp_path_factory.mktemp(name) for name in ("reversed", "by_hand"))
    train(PAIRS, ours, reverse_source=True, max_steps=2)
    train(PAIRS, ours, resume=True)
    train(BY_HAND, twin)
    return ours, twin


def test_it_trains_translates_and_scores_as_its_twin(runs):
    ours, twin = map(minis2s.load, runs)
    assert ours.model.params.flat.tolist() == twin.model.params.flat.tolist()
    assert ours.n_best(["a b c"]) == twin.n_best(["c b a"]) != twin.n_best(["a b c"])
    assert minis2s.evaluate(runs[0], PAIRS) == minis2s.evaluate(runs[1], BY_HAND)


def test_each_column_of_attention_has_its_own_token(runs):
    ours, twin = minis2s.trace(runs[0], "a b c"), minis2s.trace(runs[1], "c b a")
    assert ours.encoder.tokens == twin.encoder.tokens == ["<sos>", "c", "b", "a", "<eos>"]
    assert ours.attention.tolist() == twin.attention.tolist()


def test_the_report_and_a_warning_give_the_text_as_it_was_typed(cli, runs, tmp_path):
    assert cli("inspect", runs[0], "a b d", "--out", "page.html").status == 0
    page = (tmp_path / "page.html").read_text("utf-8")
    assert ("a b d" in page, "d b a" in page, "backwards" in page) == (True, False, True)
    assert "The first is 'p'" in cli("translate", runs[0], stdin=b"p a q").err


def test_the_choice_stays_with_the_model(cli, runs, numbers, tmp_path):
    assert minis2s.train(PAIRS, "tuned", start_from=runs[0], max_steps=1).source_vocab.reverse
    with pytest.raises(InputError, match="--reverse-source"):
        minis2s.train(PAIRS, "other", start_from=runs[0], reverse_source=False)
    with pytest.raises(InputError, match="--reverse-source"):
        train(PAIRS, runs[0], resume=True, reverse_source=False)
    assert cli("train", numbers, "--reverse-source", "--hidden", 2, "--max-steps", 0).status == 0
    assert minis2s.load(tmp_path / "runs/numbers").source_vocab.reverse
