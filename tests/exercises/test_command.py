import codecs
import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from minis2s.exercises import handouts
from minis2s.exercises.catalogue import EXERCISES
from minis2s.exercises.marking import mark_folder
from tests.exercises.answers import ANSWERS, edit

ROOT = Path(__file__).parents[2]


def check(cli):
    """The exit status, and each exercise's result by its name."""
    result = cli("exercises", "work", "--check", "--json")
    report = json.loads(result.out)
    marks = {mark["name"]: mark for mark in report["exercises"]}
    assert (report["passed"], report["total"]) == (verdicts(marks).count("ok"), len(marks))
    return result.status, marks


def verdicts(marks):
    return [mark["verdict"] for mark in marks.values()]


@pytest.mark.usefixtures("quickly")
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


@pytest.mark.usefixtures("one_child")
def test_right_answers_pass_and_the_cell_trains_as_ours_does(cli, solved):
    result = cli("exercises", "work", "--check")
    assert (result.status, "14 of 14 pass" in result.out) == (0, True)

    suggested = re.search(r"minis2s (train dates .*)", result.out)[1].split()
    mine, ours = cli(*suggested, "--max-steps", 20), cli("train", "dates", "--max-steps", 20)
    assert float(mine.out.split()[-1]) == pytest.approx(float(ours.out.split()[-1]), abs=1e-3)


def test_a_handout_holds_no_answer(tmp_path):
    paths = handouts.hand_out(tmp_path, handouts.FILES, seed=0)
    text = "\n".join(path.read_text("utf-8") for path in paths)
    unanswered = re.findall(
        r"def (\w+)\((?:(?!def ).)*?NotImplementedError\n(?!.?    )", text, re.S
    )
    assert unanswered == list(ANSWERS)
    assert "answer starts here" not in text


def test_a_handout_runs_as_a_script(solved):
    code = "import runpy, sys; sys.path.append(sys.argv[1]); runpy.run_module('seq2seq')"
    subprocess.run([sys.executable, "-c", code, solved], check=True, cwd=ROOT)


@pytest.mark.usefixtures("quickly")
def test_the_json_holds_the_cause_and_what_was_printed(cli, solved):
    edit(solved / "backward.py", {"return dy * x *": "print('hello'); return x *"})
    edit(solved / "training.py", {"Array = np.ndarray": "print('noise'); Array = np.ndarray"})
    status, marks = check(cli)
    assert (status, verdicts(marks).count("ok")) == (1, 13)
    gate = marks["gate"]
    assert (gate["cause"], gate["gradients"]["dx"]) == ("upstream-unused", "ok")
    assert gate["printed"] == ["hello"]


@pytest.mark.parametrize(
    ("line", "message"),
    [("@ @", "line 1: SyntaxError"), ("raise SystemExit(0)", "ends the program")],
)
@pytest.mark.usefixtures("quickly")
def test_a_file_that_cannot_run_fails_its_own_exercises_alone(cli, solved, line, message):
    path = solved / "attention.py"
    path.write_text(f"{line}\n{path.read_text('utf-8')}", "utf-8")
    status, marks = check(cli)
    assert (status, verdicts(marks).count("ok"), marks["attention"]["verdict"]) == (2, 13, "broken")
    assert message in marks["attention"]["hint"]


@pytest.mark.usefixtures("quickly")
def test_deleting_an_exercise_does_not_pass_it(cli, solved):
    for name in ("seq2seq.py", "attention.py", "training.py"):
        (solved / name).unlink()
    edit(solved / "backward.py", {"def rnn_": "def other_"})
    status, marks = check(cli)
    assert (status, len(marks), verdicts(marks).count("missing")) == (1, 14, 6)
    assert "has no rnn_forward" in marks["rnn"]["hint"]


@pytest.mark.usefixtures("quickly")
def test_a_file_is_marked_as_an_editor_on_windows_saves_it(cli, solved):
    for path in solved.glob("*.py"):
        path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert check(cli)[0] == 0


