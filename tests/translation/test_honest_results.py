"""Scores, lists and warnings that do not mislead."""

import json
import sys
import tracemalloc
import warnings

import numpy as np
import pytest
import sacrebleu

import minis2s
from minis2s import InputError, InputWarning
from minis2s.data.vocabulary import Vocabulary
from minis2s.model.search import beam_search
from minis2s.symbols import EOS, SPECIALS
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


def repeating(token):
    """A model that knows the source "a", and writes this token without end."""
    source, target = (Vocabulary([*SPECIALS, word], "space", False) for word in ("a", token))
    model = minis2s.Seq2Seq(minis2s.ModelConfig(source_vocab_size=5, target_vocab_size=5, hidden=2))
    model.params["decoder.fc_out.bias"][4] = 50
    return minis2s.Translator(model, source, target)


def warnings_of(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InputWarning)
        call()
    caught = [w for w in caught if w.category is InputWarning]
    assert all(w.filename == __file__ for w in caught)
    return [f"warning: {w.message}" for w in caught]


@pytest.mark.parametrize("beam", [1, 2])
def test_translate_warns_in_python_as_the_command_does(cli, beam):
    minis2s.save(translator := repeating("x"), "model")
    lines = ["a", "", "a b c"] * 4  # the command takes these in two parts
    options = ["--beam", beam, "--batch-size", 1, "--device", "cpu"]
    printed = cli("translate", "model", *options, stdin="\n".join(lines).encode()).err.splitlines()
    assert printed == warnings_of(lambda: translator.translate(lines, beam=beam))
    assert printed == warnings_of(lambda: translator.n_best(lines, beam=beam))
    unknown, cut = printed
    assert "8 of 16 tokens, so 4 lines" in unknown
    assert unknown.endswith("'b', on line 3")
    assert "the length limit cut 8 of 12 translations" in cut


def test_a_clean_translation_gets_no_warning(trained_run, numbers):
    assert not warnings_of(lambda: minis2s.load(trained_run).translate(["one, two."], beam=3))
    assert not warnings_of(lambda: minis2s.evaluate(trained_run, numbers))


def test_evaluate_counts_unknown_tokens_and_cuts_and_warns_in_python_too(cli, tmp_path):
    minis2s.save(repeating("x"), "model")
    (tmp_path / "pairs.tsv").write_text("source\ttarget\na\tx y\na a b\tж ж\na a\t", "utf-8")
    result = cli("evaluate", "model", "pairs.tsv", "--json", "--device", "cpu")
    scores = json.loads(result.out)
    assert (scores["source_unknown"], scores["target_unknown"], scores["cut"]) == (0.25, 0.75, 2)
    _, *warnings = result.err.splitlines()  # after a note on the header
    assert warnings == warnings_of(lambda: minis2s.evaluate("model", "pairs.tsv"))
    for expected in ("blank side", "'b', on line 3", "cut 2 of 2", "3 of 4 tokens of the ref"):
        assert expected in result.err


def test_a_split_that_a_file_cannot_have_gets_a_warning(cli, trained_run, numbers):
    printed = cli("evaluate", trained_run, numbers, "--split", "valid", "--device", "cpu").err
    (warning,) = warnings_of(lambda: minis2s.evaluate(trained_run, numbers, split="valid"))
    assert "--split valid is ignored" in warning
    assert warning in printed.splitlines()


def test_an_unknown_token_of_a_list_is_named_by_its_record():
    pairs = [("a", "x"), ("a", "x x"), ("b", "x")]
    assert "'b', on record 3" in warnings_of(lambda: minis2s.evaluate(repeating("x"), pairs))[0]


def test_a_token_that_is_a_line_break_shifts_no_line(cli):
    minis2s.save(repeating("x\n"), "model")
    assert cli("translate", "model", stdin=b"a\na\n").out.count("\n") == 2


