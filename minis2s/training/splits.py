"""A run's training and validation pairs: split them, describe them, and find them again."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations, product
from typing import Any, NamedTuple

import numpy as np

from minis2s.data.columns import LABEL, UnclearError, role
from minis2s.data.corpus import Corpus, as_typed
from minis2s.data.datasets import Data, load_split
from minis2s.data.examples import MANY_TOKENS, without_long_pairs
from minis2s.data.reading import ReadOptions
from minis2s.data.text_kinds import lacks_word_spaces
from minis2s.errors import InputError
from minis2s.training.trainer import Trainer

HELD_OUT_SHARE = 0.05
HELD_OUT_MOST = 1000  # pairs; more would slow each epoch and tell little more

# Options that read a file as earlier versions did by default. Trying them is safe, since a result
# is used only if it has the very pairs of the run.
OLD_WAYS: list[dict[str, Any]] = [
    {"format": form, "columns": columns, "header": header, "exact_repeats": True}
    for form, columns, header in product(
        (None, "tsv"), (None, (1, 2), ("source", "target")), (None, False)
    )
]
MOST_NAMES_TRIED = 6  # of a file with unclear columns; each pair of them costs a reading

SIDES = ("source", "target")
TOKENS_SHOWN = 40
TOO_MANY_UNKNOWN = 0.5  # to start from a trained model
MANY_UNKNOWN = 0.3  # with a third of its tokens missing, a sentence cannot be guessed
NOTICEABLY_UNKNOWN = 0.05  # about one token in every other sentence

Record = dict[str, Any]  # what a run saves of its data


class Files(NamedTuple):
    data: list[Any]
    valid: Data | None  # None: a share of the training pairs is held out
    reading: ReadOptions

    def load(self) -> tuple[Corpus, Corpus | None]:
        """Return (training, validation). The second is None if it is still to be held out."""
        training = load_split(self.data, "train", self.reading)
        reading = self.reading.after(training.file or self.reading.like)
        return training, load_split(self.valid, "valid", reading) if self.valid else None


class Splits(NamedTuple):
    training: Corpus
    validation: Corpus
    by_source: bool = True  # how `hold_out` chose, if it did

    def record(self) -> Record:
        record: Record = {"by_source": self.by_source}
        record["long_lines"] = list(self.training.skipped.get(MANY_TOKENS, ()))
        for name, corpus in (("training", self.training), ("validation", self.validation)):
            identity = {"pairs": len(corpus.pairs), "sha256": _sha256(corpus)}
            record[name] = {**identity, "reading": corpus.reading}
        return record


def hold_out(corpus: Corpus, seed: int, by_source: bool = True) -> Splits:
    """`by_source` keeps a source's translations together, or learning by heart would pay."""
    count = len(corpus.pairs)
    if count < 2:
        problem = "one pair is too few to hold one out: add pairs, or give --valid"
        raise InputError("; ".join([problem, *corpus.messages()[1]]))
    keys: Sequence[object] = [source.lower() for source in corpus.sources()]
    if not by_source or len(set(keys)) < 2:
        keys = range(count)  # each pair is a group of its own
    sizes = Counter(keys)
    groups = list(sizes)
    shuffled = [groups[k] for k in np.random.default_rng(seed).permutation(len(groups))]

    room = min(max(1, round(count * HELD_OUT_SHARE)), HELD_OUT_MOST)
    chosen = set()
    for group in shuffled:
        if sizes[group] <= room:
            chosen.add(group)
            room -= sizes[group]
    if not chosen:  # every source has more translations than there is room for
        chosen.add(min(shuffled, key=sizes.__getitem__))
    held_out = corpus.select([key in chosen for key in keys])
    return Splits(corpus.select([key not in chosen for key in keys]), held_out, by_source)


def find_again(files: Files, record: Record, seed: int) -> Splits:
    """The pairs of a saved run, read and split as they were when it began."""
    corpora = _readings(files.data, "train", files.reading, record["training"])
    if files.valid:
        splits = _unchanged("training", record, (Splits(corpus, corpus) for corpus in corpora))
        reading = files.reading.after(splits.training.file)
        corpora = _readings(files.valid, "valid", reading, record["validation"])
        return _unchanged("validation", record, (Splits(splits.training, c) for c in corpora))

    corpora = (without_long_pairs(corpus, record.get("long_lines", ())) for corpus in corpora)
    rules = [record["by_source"]] if "by_source" in record else [True, False]
    splits = _unchanged("training", record, (hold_out(c, seed, r) for c in corpora for r in rules))
    return _unchanged("validation", record, [splits])


