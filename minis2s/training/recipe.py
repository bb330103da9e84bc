"""Every option of a training run."""

from dataclasses import dataclass, fields, replace
from typing import Any

from minis2s.data.tokenizers import TOKENIZERS
from minis2s.diagnosis.bugs import BUGS
from minis2s.errors import InputError, require_at_least, require_between, require_one_of
from minis2s.model.config import Architecture, ModelConfig
from minis2s.training.optimizers import OPTIMIZERS, SCHEDULES


@dataclass(frozen=True, kw_only=True)
class Recipe(Architecture):
    """The defaults are the `classic` preset."""

    source_tokenizer: str | None = "word"  # None: whichever suits the text
    target_tokenizer: str | None = "word"
    lowercase: bool = True
    min_count: int = 2
    subwords: int | None = None  # on each side; None: by the amount of text

    unigram_bias: bool = False  # the output bias starts at the tokens' log frequencies
    teacher_forcing: float = 0.5
    label_smoothing: float = 0.0
    optimizer: str = "adam"
    lr: float = 0.001
    schedule: str = "constant"
    clip: float = 1.0  # 0: no clipping
    batch_size: int = 128
    similar_lengths: bool = False
    epochs: int = 10
    max_steps: int | None = None
    patience: int = 0  # stop after this many epochs without a better validation loss; 0: never
    keep_last: bool = False  # the last epoch's weights count as the best, whatever their loss
    seed: int = 0
    truncate: int = 0  # no gradient passes between chunks of this many steps; 0: no cuts
    plant: str | None = None  # train with this bug in the backward pass
    graphs: bool = True  # on a GPU, replay the step as a CUDA graph

    def __post_init__(self) -> None:
        if self.clip is None:
            object.__setattr__(self, "clip", 0)
        super().__post_init__()
        for tokenizer in (self.source_tokenizer, self.target_tokenizer):
            if tokenizer is not None:
                require_one_of("tokenizer", tokenizer, TOKENIZERS)
        require_one_of("optimizer", self.optimizer, OPTIMIZERS)
        require_one_of("schedule", self.schedule, SCHEDULES)
        for name in ("min_count", "batch_size", "epochs"):
            require_at_least(name, getattr(self, name), 1)
        for name in ("lr", "clip", "max_steps", "patience", "seed", "truncate"):
            require_at_least(name, getattr(self, name) or 0, 0)
        if self.plant is not None:
            require_one_of("plant", self.plant, BUGS)
        if self.subwords is not None:
            require_at_least("subwords", self.subwords, 1)
        if not 0 <= self.label_smoothing < 1:
            raise InputError(
                f"label_smoothing must be at least 0 and below 1, not {self.label_smoothing}"
            )
        if self.lr == 0:
            raise InputError("lr must be above 0, or nothing is learned")
        require_between("teacher_forcing", self.teacher_forcing, 0, 1)

    def with_options(self, options: dict[str, Any]) -> "Recipe":
        """Override some fields. `embedding` and `tokenizer` set whichever side is not given."""
        options = dict(options)
        for both in ("embedding", "tokenizer"):
            if both in options:
                value = options.pop(both)
                options = {f"source_{both}": value, f"target_{both}": value, **options}
        if unknown := options.keys() - {field.name for field in fields(self)}:
            raise InputError(f"there is no training option {', '.join(sorted(unknown))}")
        if str(options.get("attention")) == "none" and self.attention != "none":
            # A preset's tied weights rely on the width of attention's output.
            options.setdefault("tie_weights", False)
        return replace(self, **options)

    def model_config(self, source_vocab_size: int, target_vocab_size: int) -> ModelConfig:
        return ModelConfig(
            source_vocab_size=source_vocab_size,
            target_vocab_size=target_vocab_size,
            **self.architecture(),
        )


def check_each_option(options: dict[str, Any]) -> None:
    """Refuse an option that is bad under every preset, such as a dropout of 2.

    Whether the options fit together shows only when they are applied to their own preset.
    """
    lenient = Recipe(attention="dot")  # with attention, tied weights fit any widths
    for name, value in options.items():
        lenient.with_options({name: value})
