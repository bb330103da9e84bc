"""From DATA and options to a trainer. All that can be wrong with the input shows up here."""

from pathlib import Path
from typing import Any

from minis2s.backend import choose_device
from minis2s.data.datasets import Data, PathLike, checked_data
from minis2s.data.reading import ReadOptions
from minis2s.errors import checked
from minis2s.training import run_folder
from minis2s.training.job import Job, Prepared
from minis2s.training.resume import resume_run
from minis2s.training.start import start_run
from minis2s.translation.translator import Translator


def prepare(
    data: Data,
    valid: Data | None,
    preset: str | None,
    device: str,
    options: dict[str, Any],
    reading: ReadOptions | None = None,
    folder: Path | None = None,
    resume: bool = False,
    start_from: PathLike | Translator | None = None,
) -> Prepared:
    """Nothing is written yet. With `resume`, go on from the run in `folder` if there is one."""
    data = checked_data("data", data)
    valid = None if valid is None else checked_data("valid", valid)
    choose_device(device)  # a missing GPU is reported before the data is read
    job = Job(data, valid, preset, device, options, reading or ReadOptions(), start_from)
    if folder is not None:
        saved = run_folder.read_saved(folder) if checked("resume", resume, bool) else None
        if saved:
            return resume_run(job, folder, saved)
        run_folder.require_unused(folder)
    return start_run(job)
