"""Every option of a training run, the presets, and what the data changes in them."""

from dataclasses import dataclass, fields, replace
from typing import Any

from minis2s.backend import choose_device
from minis2s.data.corpus import Corpus
from minis2s.data.datasets import TASKS
from minis2s.data.examples import Examples
from minis2s.data.text_kinds import are_short_strings
from minis2s.data.vocabulary import TOKENIZERS
from minis2s.diagnosis.bugs import BUGS
from minis2s.errors import InputError, option, require_between, require_one_of
from minis2s.model.config import Architecture, ModelConfig
from minis2s.model.weights import Layout, count_entries
from minis2s.training.optimizers import OPTIMIZERS, SCHEDULES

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
    """Each field is an option of the command. The defaults are the `classic` preset."""

    epochs: int = option(10, "passes over the training pairs", least=1)
    max_steps: int | None = option(None, "stop at step N; 0 saves the initial weights", least=0)
    patience: int = option(0, "stop after N epochs without improvement; 0 for never", least=0)
    keep_last: bool = option(False, "keep the last epoch's weights, whatever their loss")
    batch_size: int = option(128, "pairs per batch", least=1)
    similar_lengths: bool = option(False, "batch pairs by length")
    unigram_bias: bool = option(False, "start the output bias at the tokens' log frequencies")
    teacher_forcing: float = option(0.5, "probability of feeding the decoder the true token")
    label_smoothing: float = option(0.0, "amount of label smoothing", least=0)
    optimizer: str = option("adam", "the rule that updates the weights", choices=OPTIMIZERS)
    lr: float = option(0.001, "learning rate", least=0)
    schedule: str = option("constant", "how the learning rate changes", choices=SCHEDULES)
    clip: float = option(1.0, "limit on the gradient's norm; 0 for none", least=0)
    seed: int = option(0, "seed of the random numbers", least=0)
    graphs: bool = option(True, "on a GPU, replay the step as a CUDA graph")
    truncate: int = option(0, "truncate BPTT to chunks of N steps; 0 for no cuts", least=0)
    plant: str | None = option(None, "train with a bug from gradcheck --help", choices=BUGS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.label_smoothing >= 1:
            raise InputError(f"label_smoothing must be below 1, not {self.label_smoothing}")
        if self.lr == 0:
            raise InputError("lr must be above 0, or nothing is learned")
        require_between("teacher_forcing", self.teacher_forcing, 0, 1)

    def with_options(self, options: dict[str, Any]) -> "Recipe":
        """Override some fields. `embedding` and `tokenizer` set whichever side is not given."""
        options = dict(options)
        for both in options.keys() & BOTH_SIDES:
            value = options.pop(both)
            options = {f"source_{both}": value, f"target_{both}": value, **options}
        if unknown := options.keys() - {field.name for field in fields(self)}:
            raise InputError(f"there is no training option {', '.join(sorted(unknown))}")
        if str(options.get("attention")) == "none" and self.attention != "none":
            # A preset's tied weights rely on the width of attention's output.
            options.setdefault("tie_weights", False)
        return replace(self, **options)

    def model_config(self, source_size: int, target_size: int) -> ModelConfig:
        shape = self.architecture()
        return ModelConfig(source_vocab_size=source_size, target_vocab_size=target_size, **shape)


def device_for(asked: str, config: ModelConfig, recipe: Recipe, pairs: Examples) -> tuple[str, str]:
    """Steps that are already done count too, so an interrupted run resumes on the same device."""
    epochs: float = recipe.epochs
    if recipe.max_steps is not None:
        epochs = min(epochs, recipe.max_steps * recipe.batch_size / len(pairs))
    tokens = PASSES * epochs * pairs.tokens_of_one_side()
    return choose_device(asked, count_entries(Layout(config).shapes), tokens)


# Unlike `classic`, the others keep the text whole, and always feed the decoder the true token.
MODERN = {"tokenizer": None, "lowercase": False, "min_count": 1, "teacher_forcing": 1.0}
PRESETS = {
    "classic": Recipe(),
    "tiny": Recipe(
        layers=1,
        hidden=128,
        source_embedding=64,
        target_embedding=64,
        embedding_range=1.0,  # from ±0.08, a short run is slow to notice the source at all
        dropout=0.0,
        lr=0.005,
        schedule="cooldown",
        batch_size=64,
        epochs=20,
    ).with_options(MODERN),
    "attention": Recipe(
        layers=1,
        hidden=256,
        embedding_range=0.15,
        embedding_scale=4.0,
        bidirectional=True,
        attention="dot",
        tie_weights=True,
        dropout=0.3,
        unigram_bias=True,
        label_smoothing=0.1,
        lr=0.002,
        schedule="trapezoid",
        batch_size=64,
        similar_lengths=True,
        epochs=16,
    ).with_options(MODERN),
}
DEFAULT_PRESETS = dict.fromkeys(TASKS, "tiny") | {"multi30k": "classic", None: "attention"}

# What each named data set changes in a preset.
DATASET_OPTIONS: dict[tuple[str | None, str], dict[str, Any]] = {
    ("dates", "tiny"): {"epochs": 2, "batch_size": 48, "lowercase": True},
    ("addition", "tiny"): {"epochs": 8},
    ("reverse", "tiny"): {"epochs": 3},
    ("multi30k", "tiny"): {"epochs": 5, "lowercase": True, "min_count": 2},
    ("multi30k", "attention"): {"lowercase": True},
}

FEW_PAIRS = 10_000  # with fewer than this, `attention` takes a smaller model
ENOUGH_FOR_TWO_LAYERS = 2_500  # short strings; with far fewer, a second layer does harm
# A small file needs more epochs to make enough steps: as many as show the model this many pairs.
PAIRS_TO_SEE = 30_000
SHORT_STRINGS_TO_SEE = 40_000
FEWEST_EPOCHS, MOST_EPOCHS = 30, 100


def choose_preset(asked: str | None, dataset: str | None, options: dict[str, Any]) -> str:
    """Also refuse an option that is bad under every preset, such as a dropout of 2."""
    preset = DEFAULT_PRESETS[dataset] if asked is None else asked
    require_one_of("preset", preset, PRESETS)
    lenient = Recipe(attention="dot")  # with attention, tied weights fit any widths
    for name, value in options.items():
        lenient.with_options({name: value})
    return preset


def preset_recipe(preset: str, dataset: str | None, training: Corpus) -> Recipe:
    recipe = PRESETS[preset].with_options(DATASET_OPTIONS.get((dataset, preset), {}))
    if dataset in TASKS:
        recipe = recipe.with_options({"tokenizer": "char"})
    count = len(training.pairs)
    if preset != "attention" or count >= FEW_PAIRS:
        return recipe

    are_short = are_short_strings(training.sources(), training.targets())
    epochs = (SHORT_STRINGS_TO_SEE if are_short else PAIRS_TO_SEE) // count
    recipe = replace(recipe, epochs=min(max(FEWEST_EPOCHS, epochs), MOST_EPOCHS))
    recipe = replace(recipe, hidden=128, source_embedding=128, target_embedding=128)
    recipe = replace(recipe, embedding_range=0.25, batch_size=32, lr=0.004)
    if are_short:  # such as words and their phones
        # When it copies a long word, additive attention skips fewer letters than `dot`.
        recipe = replace(recipe, attention="additive", hidden=192, dropout=0.4, label_smoothing=0.2)
        # The validation loss soon rises, as the model grows sure of a few wrong answers. But the
        # number of right answers goes on rising, until the learning rate has fallen to 0.
        recipe = replace(recipe, keep_last=True)
    if are_short and count >= ENOUGH_FOR_TWO_LAYERS:
        recipe = replace(recipe, layers=2, hidden=160, dropout=0.3, epochs=24)
    return recipe
