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
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it uses signals and /proc")


@pytest.fixture(autouse=True)
def _low_limits(monkeypatch):
    monkeypatch.setattr(limits, "CPU_SECONDS", 0.5)
    monkeypatch.setattr(limits, "IDLE_SECONDS", 0.5)


def gate_with(line, folder):
    """The mark of `gate` with this line before its answer. The next exercise must still pass."""
    edit(
        folder / "backward.py",
        {GATE: f"{line}\n    {GATE}", "import minis2s": "import minis2s, os, pdb, time"},
    )
    marks = mark_folder(folder, ["gate", "embedding"])
    assert marks["embedding"].verdict == "ok"
    return marks["gate"]


@pytest.mark.parametrize(
    ("line", "cause", "message"),
    [
        ("while True: pass", "time-limit", "Does the loop end?"),
        ("while True: print('x' * 1000)", "time-limit", "Does the loop end?"),
        ("while True: os.write(1, b'x' * 1000)", "time-limit", "Does the loop end?"),
        ("sum(range(10**15))", "time-limit", "Does the loop end?"),
        ("while True: time.sleep(0.1)", "time-limit", "What does it wait for?"),
        ("breakpoint()", "error", "remove breakpoint()"),
        ("pdb.set_trace()", "error", "remove breakpoint()"),
        ("input()", "error", "remove breakpoint() and input()"),
        ("raise KeyboardInterrupt", "error", "this ends the program"),
        ("os._exit(0)", "crash", "Python itself ended"),
        ("return np.zeros(10**7 // 4), dy", "output-limit", "returns over 10 MB"),
    ],
)
def test_an_answer_that_runs_away_is_wrong_and_the_next_is_marked(
    solved, monkeypatch, line, cause, message
):
    monkeypatch.setattr(limits, "GRACE_SECONDS", 0.1)
    found = gate_with(line, solved)
    assert (found.verdict, found.cause) == ("wrong", cause)
    assert message in found.hint


def test_an_answer_that_fills_the_memory_is_stopped(solved, monkeypatch):
    monkeypatch.setattr(limits, "MEMORY_GB", 0.2)
    monkeypatch.setattr(limits, "CPU_SECONDS", 10)
    assert gate_with("a = [np.ones(10**5) for _ in range(2000)]", solved).cause == "memory-limit"


def test_a_stopped_answer_is_shown_its_line_and_what_it_printed(solved):
    found = gate_with("while True: print('x' * 1000)", solved)
    lines = (solved / "backward.py").read_text("utf-8").splitlines()
    assert f"line {lines.index(f'    {GATE}')}: still running" in found.hint
    assert found.printed[0] == "x" * 1000
    assert len("".join(found.printed)) <= limits.PRINTED_CHARACTERS


def test_a_right_answer_may_print_without_limit(solved, capfd):
    assert (
        gate_with("print('x' * 2 * 10**7); os.write(1, b'x'); os.write(2, b'x')", solved).verdict
        == "ok"
    )
    assert capfd.readouterr() == ("", "")


def test_a_file_that_never_ends_is_broken_and_the_others_are_marked(solved):
    edit(solved / "backward.py", {"# 7.": "while True: pass\n# 7."})
    marks = mark_folder(solved, ["linear", "handover"])
    assert [mark.verdict for mark in marks.values()] == ["broken", "ok"]
    assert "Does the loop end?" in marks["linear"].hint


@linux_only
def test_a_child_that_is_kept_from_the_cpu_is_not_stopped():
    """It shares one core with a rival that outranks it, for longer than either limit."""
    child = limits.Child()
    child.call(os.nice, 19)
    core = {min(os.sched_getaffinity(0))}
    rival = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        for pid in (rival.pid, child.watched.pid):
            os.sched_setaffinity(pid, core)
        Timer(1.5, rival.kill).start()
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
    for _ in range(400):
        if has_ended(child):
            return
        time.sleep(0.05)
    child.kill()
    pytest.fail("the child still ran")


def has_ended(process):
    try:
        return process.status() == "zombie"
    except psutil.NoSuchProcess:
        return True
