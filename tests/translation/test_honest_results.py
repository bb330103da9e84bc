"""Scores, lists and warnings that do not mislead."""

import numpy as np
import pytest

import minis2s
from minis2s import InputError
from minis2s.data.vocabulary import Vocabulary
from minis2s.model.search import beam_search
from minis2s.symbols import EOS
from minis2s.translation.scores import text_scores


@pytest.mark.parametrize(
    ("references", "settings"),
    [
        (["今天天气很好。", "我不知道他在哪里。"], "eff:no|tok:zh"),
        (["你好", "再见"], "eff:yes|tok:zh"),
        (["今日はいい天気ですね。"], "eff:no|tok:char"),
        (["วันนี้อากาศดี"], "eff:no|tok:char"),
        (["919", "1002"], "eff:no|tok:char"),
        (["919", "12"], "eff:yes|tok:char"),
        (["Jo Ann", "Li Wei"], "eff:yes|tok:13a"),
        (["2021-03-03"], "eff:no|tok:13a"),
        (["A dog runs.", "Hi"], "eff:no|tok:13a"),
    ],
)
def test_a_perfect_translation_has_a_bleu_of_100(references, settings):
    lists = [[text] for text in references]
    scores = text_scores(references, lists, lowercase=False)
    assert scores["bleu"] == pytest.approx(100)
    assert settings in scores["bleu_signature"]
    assert text_scores([text[::-1] for text in references], lists, lowercase=False)["bleu"] < 90


def test_subwords_that_spell_the_same_text_are_listed_once():
    vocabulary = Vocabulary.learn(["ab ab ba"], lowercase=False, size=10)
    sizes = {"source_vocab_size": len(vocabulary), "target_vocab_size": len(vocabulary)}
    model = minis2s.Seq2Seq(minis2s.ModelConfig(**sizes, hidden=4))
    model.params["decoder.fc_out.bias"][EOS] = 1  # short texts, whose spellings soon meet
    translator, ids = minis2s.Translator(model, vocabulary, vocabulary), vocabulary.encode("ab")
    searched = beam_search(model, [ids], [translator.length_limit(ids)], 50, 1.0)[0]
    texts = [vocabulary.decode(hypothesis.ids) for hypothesis in searched]
    assert len(set(texts)) < len(texts)
    listed = translator.n_best(["ab"], beam=50)[0]
    assert [entry.text for entry in listed] == list(dict.fromkeys(texts))


def test_unknown_tokens_get_one_warning_with_their_count_and_first_line(cli, trained_run):
    text = "one, two.\n猫, two.\n犬, six.\n".encode()
    result = cli("translate", trained_run, "--device", "cpu", stdin=text)
    assert (result.status, len(result.out.splitlines())) == (0, 3)
    assert result.err == (
        "warning: the model does not know 3 of 12 tokens, so 2 lines may be translated wrongly. "
        "The first is '猫', on line 2\n"
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e38])
def test_a_model_that_is_not_finite_is_refused(cli, trained_run, numbers, value):
    translator = minis2s.load(trained_run)
    translator.model.params["decoder.fc_out.weight"][5, 0] = value
    with pytest.raises(InputError, match=r"decoder\.fc_out\.weight holds"):
        translator.translate(["one"])
    minis2s.save(translator, "broken")
    commands = ["translate"], ["evaluate", "--json", numbers], ["train", numbers, "--from"]
    for name, *rest in commands:
        result = cli(name, *rest, "broken") if name == "train" else cli(name, "broken", *rest)
        assert (result.status, result.out, "is broken" in result.err) == (2, "", True)
