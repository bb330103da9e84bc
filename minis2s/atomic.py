"""Write a file whole or not at all: a crash or a full disk leaves the old file as it was."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DEVICE_FOLDERS = (Path("/dev"), Path("/dev/fd"))
# How a file system, such as a shared or a USB drive, says that it has no chmod or no fsync.
FORBIDDEN = (errno.EPERM, errno.EACCES, errno.EBADF)
UNKNOWN = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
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
        with _if_supported():
            _flush(staged, os.O_RDWR)
        staged.replace(path)
        with _if_supported():  # Windows cannot open a folder
            _flush(path.parent, os.O_RDONLY)  # the rename itself
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def _if_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in FORBIDDEN + UNKNOWN:
            raise


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
