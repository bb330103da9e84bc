"""Each example runs briefly, with its own gradient check."""

import ast
import math
import re
import sys

import pytest

import minis2s
from tests.examples.conftest import EXAMPLES

TEXT = "the quick brown fox jumps over the lazy dog, naïvely.\n" * 70


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text(TEXT, encoding="utf-8")
    return path


def losses(out):
    return [float(loss) for loss in re.findall(r"loss ([\d.]+)", out)]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_an_example_uses_only_public_names(path):
    public = {"minis2s": minis2s.__all__, "minis2s.layers": minis2s.layers.__all__}
    public["layers"] = public["minis2s.layers"]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("minis2s.") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("minis2s"):
            assert {alias.name for alias in node.names} <= set(public[node.module])
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in public:
            assert node.attr in public[ast.unparse(node.value)]


def test_the_character_model_learns_and_writes(run, text):
    out = run("characters", text, "--steps", 20)
    assert "7 ok" in out
    assert losses(out)[0] < math.log(len(set(TEXT))) / 2
    assert set(out[-400:]) <= set(TEXT)
    assert " the " in out[-400:]


def test_the_character_model_gives_the_same_on_both_devices(run, text, cupy):
    on_cpu, on_gpu = (run("characters", text, "--steps", 3, "--device", d) for d in ("cpu", "cuda"))
    assert "7 ok" in on_gpu
    assert losses(on_gpu)[0] == pytest.approx(losses(on_cpu)[0], abs=0.0015)  # the last digit shown
    assert set(on_gpu[-400:]) <= set(TEXT)


def test_the_character_model_says_why_there_is_no_gpu(run, text, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(SystemExit, match="device cuda is not available: CuPy is not installed"):
        run("characters", text, "--device", "cuda")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read: No such file"),
        (b"", "has 0 characters, and training needs at least 1,632"),
        (b"a" * 1631, "has 1,631 characters, and training needs at least 1,632"),
        (TEXT.encode("latin-1"), "is not UTF-8"),
        (TEXT.encode("utf-16"), "is not UTF-8"),
    ],
    ids=["missing", "empty", "short", "latin-1", "utf-16"],
)
def test_the_character_model_says_what_is_wrong_with_a_file(run, tmp_path, content, message):
    path = tmp_path / "book.txt"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(SystemExit, match=f"book.txt {message}"):
        run("characters", path)


def test_a_file_from_windows_reads_as_a_clean_one_does(load, text):
    text.write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load("characters").read(text) == TEXT


def test_the_shortest_text_trains_and_sends_no_command_to_the_terminal(run, text):
    text.write_text("\x1b[2J\x9bH" * 272, encoding="utf-8")
    assert set(run("characters", text, "--steps", 2)[-400:]) == set("?[2JH\n")


def test_the_adding_problem_trains_both_cells(run):
    out = run("adding", "--steps", 30)
    errors = dict(re.findall(r"(\w+): mean squared error ([\d.]+)", out))
    assert out.count("the gradients are ok") == 2
    assert errors.keys() == {"LSTM", "RNN"}
    assert all(float(error) < 0.25 for error in errors.values())  # the mean sum is learned first


def test_the_adding_problem_draws_how_far_the_gradient_gets(run, tmp_path):
    pytest.importorskip("matplotlib")
    out = run("adding", "--steps", 0, "--plot", tmp_path / "adding.png")
    shares = re.findall(r"(\S+) of the gradient reaches step 0", out)
    assert [0 < float(share) < 1e-6 for share in shares] == [True, True]  # both are untrained
    assert (tmp_path / "adding.png").read_bytes().startswith(b"\x89PNG")


def test_the_adding_problem_marks_one_number_in_each_half(load, rng):
    inputs, answers = load("adding").make_batch(50, 20, rng)
    for sequence, (answer,) in zip(inputs.swapaxes(0, 1), answers, strict=True):
        first, second = sequence[:, 1].nonzero()[0]
        assert first < 25 <= second
        assert answer == sequence[first, 0] + sequence[second, 0]


def test_the_attention_model_begins_to_reverse_digits(run):
    out = run("attention", "--steps", 40)
    assert "the gradients are ok" in out
    assert int(re.search(r"(\d+) of 1000", out)[1]) > 30


def test_forward_mode_gives_the_gradient_of_bptt(run):
    checked, _, _, *rows = run("forward_mode", "--widths", 3, 8).splitlines()
    assert checked == "the gradients are ok"
    assert [row.split()[0] for row in rows] == ["3", "8"]
    assert all(float(row.split()[-1]) < 1e-12 for row in rows)


def test_recomputation_gives_the_gradient_of_bptt(run):
    checked, _, _, *rows = run("recomputation", "--length", 70).splitlines()
    assert checked == "the gradients are ok"
    assert len(rows) == 5
    assert all(float(row.split()[-1]) < 1e-12 for row in rows)


def test_the_readme_shows_what_the_checker_says_of_the_lstm_with_a_bug(run):
    readme = (EXAMPLES.parents[1] / "README.md").read_text(encoding="utf-8")
    shown = re.search(r"```text\n(\{'x'.*?)```", readme, re.DOTALL)[1]
    assert run("lstm_with_a_bug").split() == shown.split()
