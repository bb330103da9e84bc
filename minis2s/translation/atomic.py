"""Replace a file so that a crash, at any moment, leaves the old one or the new one whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to: in a folder of its own, since safetensors adds temporary files."""
    staging = path.with_name(f".{path.name}.partial")
    try:
        staging.mkdir(exist_ok=True)
        (staged := staging / path.name).touch()
        usual_mode = staged.stat().st_mode  # safetensors would let only the owner read the file
        yield staged
        staged.chmod(usual_mode)
        _flush(staged, os.O_RDWR)
        staged.replace(path)
        if os.name == "posix":
            _flush(path.parent, os.O_RDONLY)  # the rename itself
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
