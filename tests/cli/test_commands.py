import json
import math
import os
import re
import subprocess
import sys
import threading

import pytest
import sacrebleu

from minis2s.training.trainer import Trainer
from tests.helpers import sampled

QUICK = ["--hidden", 4, "--embedding", 4, "--max-steps", 2]


def test_train_writes_a_run_and_plain_progress(cli, numbers, tmp_path):
    result = cli("train", numbers, *QUICK, "--cell", "lstm", "--optimizer", "sgd")
    assert result.status == 0
    files = {path.name for path in (tmp_path / "runs/numbers").iterdir()}
    assert files - {".lock"} == {
        "model.safetensors",
        "last.safetensors",
        "metrics.jsonl",
        "steps.jsonl",
    }
    assert re.search(r"loss [\d.]+, [\d,]+ tokens/s, step 1 of 2, [\d:]+ left\n", result.err)
    assert "\r" not in result.err


def test_a_terminal_gets_a_bar(cli, numbers, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert re.search(r"\r.*tokens/s \|.*\| \d+%, [\d:]+ left", cli("train", numbers, *QUICK).err)


def test_a_quick_job_leaves_no_bar_in_front_of_its_results(cli, trained_run, numbers, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    after_the_last_bar = cli("evaluate", trained_run, numbers).err.rpartition("left")[2]
    assert re.fullmatch(r"\r +\r+", after_the_last_bar)


def percentages(text):
    return [int(number) for number in re.findall(r", (\d+)%, [\d:]+ left\n", text)]


def test_the_progress_of_evaluate_covers_losses_and_search(cli, trained_run, numbers, monkeypatch):
    monkeypatch.setattr("minis2s.cli.output.SECONDS_BETWEEN_LINES", 0)
    shown = percentages(cli("evaluate", trained_run, numbers, "--beam", 2).err)
    assert (shown[:2], shown) == ([25, 50], sorted(shown))
    assert shown[-1] > 50


@pytest.mark.parametrize("beam", [1, 1000])
def test_the_search_of_a_single_line_shows_each_step(cli, trained_run, monkeypatch, beam):
    monkeypatch.setattr("minis2s.cli.output.SECONDS_BETWEEN_LINES", 0)
    shown = percentages(cli("translate", trained_run, "--beam", beam, stdin=b"one, two.").err)
    assert len(shown) >= 5  # four tokens and <eos>
    assert shown == sorted(set(shown))


@pytest.mark.parametrize("task", sampled(["dates", "addition", "reverse"], ["dates"]))
def test_each_generated_task_trains_and_evaluates(cli, task):
    assert "preset tiny" in cli("train", task, *QUICK).err
    result = cli("evaluate", f"runs/{task}", task, "--split", "valid", "--json")
    assert json.loads(result.out)["pairs"] == 1000


def test_translate_gives_a_line_for_each_line(cli, trained_run, tmp_path):
    text = "\ufeffTwo, five.\r\n\r\n \nfour,\u2028three.\n猫\none, one.".encode()
    (tmp_path / "input").write_bytes(text)
    piped = cli("translate", trained_run, "--beam", 1, stdin=text)
    lines = piped.out.split("\n")
    assert lines[:4] + lines[5:] == ["zwei, fünf!", "", "", "vier, drei!", "eins, eins!", ""]
    model = trained_run / "model.safetensors"
    assert cli("translate", model, "--batch-size", 1, "input").out == piped.out


def test_translate_reads_lines_that_end_in_cr_alone(cli, trained_run):
    result = cli("translate", trained_run, stdin=b"one, two.\rtwo, one.\r")
    assert result.out == "eins, zwei!\nzwei, eins!\n"


def test_n_best_gives_a_list_for_each_line(cli, trained_run):
    result = cli("translate", trained_run, "--beam", 4, "--n-best", 3, stdin=b"two, five.\n\n")
    found, blank = map(json.loads, result.out.splitlines())
    assert (found[0]["text"], len({entry["text"] for entry in found}), blank) == (
        "zwei, fünf!",
        3,
        [],
    )
    assert found[0]["score"] > found[1]["score"] > found[2]["score"]
    assert found[0]["score"] == pytest.approx(found[0]["log_probability"] / 5)


def test_a_subword_model_is_one_file(cli, numbers, number_pairs, tmp_path):
    (tmp_path / "pairs").write_bytes(numbers.read_bytes() * 30)
    options = ["--hidden", 32, "--embedding", 32, "--dropout", 0, "--epochs", 6, "--lr", 0.01]
    assert "(subword)" in cli("train", "pairs", "--valid", numbers, *options).err
    (tmp_path / "runs/pairs/model.safetensors").rename("alone.safetensors")
    sources, targets = zip(*number_pairs, strict=True)
    result = cli("translate", "alone.safetensors", "--beam", 3, stdin="\n".join(sources).encode())
    assert tuple(result.out.splitlines()) == targets


def test_dropping_attention_drops_the_presets_tied_weights(cli, numbers):
    options = ["--preset", "attention", "--attention", "none", "--embedding", 3]
    assert cli("train", numbers, *QUICK, *options).status == 0


def test_evaluate_scores_with_sacrebleu_ignoring_case(cli, trained_run, tmp_path):
    references = ["ZWEI, fünf!", "Vier, drei! Ja!"]
    (tmp_path / "en").write_text("two, five.\nfour, three.\n")
    (tmp_path / "de").write_text("\n".join(references), encoding="utf-8")
    scores = json.loads(cli("evaluate", trained_run, "en", "de", "--json").out)

    texts = ["zwei, fünf!", "vier, drei!"], [references]
    assert scores["bleu"] == sacrebleu.corpus_bleu(*texts, lowercase=True).score > 0
    assert scores["chrf"] == sacrebleu.CHRF(lowercase=True).corpus_score(*texts).score
    assert "case:lc" in scores["bleu_signature"]
    assert (scores["pairs"], scores["tokens"], scores["exact_match"]) == (2, 12, 0.5)
    assert scores["perplexity"] == pytest.approx(math.exp(scores["loss"]))
    assert scores["free_running_perplexity"] != scores["perplexity"]
    assert "exact matches            50.0%" in cli("evaluate", trained_run, "en", "de").out


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train missing.tsv", "missing.tsv is neither a file nor a data set"),
        ("train two missing", "cannot read missing"),
        ("train empty", "no pair"),
        ("train .", "cannot read"),
        ("train two three", "two has 2 lines but three has 3"),
        ("train two two --valid missing", "missing"),
        ("train two two --min-count 9", "--min-count"),
        ("train two two --out two", "cannot use two as a run folder"),
        ("train two two --hidden 0", "hidden must be at least 1"),
        ("train two two --hidden many", "--hidden"),
        ("train two two --layers 100000000", "layers must be at most"),
        ("train two two --hidden 100000000000", "--hidden"),
        ("train two two --dropout 1", "dropout"),
        ("train two two --lr nan", "lr"),
        ("train two two --lr 0", "lr"),
        ("train two two --teacher-forcing 2", "teacher"),
        ("train two two --max-steps -1", "max"),
        ("train two two --seed -1", "seed"),
        ("train two two --cell transformer", "--cell"),
        ("train two two --attention none --tie-weights --hidden 3", "tied weights need"),
        ("train two two --label-smoothing 1", "label_smoothing"),
        ("train two two --cell-file missing", "cannot read missing"),
        ("train two two --cell-file two", "two, line 1: NameError"),
        ("train two two --encoding hex", "--encoding"),
        ("translate RUN two --encoding klingon", "--encoding"),
        ("translate RUN --beam 2 --n-best 3", "--n-best"),
        ("translate nowhere", "nowhere does not exist"),
        ("translate two", "cannot load two"),
        ("translate RUN missing", "cannot read missing"),
        ("translate RUN --beam 0", "beam"),
        ("evaluate RUN empty", "no pair"),
        ("evaluate RUN two two --batch-size 0", "batch"),
        ("gradcheck RUN --hidden 3", "--hidden cannot change a trained model"),
        ("bench --hidden 4 0", "hidden must be at least 1"),
        ("bench --compare two", "two is not the output of"),
        ("bench --compare missing", "cannot read missing"),
        ("bench --compare two --json", "--compare"),
        ("bench --plot two", "must end in one of .png"),
        ("bench --plot nowhere/a.png", "no folder nowhere"),
        ("fly", "invalid choice"),
        ("", "COMMAND"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cli, trained_run, tmp_path, command, cause):
    files = {"empty": "", "two": "a\nb\n", "three": "a\nb\nc\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    result = cli(*(trained_run if word == "RUN" else word for word in command.split()))
    assert (result.status, result.out) == (2, "")
    assert len(result.err.splitlines()) == 1
    assert cause in result.err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_a_run_is_never_overwritten(cli, numbers, tmp_path):
    cli("train", numbers, *QUICK, "--out", ".")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = cli("train", numbers, *QUICK, "--out", ".", "--seed", 1)
    assert result.status == 2
    assert "already holds a run" in result.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_divergence_is_status_1(cli, numbers):
    result = cli("train", numbers, *QUICK, "--optimizer", "sgd", "--lr", 1e300)
    assert result.status == 1
    assert "is not finite" in result.err


def test_an_interrupt_is_status_130(cli, numbers, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "step", interrupted)
    assert cli("train", numbers, *QUICK).status == 130


def test_train_says_what_it_read(cli, tmp_path):
    rows = [
        "source,target",
        "a b,x y",
        ",lost",
        "a " * 1001 + ",long",
        "a c,x z",
        "a" * 20_001 + ",x",
    ]
    (tmp_path / "pairs.csv").write_text("\n".join(rows))
    (tmp_path / "valid.tsv").write_text("a b\tx y\na q\tx y\n")
    result = cli("train", "pairs.csv", "--valid", "valid.tsv", "--tokenizer", "word", *QUICK)
    assert [line for line in result.err.splitlines() if line.startswith("warning")] == [
        "warning: pairs.csv: dropped 1 pair with a blank side, on line 3",
        "warning: pairs.csv: dropped 1 pair with a side of over 20,000 characters, on line 6",
        "warning: pairs.csv: dropped 1 pair with a side of over 1,000 tokens, on line 4",
    ]
    assert result.err.splitlines()[:10] == [
        "pairs.csv: skipped 1 header row, on line 1",
        "valid.tsv, line 1 is the first pair, ('a b', 'x y'). If it is a header, give --header",
        "pairs: 2 for training, 2 for validation",
        "validation pairs that also occur in training: 1",
        'example source: "a" "b"',
        'example target: "x" "y"',
        'example source: "a" "c"',
        'example target: "x" "z"',
        "source vocabulary: 7 (word); unknown tokens: 0.0% in training, 25.0% in validation",
        "target vocabulary: 8 (word); unknown tokens: 0.0% in training, 0.0% in validation",
    ]


@pytest.mark.parametrize(
    ("text", "options", "warned"),
    [
        ("今天天气很好。", ["--tokenizer", "word"], True),
        ("今天天气很好。", [], False),
        ("今天 天气 很好 。", ["--tokenizer", "space"], False),
    ],
)
def test_words_for_chinese_get_a_warning(cli, tmp_path, text, options, warned):
    (tmp_path / "pairs").write_text(f"{text}\tIt is fine.\n" * 3, "utf-8")
    assert ("--source-tokenizer char" in cli("train", "pairs", *QUICK, *options).err) == warned


def test_text_in_any_script_survives(cli, tmp_path):
    texts = ["<eos> <pad>", "שלום עולם", "नमस्ते", "你好 👩‍👧", "=1+1"]
    (tmp_path / "pairs").write_text(
        "".join(f"{k}\t{t}\n" for k, t in enumerate(texts)) * 8, "utf-8"
    )
    options = "--preset", "tiny", "--hidden", 32, "--epochs", 60, "--lr", 0.02
    cli("train", "pairs", "--valid", "pairs", *options)
    assert cli("translate", "runs/pairs", stdin=b"0\n1\n2\n3\n4\n").out.splitlines() == texts


def test_an_overlong_line_gets_a_warning_and_shifts_nothing(cli, trained_run):
    result = cli(
        "translate", trained_run, stdin=b"one, two.\n" + b"one " * 600_000 + b"\ntwo, one."
    )
    assert result.out.splitlines()[::2] == ["eins, zwei!", "zwei, eins!"]
    assert "warning: line 2 is over 1,000 tokens" in result.err


def test_translate_answers_each_line_of_a_conversation(trained_run):
    command = [sys.executable, "-m", "minis2s", "translate", trained_run, "--device", "cpu"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        (watchdog := threading.Timer(60, process.kill)).start()
        for line, answer in [(b"one, two.\n", b"eins, zwei!\n"), (b"\n", b"\n")]:
            process.stdin.write(line)
            process.stdin.flush()
            assert process.stdout.readline() == answer.replace(b"\n", os.linesep.encode())
        watchdog.cancel()


def test_the_module_runs_as_a_program_and_ends_quietly_on_a_closed_pipe(trained_run, tmp_path):
    (tmp_path / "input").write_text("one, two.\n" * 20_000)
    command = [sys.executable, "-m", "minis2s", "translate", trained_run, tmp_path / "input"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, "--device", "cpu"], **pipes) as process:
        assert process.stdout.readline().strip() == b"eins, zwei!"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