@pytest.mark.parametrize("seed", range(max(len(handouts.NORM_BUGS), len(handouts.COSINE_BUGS))))
@pytest.mark.usefixtures("quickly")
def test_each_hidden_bug_is_one_line_and_is_caught(cli, tmp_path, seed):
    cli("exercises", "work", "--seed", seed)
    assert verdicts(check(cli)[1])[-2:] == ["wrong", "wrong"]
    ours = Path(handouts.__file__).with_name("find_the_bug.py")
    lines = (path.read_text("utf-8").splitlines() for path in (ours, tmp_path / "work" / ours.name))
    assert sum(a != b for a, b in zip(*lines, strict=True)) == 2


def test_answers_are_never_overwritten(cli, solved):
    text = (solved / "backward.py").read_text("utf-8")
    assert cli("exercises", "work").status == 2
    (solved / "find_the_bug.py").unlink()
    assert cli("exercises", "work").status == 0
    assert (solved / "backward.py").read_text("utf-8") == text
    assert "holds no exercises" in cli("exercises", "elsewhere", "--check").err


def test_a_full_disk_leaves_no_part_of_a_file(cli, tmp_path):
    resource = pytest.importorskip("resource")

    def limited(size, *arguments):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

        command = [sys.executable, "-B", "-m", "minis2s", "exercises", *arguments]
        result = subprocess.run(command, cwd=ROOT, preexec_fn=limit, capture_output=True, text=True)
        assert (result.returncode, "cannot write" in result.stderr) == (1, True)
        return result.stdout

    limited(1000, tmp_path / "work")
    assert not list((tmp_path / "work").iterdir())
    assert cli("exercises", "work").status == 0

    (tmp_path / "marks.csv").write_text("last week")
    options = "--check", "--only", "clip", "--csv", tmp_path / "marks.csv"
    assert "0 of 1" in limited(50, tmp_path / "work", *options)
    assert (tmp_path / "marks.csv").read_text() == "last week"


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.usefixtures("first_cases")
def test_a_class_is_marked_in_one_table_and_one_csv_file(cli, solved, tmp_path):
    edit(shutil.copytree(solved, tmp_path / "slip") / "backward.py", {"dc_next + dh": "dh"})
    (tmp_path / "late.zip").touch()
    result = cli("exercises", "work", "slip", "late.zip", "--check", "--csv", "marks.csv")
    assert result.status == 1
    assert re.search(r"\nwork +14 of 14\nslip +13 of 14 +wrong: cell\nlate.zip +0 of", result.out)
    assert "late.zip holds no exercises" in result.err

    work, slip, late = rows_of("marks.csv")
    assert list(work) == ["folder", "passed", "total", *EXERCISES]
    assert list(work.values()) == ["work", "14", "14", *["ok"] * 14]
    assert slip == work | {"folder": "slip", "passed": "13", "cell": "wrong"}
    assert list(late.values()) == ["late.zip", "0", "14", *["missing"] * 14]

    part = ["--only", "cell", "bptt"]
    reports = json.loads(cli("exercises", "late.zip", "slip", "--check", "--json", *part).out)
    assert [(r["folder"], r["passed"]) for r in reports] == [("late.zip", 0), ("slip", 1)]
    assert reports[1]["exercises"][1]["borrowed"] == ["cell"]


@pytest.mark.usefixtures("quickly")
def test_a_part_of_the_assignment_is_set_and_marked(cli, tmp_path):
    result = cli("exercises", "work", "--only", "clip", "handover")
    written = {path.name for path in (tmp_path / "work").iterdir()}
    assert written == {"backward.py", "seq2seq.py", "training.py"}
    suggested = re.search(r"minis2s (exercises .*)", result.out)[1].split()
    assert "0 of 2 pass" in cli(*suggested).out

    answer = ANSWERS["handover_backward"].replace("        ", "    ")
    edit(tmp_path / "work/seq2seq.py", {"decoder_cache = cache": "decoder_cache = cache" + answer})
    result = cli("exercises", "work", "--check", "--only", "handover", "--csv", "marks.csv")
    assert result.status == 0
    assert "ok, with our version of cell, bptt, masked_lstm" in result.out
    assert rows_of("marks.csv") == [
        {"folder": "work", "passed": "1", "total": "1", "handover": "ok"}
    ]