def test_rows_with_one_source_are_its_references(trained_run):
    pairs = [
        ("one, two.", "eins, drei!"),
        ("two, five.", "zwei, vier!"),
        ("One,  two.", "Eins, zwei!"),  # the same source, to a model that lower-cases
        ("two, five.", "zwei, vier!"),
    ]
    scores = minis2s.evaluate(trained_run, pairs)
    assert (scores["pairs"], scores["sources"], scores["exact_match"]) == (4, 2, 0.5)
    texts = ["eins, zwei!", "zwei, fünf!"], [["eins, drei!", "zwei, vier!"], ["eins, zwei!", None]]
    assert scores["bleu"] == sacrebleu.corpus_bleu(*texts).score
    assert scores["chrf"] == sacrebleu.corpus_chrf(*texts).score
    perfect = minis2s.evaluate(trained_run, pairs[::2])
    assert [perfect[name] for name in ("exact_match", "bleu", "chrf")] == pytest.approx(
        [1, 100, 100]
    )


@pytest.mark.filterwarnings("ignore::minis2s.InputWarning")
def test_sources_that_differ_in_case_or_in_unknown_tokens_stay_apart():
    assert minis2s.evaluate(repeating("x"), [("a", "x"), ("A", "x"), ("b", "x")])["sources"] == 3


def test_the_shorter_of_two_references_also_scores_100():
    references = [["R EH D", "R IY D IH NG"], ["L IH V", "L AY V"]]
    assert text_scores(["R EH D", "L AY V"], references, False)["bleu"] == pytest.approx(100)


def test_a_source_with_many_references_does_not_pad_the_others():
    references = [[f"a {k}" for k in range(400)], *(["b"] for _ in range(2000))]
    text_scores(["a"], [["a"]], False)  # the imports are not to count
    tracemalloc.start()
    scores = text_scores([texts[0] for texts in references], references, False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * 400 * 2000  # the pointers alone of such padding
    assert (scores["chrf"], "nrefs:var" in scores["bleu_signature"]) == (100, True)


def test_text_in_an_unknown_script_is_wholly_unknown_to_subwords():
    vocabulary = Vocabulary.learn(["ab ab ba"], lowercase=False, size=10)
    sizes = {"source_vocab_size": len(vocabulary), "target_vocab_size": len(vocabulary)}
    model = minis2s.Seq2Seq(minis2s.ModelConfig(**sizes, hidden=2))
    scores = minis2s.evaluate(
        minis2s.Translator(model, vocabulary, vocabulary), [("да нет", "a нет")]
    )
    assert (scores["source_unknown"], scores["target_unknown"]) == (1, 0.75)


def test_text_with_a_space_before_its_full_stops_gets_no_advice(caplog):
    texts = [f"a dog runs {k} miles ." for k in range(100)]
    assert text_scores(texts, [[text] for text in texts], False)["exact_match"] == 1
    assert not caplog.records


@pytest.mark.parametrize("control", ["\x1b", "\x9b", "\x07", "\x7f", "\u202e"])
def test_control_characters_reach_a_file_but_never_a_terminal(cli, monkeypatch, control):
    token, escaped = f"{control}[2J", f"\\u{ord(control):04x}[2J"
    minis2s.save(repeating(token), "model")
    assert cli("translate", "model", stdin=b"a").out.split()[0] == token
    listed = cli("translate", "model", "--n-best", 1, stdin=b"a").out
    assert (control in listed, json.loads(listed)[0]["text"].split()[0]) == (False, token)
    for message in (cli("translate", token).err, cli("translate", "model", f"--{token}").err):
        assert (control in message, escaped in message) == (False, True)
    with pytest.raises(InputError) as caught:
        minis2s.load(token)
    assert str(caught.value).startswith(escaped)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert cli("translate", "model", stdin=b"a").out.split()[0] == escaped


@pytest.mark.parametrize(
    ("lines", "beam", "advice"),
    [(3, 1, "--batch-size"), (3, 1000, "--beam"), (1, 5, "--beam"), (1, 1, "longest lines")],
)
def test_advice_on_memory_names_only_what_would_help(
    cli, trained_run, monkeypatch, lines, beam, advice
):
    def too_large(*_):
        raise MemoryError

    for search in ("greedy_search", "beam_search"):
        monkeypatch.setattr(f"minis2s.translation.translator.{search}", too_large)
    result = cli("translate", trained_run, "--beam", beam, stdin=b"one\n" * lines)
    assert (result.status, "error: out of memory: " in result.err) == (2, True)
    named = [name for name in ("--batch-size", "--beam", "longest lines") if name in result.err]
    assert named == [advice]
