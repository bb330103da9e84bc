"""Show training: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Iterable

from minis2s.training.trainer import Progress, Validated
from minis2s.translation.scores import perplexity

SECONDS_BETWEEN_LINES = 15


def show_training(events: Iterable[Progress | Validated], done: int, steps: int) -> None:
    from tqdm import tqdm

    start = shown = time.monotonic()
    with tqdm(
        initial=done,
        total=steps,
        disable=not sys.stderr.isatty(),
        leave=False,
        dynamic_ncols=True,
        smoothing=0,
        bar_format="{desc} |{bar}| {percentage:.0f}%, {remaining} left",
    ) as bar:
        for event in events:
            now = time.monotonic()
            if isinstance(event, Validated):
                bar.write(_validated(event), file=sys.stderr)
                shown = now
            elif not bar.disable:
                bar.set_description_str(_status(event), refresh=False)
                bar.update()
            elif event.step == done + 1 or now - shown >= SECONDS_BETWEEN_LINES:
                seconds_per_step = (now - start) / (event.step - done)
                left = tqdm.format_interval(seconds_per_step * (steps - event.step))
                line = f"{_status(event)}, step {event.step:,} of {steps:,}, {left} left"
                bar.write(line, file=sys.stderr)
                shown = now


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
