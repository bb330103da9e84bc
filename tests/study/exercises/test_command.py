import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from minis2s.study.exercises.mistakes import planted
from tests.study.exercises.answers import edit, write_answers


def check(cli):
    """The exit status, and each exercise's result by its name."""
    result = cli("exercises", "work", "--check", "--json")
    report = json.loads(result.out)
    marks = {mark["name"]: mark for mark in report["exercises"]}
    assert (report["passed"], report["total"]) == (verdicts(marks).count("ok"), len(marks))
    return result.status, marks


def verdicts(marks):
    return [mark["verdict"] for mark in marks.values()]


def test_untouched_exercises_say_where_to_start(cli, tmp_path):
    assert cli("exercises", "work").status == 0
    result = cli("exercises", "work", "--check")
    assert result.status == 1
    assert "0 of 14 pass" in result.out
    line = int(re.search(r"backward.py, line (\d+): Return \(dx, dweight", result.out)[1])
    lines = (tmp_path / "work/backward.py").read_text("utf-8").splitlines()
    assert "def linear_backward" in lines[line - 1]

    result = cli("train", "dates", "--cell-file", "work/backward.py", "--cell", "mine")
    assert result.status == 2
    assert re.search(r"backward.py, line \d+: NotImplementedError", result.err)
    assert "must pass first: linear," in cli("exercises", "work", "--train").err


def test_right_answers_pass_and_the_cell_trains_as_ours_does(cli, solved):
    result = cli("exercises", "work", "--check")
    assert (result.status, "14 of 14 pass" in result.out) == (0, True)

    suggested = re.search(r"minis2s (train dates .*)", result.out)[1].split()
    mine, ours = cli(*suggested, "--max-steps", 20), cli("train", "dates", "--max-steps", 20)
    assert float(mine.out.split()[-1]) == pytest.approx(float(ours.out.split()[-1]), abs=1e-3)


def test_a_handout_runs_as_a_script(solved):
    code = "import runpy, sys; sys.path.append(sys.argv[1]); runpy.run_module('seq2seq')"
    subprocess.run([sys.executable, "-c", code, solved], check=True, cwd=Path(__file__).parents[3])


def test_the_json_holds_the_cause_and_what_was_printed(cli, solved):
    edit(solved / "backward.py", {"return dy * x *": "print('hello'); return x *"})
    edit(solved / "training.py", {"Array = NDArray[Any]": "print('noise'); Array = NDArray[Any]"})
    status, marks = check(cli)
    assert (status, verdicts(marks).count("ok")) == (1, 13)
    gate = marks["gate"]
    assert (gate["cause"], gate["gradients"]["dx"]) == ("upstream-unused", "ok")
    assert gate["printed"] == ["hello"]


@pytest.mark.parametrize(
    ("line", "message"),
    [("@ @", "line 1: SyntaxError"), ("raise SystemExit(0)", "ends the program")],
)
def test_a_file_that_cannot_run_fails_its_own_exercises_alone(cli, solved, line, message):
    path = solved / "attention.py"
    path.write_text(f"{line}\n{path.read_text('utf-8')}", "utf-8")
    status, marks = check(cli)
    assert (status, verdicts(marks).count("ok"), marks["attention"]["verdict"]) == (2, 13, "broken")
    assert message in marks["attention"]["hint"]


def test_deleting_an_exercise_does_not_pass_it(cli, solved):
    for name in ("seq2seq.py", "attention.py", "training.py"):
        (solved / name).unlink()
    edit(solved / "backward.py", {"def rnn_": "def other_"})
    status, marks = check(cli)
    assert (status, len(marks), verdicts(marks).count("missing")) == (1, 14, 5)
    assert marks["rnn"]["cause"] == "no-function"


@pytest.mark.parametrize("seed", range(max(len(planted.NORM), len(planted.COSINE))))
def test_each_hidden_bug_is_one_line_and_is_caught(cli, tmp_path, seed):
    cli("exercises", "work", "--seed", seed)
    assert verdicts(check(cli)[1])[-2:] == ["wrong", "wrong"]
    ours = Path(planted.__file__).parents[1] / "handouts/find_the_bug.py"
    lines = (path.read_text("utf-8").splitlines() for path in (ours, tmp_path / "work" / ours.name))
    assert sum(a != b for a, b in zip(*lines, strict=True)) == 2


def test_answers_are_never_overwritten(cli, solved):
    text = (solved / "backward.py").read_text("utf-8")
    assert cli("exercises", "work").status == 2
    (solved / "find_the_bug.py").unlink()
    assert cli("exercises", "work").status == 0
    assert (solved / "backward.py").read_text("utf-8") == text
    assert "holds no exercises" in cli("exercises", "elsewhere", "--check").err


@pytest.fixture
def released(tmp_path):
    """A folder as version 0.1.0 wrote it, with --seed 0."""
    return shutil.copytree(Path(__file__).parent / "released", tmp_path / "work")


def test_a_folder_of_edition_1_is_marked_as_it_was_set(cli, released):
    status, marks = check(cli)
    assert [*marks] == ["linear", "gate", "embedding", "loss", "cell", "bptt", "gru", "reader"]
    assert (status, verdicts(marks)) == (1, ["to do"] * 5 + ["waiting", "wrong", "waiting"])
    assert cli("exercises", "work").status == 2

    write_answers(released)
    edit(released / "backward.py", {"p.copy()": "p"})
    edit(released / "find_the_bug.py", {"dzh_n = dzx_n": "dzh_n = dzx_n * r"})
    status, marks = check(cli)
    assert (status, verdicts(marks)) == (0, ["ok"] * 8)

    edit(released / "backward.py", {"range(T - 1, -1, -1)": "range(T - 1, -1, -1)[:5]"})
    assert check(cli)[1]["bptt"]["cause"] == "fixed-length"


@pytest.mark.parametrize("seed", range(len(planted.GRU_READER)))
def test_a_folder_of_edition_1_gets_another_of_its_own_bugs(cli, released, seed):
    (released / "find_the_bug.py").unlink()
    cli("exercises", "work", "--seed", seed)
    (released / "backward.py").unlink()
    assert verdicts(check(cli)[1]) == (["wrong", "waiting"] if seed < 4 else ["ok", "wrong"])
