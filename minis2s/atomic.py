"""Write a file whole or not at all: a crash or a full disk leaves the old file as it was."""

import errno
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DEVICE_FOLDERS = (Path("/dev"), Path("/dev/fd"))
# How a file system, such as a shared or a USB drive, says that it has no chmod or no fsync.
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
        with _if_supported():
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


@contextmanager
def _if_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in FORBIDDEN + UNKNOWN:
            raise


@_if_supported()  # Windows cannot open a folder
def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
