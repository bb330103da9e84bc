"""No answer stops the others, and no right answer is wrong because the machine is busy."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from threading import Timer

import psutil
import pytest

from minis2s.exercises import child as limits
from minis2s.exercises.marking import mark_folder
from tests.exercises.answers import edit

GATE = "return dy * x * (s - s * s), dy * s"
IMPORTS = "import minis2s, os, pdb, sys"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it uses signals and /proc")


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(limits, "CPU_SECONDS", 0.3)
    monkeypatch.setattr(limits, "IDLE_SECONDS", 0.5)


def gate_with(line, folder):
    """The mark of `gate` with this line before its answer. The next exercise must still pass."""
    edit(folder / "backward.py", {GATE: f"{line}\n    {GATE}", "import minis2s": IMPORTS})
    marks = mark_folder(folder, ["gate", "embedding"])
    assert marks["embedding"].verdict == "ok"
    return marks["gate"]


@pytest.mark.parametrize(
    ("line", "cause", "message"),
    [
        pytest.param(
            "while True: pass", "time-limit", "Does the loop end?", marks=pytest.mark.full
        ),
        ("sum(range(10**15))", "time-limit", "Does the loop end?"),
        ("os._exit(0)", "crash", "Python itself ended"),
        ("return np.zeros(10**7 // 4), dy", "output-limit", "returns over 10 MB"),
    ],
)
def test_an_answer_that_runs_away_is_wrong_and_the_next_is_marked(
    solved, low_limits, monkeypatch, line, cause, message
):
    monkeypatch.setattr(limits, "GRACE_SECONDS", 0.1)
    found = gate_with(line, solved)
    assert (found.verdict, found.cause) == ("wrong", cause)
    assert message in found.hint


@pytest.mark.usefixtures("one_child")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("breakpoint()", "remove breakpoint()"),
        ("pdb.set_trace()", "remove breakpoint()"),
        ("input()", "remove breakpoint() and input()"),
        ("raise KeyboardInterrupt", "this ends the program"),
    ],
)
def test_an_answer_cannot_use_the_keyboard(solved, line, message):
    found = gate_with(line, solved)
    assert (found.verdict, message in found.hint) == ("wrong", True)


@linux_only
def test_an_answer_that_waits_is_stopped_with_the_program_that_it_started(solved, low_limits):
    line = "import subprocess; p = subprocess.Popen(['sleep', '60']); print(p.pid); p.wait()"
    found = gate_with(line, solved)
    assert (found.cause, "What does it wait for?" in found.hint) == ("time-limit", True)
    assert ends(int(found.printed[0]))


def test_an_answer_that_fills_the_memory_is_stopped(solved, monkeypatch):
    monkeypatch.setattr(limits, "MEMORY_GB", 0.2)
    assert gate_with("a = [np.ones(10**5) for _ in range(2000)]", solved).cause == "memory-limit"


def test_a_stopped_answer_is_shown_its_line_and_what_it_printed(solved, low_limits):
    found = gate_with("while True: print('x' * 1000)", solved)
    lines = (solved / "backward.py").read_text("utf-8").splitlines()
    assert found.cause == "time-limit"
    assert f"line {lines.index(f'    {GATE}')}: still running" in found.hint
    assert found.printed[0] == "x" * 1000
    assert len("".join(found.printed)) <= limits.PRINTED_BYTES


@pytest.mark.usefixtures("first_cases")
def test_a_right_answer_may_print_without_limit(solved, capfd):
    line = "sys.stdout.reconfigure(encoding='utf-8'); print('x' * 2 * 10**7)"
    line += "; sys.stdout.buffer.write(b'x'); os.write(1, b'x'); os.write(2, b'x')"
    assert gate_with(line, solved).verdict == "ok"
    assert capfd.readouterr() == ("", "")


@pytest.mark.usefixtures("first_cases")
def test_a_student_may_change_the_current_folder(solved, monkeypatch):
    monkeypatch.chdir(solved.parent)
    edit(solved / "backward.py", {"# 7.": "os.chdir(os.path.dirname(__file__))\n# 7."})
    edit(solved / "backward.py", {GATE: f"os.chdir('..'); {GATE}", "import minis2s": IMPORTS})
    marks = mark_folder(Path("work"), ["gate", "handover"])
    assert [mark.verdict for mark in marks.values()] == ["ok", "ok"]


def test_a_file_that_never_ends_is_broken_and_the_others_are_marked(solved, low_limits):
    edit(solved / "backward.py", {"# 7.": "while True: pass\n# 7."})
    marks = mark_folder(solved, ["linear", "handover"])
    assert [mark.verdict for mark in marks.values()] == ["broken", "ok"]
    assert "Does the loop end?" in marks["linear"].hint


@linux_only
def test_a_child_that_is_kept_from_the_cpu_is_not_stopped(low_limits):
    """It shares one core with a rival that outranks it, for longer than either limit."""
    child = limits.Child()
    child.call(os.nice, 19)
    core = {min(os.sched_getaffinity(0))}
    rival = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        for pid in (rival.pid, child.watched.pid):
            os.sched_setaffinity(pid, core)
        Timer(1, rival.kill).start()
        assert child.call(sum, range(5_000_000)).value == sum(range(5_000_000))
    finally:
        rival.kill()
        rival.wait()
        child.close()


@linux_only
@pytest.mark.parametrize("ctrl_c", [True, False])
def test_no_child_outlives_the_command(solved, ctrl_c):
    loop = "sum(range(10**15))" if ctrl_c else "while True: pass"
    started = solved / "started"
    edit(solved / "backward.py", {GATE: f"open({str(started)!r}, 'w').close()\n    {loop}"})
    command = subprocess.Popen(
        [sys.executable, "-m", "minis2s", "exercises", solved, "--check"],
        cwd=Path(__file__).parents[2],
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not started.exists():
        assert command.poll() is None
        time.sleep(0.05)
    (child,) = psutil.Process(command.pid).children()
    if ctrl_c:
        os.killpg(command.pid, signal.SIGINT)
    else:
        command.kill()
    assert command.communicate()[1] == (b"interrupted\n" if ctrl_c else b"")
    assert ends(child.pid)


def ends(pid):
    """Wait for a process to end. If it does not, kill it."""
    try:
        process = psutil.Process(pid)
        for _ in range(400):
            if process.status() == "zombie":
                return True
            time.sleep(0.05)
        process.kill()
    except psutil.NoSuchProcess:
        return True
    return False
