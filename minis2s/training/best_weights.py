"""Keep `model.safetensors` at the best weights: as a rule, those of the lowest validation loss."""

import shutil
from pathlib import Path

from minis2s.atomic import replacing
from minis2s.training.trainer import Trainer
from minis2s.translation import weight_files
from minis2s.translation.weight_files import BEST, LostFileError

# A stop at `max_steps` validates inside an epoch, and those weights may be the best. A resumed run
# drops that validation, and so needs the weights that it displaced.
DISPLACED = ".displaced.safetensors"


def keep_best(folder: Path, trainer: Trainer) -> None:
    """Until there is a validation, the latest weights are the best that we know."""
    best, step, displaced = trainer.history.best, trainer.progress.step, folder / DISPLACED
    if best and best["step"] != step:
        if displaced.exists():
            displaced.replace(folder / BEST)
        return

    may_be_dropped = len(trainer.history.log) > 1 and not trainer.ends_an_epoch(step)
    if may_be_dropped and not displaced.exists() and opens(folder / BEST):
        with replacing(displaced) as staged:
            shutil.copyfile(folder / BEST, staged)
    weight_files.save(trainer.translator, folder / BEST)
    if not may_be_dropped:
        displaced.unlink(missing_ok=True)


def replace_lost(folder: Path, trainer: Trainer) -> str:
    """If the best weights cannot be written again, make the latest the best. Say which it is."""
    best, step = trainer.history.best, trainer.progress.step
    problem = f"{folder / BEST} was missing or damaged"
    if best is None or best["step"] == step:
        return f"{problem}, and is restored from the saved state"
    if (folder / DISPLACED).exists():
        return f"{problem}, and is restored from a copy"
    trainer.history.forget_best_before(step)
    return (
        f"{problem}, so the best weights are lost: those of epoch {best['epoch']}, with a "
        f"validation loss of {best['valid_loss']:.4f}. The latest weights, of step {step:,}, take "
        "their place"
    )


def opens(path: Path) -> bool:
    """False if the file is lost. One that may be whole, but cannot be read, is an InputError."""
    try:
        with weight_files.open_file(path):
            return True
    except LostFileError:
        return False
