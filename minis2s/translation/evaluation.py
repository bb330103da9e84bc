"""Score a model on a data set, a file or a list of pairs."""

from collections.abc import Sequence
from typing import Any

from minis2s.backend import choose_device
from minis2s.data.datasets import Data, PathLike, checked_data, load_split
from minis2s.data.examples import encode_corpus
from minis2s.data.reading import ReadOptions
from minis2s.errors import require_one_of
from minis2s.translation import scores
from minis2s.translation.placing import choose_for_scoring, moved
from minis2s.translation.translator import LENGTH_PENALTY, SearchOptions, Translator
from minis2s.translation.weight_files import as_translator

SPLITS = ("valid", "test")


def evaluate(
    run: PathLike | Translator,
    data: Data,
    *,
    split: str = "test",
    beam: int = 1,
    length_penalty: float = LENGTH_PENALTY,
    batch_size: int | None = None,
    device: str = "cpu",
    encoding: str = "UTF-8",
    format: str | None = None,
    columns: Sequence[str | int] | None = None,
    header: bool | None = None,
) -> dict[str, Any]:
    """Do what `minis2s evaluate --json` does, silently, and return the scores.

    `split` is for a named data set. `device` is for a path: a translator stays where it is.
    """
    require_one_of("split", split, SPLITS)
    search = SearchOptions(beam, length_penalty, batch_size)
    reading = ReadOptions(encoding, format, columns, header)
    translator = as_translator(run, choose_device(device).device)
    corpus = load_split(checked_data("data", data), split, reading)
    corpus, examples = encode_corpus(corpus, translator.source_vocab, translator.target_vocab)
    if translator is not run:
        choice = choose_for_scoring(device, translator, examples, search.beam)
        translator = moved(translator, choice.device)
    return scores.evaluate(translator, corpus.pairs, examples, search)
