"""Closed pipes, odd file systems and other platforms: no failure exits 0, and no run is lost."""

import errno
import gzip
import hashlib
import io
import os
import stat
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import minis2s
from minis2s.cli import main
from minis2s.cli.translate import Watched
from minis2s.data import datasets
from minis2s.training.run_folder import METRICS, read_log

MINIS2S = [sys.executable, "-m", "minis2s"]
SMALL = ["--hidden", "4", "--embedding", "4", "--device", "cpu"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def status_with_no_reader(*arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        return subprocess.run([*MINIS2S, *arguments], stdout=pipe, stderr=pipe).returncode


def test_training_goes_on_when_no_one_reads_its_output(numbers, tmp_path):
    assert status_with_no_reader("train", numbers, *SMALL, "--epochs", "3", "--out", tmp_path) == 0
    assert len(read_log(tmp_path, METRICS)) == 3


def test_a_failure_keeps_its_status_when_no_one_reads_it():
    size = ["--layers", "1", "--hidden", "2", "--embedding", "1"]
    assert status_with_no_reader("gradcheck", "--plant", "swapped-gates", *size) == 1
    assert status_with_no_reader("translate", "nowhere") == 2


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_results_that_cannot_be_written_are_a_failure(trained_run, numbers):
    with open("/dev/full", "wb") as full:
        command = [*MINIS2S, "evaluate", trained_run, numbers, "--no-header", "--device", "cpu"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)


@pytest.mark.parametrize("name", ["input", "output"])
def test_translate_names_a_standard_stream_that_is_closed(trained_run, capsys, name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "std" + name.removesuffix("put"), None)
        assert main(["translate", str(trained_run)]) == 2
    assert f"standard {name} is closed" in capsys.readouterr().err


def test_closed_standard_streams_give_no_traceback(trained_run, numbers, tmp_path, monkeypatch):
    for name in ("stdin", "stdout", "stderr"):
        monkeypatch.setattr(sys, name, None)
    assert main(["translate", str(trained_run)]) == 2
    assert main(["train", str(numbers), *SMALL, "--epochs", "1", "--out", str(tmp_path)]) == 0


def test_a_file_system_without_chmod_or_folder_fsync_saves(numbers, tmp_path, monkeypatch):
    def chmod(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(Path, "chmod", chmod)
    monkeypatch.setattr(os, "fsync", fsync)
    minis2s.train(numbers, tmp_path, hidden=4, epochs=2)
    assert len(read_log(tmp_path, METRICS)) == 2


@pytest.mark.parametrize(
    "option", ["--subwords", "--batch-size", "--epochs", "--patience", "--seed"]
)
def test_a_number_of_21_digits_works(cli, numbers, option):
    assert cli("train", numbers, *SMALL, "--max-steps", 2, option, 10**20).status == 0


def test_a_batch_size_of_21_digits_translates(cli, trained_run):
    result = cli("translate", trained_run, "--batch-size", 10**20, stdin=b"one, two.")
    assert result.out == "eins, zwei!\n"


def test_a_pipe_that_cannot_be_asked_is_answered_before_each_read(monkeypatch):
    def select_on_windows(*_):
        raise OSError(errno.ENOTSOCK, "not a socket")

    monkeypatch.setattr("select.select", select_on_windows)
    positions, pipe = [], io.BytesIO(b"one\n")
    assert Watched(pipe, lambda: positions.append(pipe.tell())).read() == b"one\n"
    assert positions == [0, 4]


def test_accelerates_false_warnings_are_hidden_on_macos(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        cli("fly")
    warnings.warn("divide by zero encountered in matmul", RuntimeWarning, stacklevel=1)
    with pytest.raises(RuntimeWarning):
        warnings.warn("overflow encountered in exp", RuntimeWarning, stacklevel=1)


@pytest.fixture
def download(monkeypatch, tmp_path):
    """Fetch one file of Multi30k, with a mock in place of the network."""
    content = gzip.compress(b"Ein Igel.\n")
    monkeypatch.setenv("MINIS2S_DATA", str(tmp_path))
    monkeypatch.setitem(datasets.SHA256, "val.de.gz", hashlib.sha256(content).hexdigest())
    monkeypatch.setattr("pooch.HTTPDownloader", lambda: lambda _url, file, _: file.write(content))
    return lambda: datasets._fetch("val.de.gz")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660), (0o077, 0o600)])
def test_the_umask_decides_who_may_read_a_download(download, umask, mode):
    before = os.umask(umask)
    try:
        assert stat.S_IMODE(download().stat().st_mode) == mode
    finally:
        os.umask(before)


def test_a_download_that_may_not_be_read_is_not_called_damaged(download, monkeypatch):
    def forbidden(*_, **__):  # chmod would not stop the root user
        raise PermissionError(errno.EACCES, "Permission denied")

    download()
    monkeypatch.setattr("pooch.hashes.file_hash", forbidden)
    with pytest.raises(minis2s.InputError, match=r"cannot get val\.de\.gz: Permission denied"):
        download()
