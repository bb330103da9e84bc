"""The named recipes, and what the data changes in them."""

from typing import Any

from minis2s.data.corpus import Corpus
from minis2s.data.datasets import TASKS
from minis2s.data.text_kinds import are_short_strings
from minis2s.errors import require_one_of
from minis2s.training.recipe import Recipe

PRESETS = {
    "classic": Recipe(),
    "tiny": Recipe(
        layers=1,
        hidden=128,
        source_embedding=64,
        target_embedding=64,
        embedding_range=1.0,  # from ±0.08, a short run is slow to notice the source at all
        dropout=0.0,
        source_tokenizer=None,
        target_tokenizer=None,
        lowercase=False,
        min_count=1,
        teacher_forcing=1.0,
        lr=0.005,
        schedule="cooldown",
        batch_size=64,
        epochs=20,
    ),
    "attention": Recipe(
        layers=1,
        hidden=256,
        embedding_range=0.15,
        embedding_scale=4.0,
        bidirectional=True,
        attention="dot",
        tie_weights=True,
        dropout=0.3,
        source_tokenizer=None,
        target_tokenizer=None,
        lowercase=False,
        min_count=1,
        teacher_forcing=1.0,
        unigram_bias=True,
        label_smoothing=0.1,
        lr=0.002,
        schedule="trapezoid",
        batch_size=64,
        similar_lengths=True,
        epochs=16,
    ),
}

# What each named data set changes in a preset.
DATASET_OPTIONS: dict[tuple[str | None, str], dict[str, Any]] = {
    ("dates", "tiny"): {"epochs": 2, "batch_size": 48, "lowercase": True},
    ("addition", "tiny"): {"epochs": 8},
    ("reverse", "tiny"): {"epochs": 3},
    ("multi30k", "tiny"): {"epochs": 5, "lowercase": True, "min_count": 2},
    ("multi30k", "attention"): {"lowercase": True},
}

# What `attention` changes for fewer pairs than this.
FEW_PAIRS = 10_000
FEW_PAIRS_OPTIONS = {
    "hidden": 128,
    "embedding": 128,
    "embedding_range": 0.25,
    "batch_size": 32,
    "lr": 0.004,
}

# What changes besides, if those few pairs are short strings, such as words and their phones.
SHORT_STRINGS_OPTIONS = {
    "hidden": 192,
    "attention": "additive",  # when it copies a long word, it skips fewer letters than `dot`
    "dropout": 0.4,
    "label_smoothing": 0.2,
    # The validation loss soon rises, as the model grows sure of a few wrong answers. But the
    # number of right answers goes on rising, until the learning rate has fallen to 0.
    "keep_last": True,
}

# This many short strings are enough to train a second layer. With far fewer, it does harm.
ENOUGH_FOR_TWO_LAYERS = 2_500
TWO_LAYERS_OPTIONS = {"layers": 2, "hidden": 160, "dropout": 0.3, "epochs": 24}

# A small file needs more epochs to make enough steps: as many as show the model this many pairs.
PAIRS_TO_SEE = 30_000
SHORT_STRINGS_TO_SEE = 40_000
FEWEST_EPOCHS, MOST_EPOCHS = 30, 100


def default_preset(dataset: str | None) -> str:
    return "attention" if dataset is None else "tiny" if dataset in TASKS else "classic"


def preset_recipe(preset: str, dataset: str | None, training: Corpus) -> Recipe:
    require_one_of("preset", preset, PRESETS)
    options = dict(DATASET_OPTIONS.get((dataset, preset), {}))
    if dataset in TASKS:
        options["tokenizer"] = "char"
    if preset == "attention" and len(training.pairs) < FEW_PAIRS:
        options |= _few_pairs_options(training)
    return PRESETS[preset].with_options(options)


def _few_pairs_options(training: Corpus) -> dict[str, Any]:
    count = len(training.pairs)
    if not are_short_strings(training.sources(), training.targets()):
        return FEW_PAIRS_OPTIONS | {"epochs": _epochs(count, PAIRS_TO_SEE)}
    options = FEW_PAIRS_OPTIONS | SHORT_STRINGS_OPTIONS
    if count >= ENOUGH_FOR_TWO_LAYERS:
        return options | TWO_LAYERS_OPTIONS
    return options | {"epochs": _epochs(count, SHORT_STRINGS_TO_SEE)}


def _epochs(pair_count: int, pairs_to_see: int) -> int:
    epochs = pairs_to_see // pair_count
    return min(max(FEWEST_EPOCHS, epochs), MOST_EPOCHS)
