"""Every option of a training run. The command line makes its options from these fields."""

from dataclasses import dataclass, fields, replace
from typing import Any

from minis2s.backend import Choice, choose_device
from minis2s.data.examples import Examples
from minis2s.data.tokenizers import TOKENIZERS
from minis2s.diagnosis.bugs import BUGS
from minis2s.errors import InputError, option, require_between
from minis2s.model.config import Architecture, ModelConfig
from minis2s.model.weights import Layout, count_entries
from minis2s.training.optimizers import OPTIMIZERS, SCHEDULES
from minis2s.translation.scores import tokens_of_one_side

BOTH_SIDES = ("embedding", "tokenizer")  # each of these sets its source_ and its target_ option
PASSES = 3  # a backward pass costs twice as much as a forward pass


@dataclass(frozen=True, kw_only=True)
class TextOptions:
    """How text becomes ids. None stands for whatever suits the text."""

    source_tokenizer: str | None = option("word", "how the source is split", choices=TOKENIZERS)
    target_tokenizer: str | None = option("word", "how the target is split", choices=TOKENIZERS)
    lowercase: bool = option(True, "convert the text to lower case")
    reverse_source: bool = option(False, "the encoder reads the source from its last token")
    min_count: int = option(2, "tokens seen fewer times become <unk>; not for subwords", least=1)
    subwords: int | None = option(None, "size of each subword vocabulary", least=1)


@dataclass(frozen=True, kw_only=True)
class Recipe(Architecture, TextOptions):
    """The defaults are the `classic` preset."""

    epochs: int = option(10, "passes over the training pairs", least=1)
    max_steps: int | None = option(None, "stop at step N; 0 saves the initial weights", least=0)
    patience: int = option(0, "stop after N epochs without improvement; 0 for never", least=0)
    keep_last: bool = option(False, "keep the last epoch's weights, whatever their loss")
    batch_size: int = option(128, "pairs per batch", least=1)
    similar_lengths: bool = option(False, "batch pairs by length")
    unigram_bias: bool = option(False, "start the output bias at the tokens' log frequencies")
    teacher_forcing: float = option(0.5, "probability of feeding the decoder the true token")
    label_smoothing: float = option(0.0, "amount of label smoothing")
    optimizer: str = option("adam", "the rule that updates the weights", choices=OPTIMIZERS)
    lr: float = option(0.001, "learning rate", least=0)
    schedule: str = option("constant", "how the learning rate changes", choices=SCHEDULES)
    clip: float = option(1.0, "limit on the gradient's norm; 0 for none", least=0)
    seed: int = option(0, "seed of the random numbers", least=0)
    graphs: bool = option(True, "on a GPU, replay the step as a CUDA graph")
    truncate: int = option(0, "truncate BPTT to chunks of N steps; 0 for no cuts", least=0)
    plant: str | None = option(None, "train with a bug from gradcheck --help", choices=BUGS)

    def __post_init__(self) -> None:
        if self.clip is None:
            object.__setattr__(self, "clip", 0)
        super().__post_init__()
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
        for both in BOTH_SIDES:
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


def choose_for_training(
    asked: str, config: ModelConfig, recipe: Recipe, examples: Examples
) -> Choice:
    """Steps that are already done count too, so an interrupted run resumes on the same device."""
    epochs: float = recipe.epochs
    if recipe.max_steps is not None:
        epochs = min(epochs, recipe.max_steps * recipe.batch_size / len(examples))
    tokens = PASSES * epochs * tokens_of_one_side(examples)
    return choose_device(asked, count_entries(Layout(config).shapes), tokens)


def check_each_option(options: dict[str, Any]) -> None:
    """Refuse an option that is bad under every preset, such as a dropout of 2.

    Whether the options fit together shows only when they are applied to their own preset.
    """
    lenient = Recipe(attention="dot")  # with attention, tied weights fit any widths
    for name, value in options.items():
        lenient.with_options({name: value})
