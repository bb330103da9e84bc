"""Show training: a bar on a terminal, and plain lines anywhere else."""

from collections.abc import Iterable

from minis2s.cli.output import progress_bar, say
from minis2s.training.trainer import Progress, Validated
from minis2s.translation.scores import perplexity


def show_training(events: Iterable[Progress | Validated], done: int, steps: int) -> None:
    with progress_bar("training", at_once=True) as show:
        for event in events:
            if isinstance(event, Validated):
                say(_validated(event))
            else:
                place = f"step {event.step:,} of {steps:,}"
                show((event.step - done) / (steps - done), _status(event), place)


def _status(progress: Progress) -> str:
    if progress.train_loss is None:
        return "initial weights"
    rate = progress.tokens / progress.train_seconds
    return f"epoch {progress.epoch}: loss {progress.train_loss:.3f}, {rate:,.0f} tokens/s"


def _validated(event: Validated) -> str:
    return (
        f"{_status(event.progress)}; validation loss {event.valid_loss:.3f}, "
        f"perplexity {perplexity(event.valid_loss):.5g}{' (best)' if event.best else ''}"
    )
