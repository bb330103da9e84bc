"""What a run remembers of its past: a line for each validation, and a sample of its steps."""

from dataclasses import dataclass, field
from typing import Any

from minis2s.training.step import Step

MAX_STEPS_KEPT = 2000  # about one for each pixel of a wide chart

Line = dict[str, Any]


@dataclass
class History:
    log: list[Line] = field(default_factory=list)  # a line for each validation
    steps: list[Line] = field(default_factory=list)  # step 1, and every `stride`-th after it
    stride: int = 1
    best_since: int = 0  # no step before this one can be the best: its weights are not kept

    def __post_init__(self) -> None:
        self.best: Line | None = None  # the line with the lowest validation loss
        self._find_best()

    def add_step(self, step: Step) -> None:
        """When the record is full, every other entry goes, so it always spans the whole run."""
        if (step.step - 1) % self.stride == 0:
            names = "step", "loss", "gradient_norm", "learning_rate"
            self.steps.append({name: getattr(step, name) for name in names})
        if len(self.steps) > MAX_STEPS_KEPT:
            self.stride *= 2
            self.steps = [kept for kept in self.steps if (kept["step"] - 1) % self.stride == 0]

    def add_validation(self, line: Line) -> None:
        self.log.append(line)
        if self.best is None or line["valid_loss"] < self.best["valid_loss"]:
            self.best = line

    def drop_last_validation(self) -> None:
        self.log.pop()
        self._find_best()

    def forget_best_before(self, step: int) -> None:
        self.best_since = step
        self._find_best()

    def _find_best(self) -> None:
        candidates = [line for line in self.log if line["step"] >= self.best_since]
        self.best = min(candidates, key=lambda line: line["valid_loss"], default=None)