@pytest.mark.usefixtures("quickly")
def test_training_needs_answers_that_pass_without_ours(cli, solved):
    changes = {
        "dy * x * (s - s * s)": "dy * x",
        "dh * tanh_c * o * (1 - o)": "gate_backward(dh, (o, tanh_c))[0]",
    }
    edit(solved / "backward.py", changes)
    result = cli("exercises", "work", "--check")
    assert ("13 of 14 pass" in result.out, "Train with" in result.out) == (True, False)
    assert "must pass first: cell," in cli("exercises", "work", "--train").err


def test_folder_names_stay_text(cli):
    not_text = ["=1+1", "+1", "@a", "007", "1-2", ".5", " =1", "jan12", "May 5", "TRUE"]
    text = ["Zoë", "maria", "../1", "/1", 'a,"b";=1']
    controls = ["a\x1b[2J\x9b", "a\nb", "a\udcff"]
    result = cli("exercises", *not_text, *text, *controls, "--check", "--csv", "marks.csv")
    escaped = ["a\\u001b[2J\\u009b", "a\\nb", "a\\udcff"]
    cells = [row["folder"] for row in rows_of("marks.csv")]
    assert cells == [*(f"./{name}" for name in not_text), *map(str, map(Path, text)), *escaped]
    assert all(f"\n{name} " in result.out for name in ["007", *escaped])
    assert Path("marks.csv").read_bytes().startswith(codecs.BOM_UTF8)  # or Excel garbles Zoë


def test_a_star_that_the_shell_left_stands_for_the_folders(cli, tmp_path):
    for name in ("b", "a"):
        (tmp_path / "class" / name).mkdir(parents=True)
    reports = json.loads(cli("exercises", "class/*", "--check", "--json").out)
    assert [Path(report["folder"]).name for report in reports] == ["a", "b"]


@pytest.mark.parametrize(
    ("helper", "verdict"), [("work/helpers.py", "ok"), ("helpers.py", "broken")]
)
def test_the_student_and_the_teacher_get_the_same_marks(solved, monkeypatch, helper, verdict):
    (solved.parent / helper).write_text("ONE = 1")
    edit(solved / "backward.py", {"import minis2s": "import minis2s, helpers; open('seq2seq.py')"})
    for current, folder in ((solved, "."), (solved.parent, "work")):
        with monkeypatch.context() as patch:
            patch.chdir(current)
            patch.syspath_prepend(current)  # as `python -m minis2s` does
            assert mark_folder(Path(folder), ["linear"])["linear"].verdict == verdict


@pytest.mark.usefixtures("quickly")
def test_what_an_answer_prints_or_raises_stays_text(cli, solved):
    line = r"print('\x1b[2J\udcff'); raise Exception('\udcff\x9b\n14 of 14 pass.' + 'x' * 5000)"
    edit(solved / "backward.py", {"return dy * x *": f"{line}; return"})
    for options in ([], ["--json"]):
        out = cli("exercises", "work", "--check", "--only", "gate", *options).out
        assert "\\u001b[2J" in out
        assert "Exception: \\udcff\\u009b" in out
        assert not re.search("\x1b|\x9b|\n14 of 14|x{1000}", out)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("work other", "add --check"),
        ("work --csv marks.csv", "add --check"),
        ("work --check --csv work", "--csv needs the name of a file"),
        ("work --check --csv nowhere/marks.csv", "in a folder that exists"),
        ("work --check --only lstm", "invalid choice: 'lstm'"),
        ("work --train --only cell", "neither --check nor --only"),
    ],
)
def test_a_wrong_command_is_refused_before_any_marking(cli, solved, arguments, message):
    result = cli("exercises", *arguments.split())
    assert (result.status, result.out, message in result.err) == (2, "", True)
