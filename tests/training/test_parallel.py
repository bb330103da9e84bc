"""Real ranks, under mpiexec."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from safetensors.numpy import load_file

from minis2s.training import parallel
from tests.helpers import assert_close, make_model, sampled, stepper_on

OPTIONS = "--hidden 8 --embedding 8 --batch-size 12 --epochs 3 --teacher-forcing 0.5 --clip 0.1"
EXPERIMENT = "--batch-size 3 --truncate 2 --plant dropped-dc-carry"


@pytest.fixture
def command(numbers):
    options = f"{OPTIONS} --dtype float64 --device cpu".split()
    return lambda *more: ["train", numbers, "--valid", numbers, *options, *map(str, more)]


@pytest.fixture
def launch(tmp_path):
    pytest.importorskip("mpi4py", reason="mpi4py is not installed")
    if not (
        mpiexec := shutil.which("mpiexec", path=Path(sys.executable).parent)
        or shutil.which("mpiexec")
    ):
        pytest.skip("mpiexec is not installed")
    code = (
        "import os, sys; from mpi4py import MPI; from minis2s.cli import main;"
        "open(f'pid{MPI.COMM_WORLD.rank}', 'w').write(str(os.getpid())); sys.exit(main())"
    )

    def launch(ranks, arguments, one_more=None, before=""):
        def program(count, own):
            return ["-n", str(count), sys.executable, "-c", before + code, *own, "--mpi"]

        line = [mpiexec, *program(ranks, arguments)]
        line += [":", *program(1, one_more)] if one_more else []
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        return subprocess.Popen(line, cwd=tmp_path, text=True, **pipes)

    return launch


def finish(process):
    out, err = process.communicate(timeout=120)
    return process.returncode, out + err


def assert_same_runs(first, second):
    ours, theirs = (load_file(run / "last.safetensors") for run in (first, second))
    for name, tensor in ours.items():
        assert_close(tensor, theirs[name], 1e-8)
    for name in ("metrics.jsonl", "steps.jsonl"):
        logs = [(run / name).read_text().splitlines() for run in (first, second)]
        for lines in zip(*logs, strict=True):
            ours, theirs = (json.loads(line) | {"train_seconds": 0} for line in lines)
            assert ours == pytest.approx(theirs, abs=1e-8)


@pytest.mark.parametrize(
    ("ranks", "more"),
    sampled([(2, "--batch-size 3"), (3, "--batch-size 8"), (2, EXPERIMENT)], [(2, EXPERIMENT)]),
)
def test_ranks_give_one_processs_weights(cli, launch, command, tmp_path, ranks, more):
    """The shares are uneven, and the last batch has one pair."""
    options = "--dropout", 0, *more.split()
    cli(*command(*options, "--out", "alone"))
    status, output = finish(launch(ranks, command(*options, "--out", "together")))
    assert (status, output.count("pairs: 25"), output.count("model.safetensors")) == (0, 1, 1)
    assert_same_runs(tmp_path / "alone", tmp_path / "together")


@pytest.mark.parametrize("dropout", [0, 0.5])
def test_ranks_draw_different_masks(dropout):
    """With the same masks, two ranks that hold the same pair would have the same loss."""

    def loss(rank):
        stepper = stepper_on(make_model(dropout=dropout), [[4, 5, 6]] * 2, [[7, 8, 9]] * 2)
        stepper.team.rank, stepper.team.size = rank, 2
        return stepper.step([0, 1]).loss

    assert (loss(0) == loss(1)) == (dropout == 0)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
@pytest.mark.parametrize(
    ("name", "dropout"), sampled([("SIGKILL", 0), ("SIGTERM", 0.3)], [("SIGKILL", 0)])
)
def test_a_rank_that_dies_ends_the_job_and_it_resumes(
    cli, launch, command, tmp_path, name, dropout
):
    number = getattr(signal, name)
    options = "--dropout", dropout, "--schedule", "constant", "--resume", "--epochs"
    process = launch(2, command(*options, 10_000, "--out", "broken"))
    next(line for line in process.stderr if "validation loss" in line)
    os.kill(int((tmp_path / "pid1").read_text()), number)
    status, output = finish(process)
    assert status != 0
    assert ("saved at step" in output) == (number == signal.SIGTERM)

    epochs = len((tmp_path / "broken/metrics.jsonl").read_text().splitlines()) + 3
    assert finish(launch(2, command(*options, epochs, "--out", "broken")))[0] == 0
    unbroken = command(*options, epochs, "--out", "unbroken")
    assert (finish(launch(2, unbroken))[0] if dropout else cli(*unbroken).status) == 0
    assert_same_runs(tmp_path / "broken", tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("option", "expected"), sampled([("--hidden=0", 2), ("--lr=1e300", 1)], [("--lr=1e300", 1)])
)
def test_an_error_is_reported_once(launch, command, option, expected):
    status, output = finish(launch(2, command(option)))
    assert (status, output.count("minis2s: error")) == (expected, 1)


@pytest.mark.parametrize("failing", sampled([0, 1], [1]))
def test_a_rank_that_cannot_start_ends_the_job(launch, command, tmp_path, failing):
    (tmp_path / "here.py").touch()
    files = ["here.py", "here.py"]
    files[failing] = "missing.py"
    first, second = (command("--cell-file", name) for name in files)
    status, output = finish(launch(1, first, one_more=second))
    assert (status, output.count("minis2s: error")) == (2, 1)
    assert f"on rank {failing}: argument --cell-file: cannot read missing.py" in output


@pytest.mark.full  # tests/cuda/test_replay.py replays a rank's share without MPI
def test_ranks_replay_graphs_and_give_the_cpus_weights(
    cupy, cli, launch, command, tmp_path, pytestconfig
):
    before = ""
    if pytestconfig.getoption("device") != "cuda":
        before = (
            f"import sys; sys.path.insert(0, {str(pytestconfig.rootpath)!r});"
            "from tests.devices import installed_stand_in;"
            "stand_in = installed_stand_in(); stand_in.__enter__();"
        )
    options = "--dropout", 0, "--hidden", 2, "--embedding", 2, "--epochs", 2, "--out"
    cli(*command(*options, "alone"))
    status, output = finish(launch(2, command(*options, "gpu", "--device", "cuda"), before=before))
    assert (status, "without CUDA graphs" in output) == (0, False), output
    assert_same_runs(tmp_path / "alone", tmp_path / "gpu")


@pytest.mark.parametrize(
    ("cores_of_ranks", "threads"),
    [
        ([range(8)] * 2, 4),  # a job with 8 of the node's cores
        ([range(4), range(4, 8)], 4),  # each rank is bound to cores of its own
        ([range(8), range(8), range(8, 16), range(8, 16)], 4),  # or to a socket
        ([range(2)] * 3, 1),
    ],
)
def test_ranks_divide_the_cores_that_they_may_use(monkeypatch, cores_of_ranks, threads):
    everyones, limits = [set(cores) for cores in cores_of_ranks], []
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: everyones[0], raising=False)
    monkeypatch.setattr("threadpoolctl.threadpool_info", lambda: [{"num_threads": 128}])
    monkeypatch.setattr("threadpoolctl.threadpool_limits", limits.append)
    parallel._share_the_machine(SimpleNamespace(allgather=lambda _: everyones), "cpu")
    monkeypatch.delattr(os, "sched_getaffinity")  # as on macOS and Windows
    parallel._share_the_machine(SimpleNamespace(allgather=lambda own: [own] * 4), "cpu")
    assert limits == [threads, 32]