def _readings(data: Data, split: str, usual: ReadOptions, record: Record) -> Iterator[Corpus]:
    """The data in each way in which the run may have read it. An older run did not record that."""
    is_old = "reading" not in record
    ways = [{}, *OLD_WAYS] if is_old else [record["reading"], {}]
    refusals = []
    for way in ways:
        try:
            corpus = load_split(data, split, ReadOptions(**way | usual.given()) if way else usual)
        except InputError as error:
            refusals.append(error)
            if is_old and not way and isinstance(error, UnclearError):
                likely = [name for name in error.names if role(name) or LABEL.fullmatch(name)]
                names = dict.fromkeys([*likely[:MOST_NAMES_TRIED], *error.names[:2]])
                named = {"header": True, "exact_repeats": True}
                ways[1:1] = [named | {"columns": pair} for pair in permutations(names, 2)]
            continue
        if is_old and way and "columns" in corpus.reading:
            form, columns, header = (corpus.reading[k] for k in ("format", "columns", "header"))
            flags = "--format", form, "--columns", *columns, "--header" if header else "--no-header"
            warning = f"a new run would read {corpus.name} differently, or refuse it. "
            warning += f"This run goes on as it began, with {as_typed(*flags)}"
            corpus = corpus._replace(warnings=[*corpus.warnings, warning])
        yield corpus
    if len(refusals) == len(ways):
        raise refusals[0]


def _unchanged(name: str, record: Record, candidates: Iterable[Splits]) -> Splits:
    """The first candidate in which this split has the very pairs that the run began with."""
    counts = []
    for splits in candidates:
        corpus = getattr(splits, name)
        if _sha256(corpus) == record[name]["sha256"]:
            return splits
        counts.append(len(corpus.pairs))
    how = f"there were {record[name]['pairs']:,} pairs, and there are now {counts[0]:,}"
    if counts[0] == record[name]["pairs"]:
        how = "there are as many pairs as before, but their text or order differs"
    advice = "Give the files that the run began with, and the same --valid and options to read them"
    raise InputError(f"cannot resume: the {name} data has changed: {how}. {advice}")


def _sha256(corpus: Corpus) -> str:
    digest = hashlib.sha256()
    for source, target in corpus.pairs:
        digest.update(f"{source}\t{target}\n".encode())
    return digest.hexdigest()


def summarize(splits: Splits, trainer: Trainer, from_a_model: bool) -> tuple[list[str], list[str]]:
    """Return (notes, warnings) on the pairs, which the trainer holds as ids."""
    training, validation = splits.training, splits.validation
    vocabularies = trainer.translator.source_vocab, trainer.translator.target_vocab
    both = zip(training.messages(), validation.messages(), strict=True)
    notes, warnings = (list(dict.fromkeys(first + second)) for first, second in both)  # each once
    notes += _counts(training, validation)
    for k in sorted({0, len(training.pairs) // 2}):
        for side, vocabulary, ids in zip(SIDES, vocabularies, trainer.training[k], strict=True):
            tokens = [json.dumps(vocabulary.tokens[n], ensure_ascii=False) for n in ids]
            more = " ..." if len(ids) > TOKENS_SHOWN else ""
            notes.append(f"example {side}: {' '.join(tokens[:TOKENS_SHOWN])}{more}")

    for k, (side, vocabulary) in enumerate(zip(SIDES, vocabularies, strict=True)):
        texts, held_out = ([pair[k] for pair in corpus.pairs] for corpus in (training, validation))
        in_training = vocabulary.unknown_share(texts, trainer.training.ids(k))
        in_validation = vocabulary.unknown_share(held_out, trainer.validation.ids(k))
        size = f"{len(vocabulary):,} ({vocabulary.tokenizer})"
        shares = f"{in_training:.1%} in training, {in_validation:.1%} in validation"
        notes.append(f"{side} vocabulary: {size}; unknown tokens: {shares}")
        if from_a_model:
            advice = "train a new model without --from"
            unknown = f"of the {side} tokens are unknown to the model, which cannot learn them"
            if in_training >= TOO_MANY_UNKNOWN:
                raise InputError(f"{training.name}: half or more {unknown}: {advice}")
            if in_training > NOTICEABLY_UNKNOWN or in_validation > MANY_UNKNOWN:
                warnings.append(f"some {unknown}. If they matter, {advice}")
        elif vocabulary.tokenizer in ("word", "space"):
            advice = f"try --{side}-tokenizer char, or subword"
            if lacks_word_spaces(texts):
                warnings.append(f"the {side} text has no spaces between its words: {advice}")
            elif max(in_training, in_validation) > MANY_UNKNOWN:
                warnings.append(f"many {side} tokens are unknown: {advice}")
    return notes, warnings


def _counts(training: Corpus, validation: Corpus) -> Iterator[str]:
    """What validation shares with training makes its loss look better than it is."""
    yield f"pairs: {len(training.pairs):,} for training, {len(validation.pairs):,} for validation"
    sources = {source.lower() for source in validation.sources()}
    related = {pair for pair in training.pairs if pair[0].lower() in sources}
    same_pair = sum(pair in related for pair in validation.pairs)
    yield f"validation pairs that also occur in training: {same_pair:,}"
    shared = {source.lower() for source, _ in related}
    if (same_source := sum(text.lower() in shared for text in validation.sources())) > same_pair:
        yield f"validation pairs whose source also occurs in training: {same_source:,}"
