"""Write a file whole or not at all: a crash or a full disk leaves the old file as it was."""

import errno
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DEVICE_FOLDERS = (Path("/dev"), Path("/dev/fd"))
# How a file system, such as a shared or a USB drive, says that it has no fsync.
FORBIDDEN = (errno.EPERM, errno.EACCES, errno.EBADF)
UNKNOWN = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)
PATIENCE, PAUSE = 10, 0.02  # seconds: the wait for a file that is open, and between two tries


@contextmanager
def replacing(path: Path, patience: float = PATIENCE) -> Iterator[Path]:
    """Yield a path to write to: in a folder of its own, since safetensors adds temporary files."""
    if path.parent in DEVICE_FOLDERS or path.is_fifo():  # such as /dev/stdout, which must stay
        yield path
        return
    staging = path.parent / f".{path.name}.partial"
    try:
        staging.mkdir(exist_ok=True)
        (staged := staging / path.name).touch()
        usual_mode = staged.stat().st_mode  # safetensors would let only the owner read the file
        yield staged
        with suppress(OSError):  # not every file system has modes
            staged.chmod(usual_mode)
        _flush(staged, os.O_RDWR)
        rename(staged, path, patience)
        _flush(path.parent, os.O_RDONLY)  # the rename itself
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def rename(new: Path, path: Path, patience: float = PATIENCE) -> None:
    """Windows refuses to replace a file while another program reads it, so try for a while."""
    for _ in range(round(patience / PAUSE)):
        try:
            return os.replace(new, path)
        except PermissionError:
            time.sleep(PAUSE)
    raise PermissionError(f"another program has {path.name} open, or it is read-only")


def _flush(path: Path, flags: int) -> None:
    try:
        descriptor = os.open(path, flags)  # Windows cannot open a folder
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in FORBIDDEN + UNKNOWN:
            raise
