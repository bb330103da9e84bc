"""A model with its vocabularies: text in, text out."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, astuple, dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from minis2s.arguments import check_fields, checked_list
from minis2s.backend import Array, array_module, device_of
from minis2s.data.batching import sorted_batches
from minis2s.data.examples import MAX_TOKENS, Examples
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError, require_at_least, require_between
from minis2s.model.batch import framed
from minis2s.model.budget import memory_budget, parts_within
from minis2s.model.search import Hypothesis, beam_search, greedy_search
from minis2s.model.seq2seq import Seq2Seq

# Sentences in a batch. On a GPU a step takes about as long for hundreds of sentences as for one.
BATCH_SIZES = {"cpu": 128, "cuda": 512}
LENGTH_PENALTY = 1.0
MAX_BEAM = 1000  # it also limits the hypotheses in a batch, to bound the memory
SPARE_TOKENS = 10  # added to each length limit, so that a very short source has some room too
LARGEST_WEIGHT = 1e15  # past this, sums of products of two weights can overflow float32

T = TypeVar("T")


class Translation(NamedTuple):
    text: str
    log_probability: float  # of its tokens and <eos>
    score: float  # log_probability / (the number of those tokens) ** length_penalty


@dataclass(frozen=True)
class SearchOptions:
    beam: int
    length_penalty: float
    batch_size: int | None  # None: the size that suits the device

    def __post_init__(self) -> None:
        check_fields(self)
        if self.batch_size is not None:
            require_at_least("batch_size", self.batch_size, 1)
        require_between("beam", self.beam, 1, MAX_BEAM)
        require_between("length_penalty", self.length_penalty, 0, 10)


@dataclass
class Translator:
    model: Seq2Seq
    source_vocab: Vocabulary
    target_vocab: Vocabulary
    length_ratio: float = 2.0  # n source tokens get at most length_ratio · n + 10 target tokens

    @property
    def default_batch_size(self) -> int:
        return BATCH_SIZES[device_of(self.model.params.flat)]

    def translate(
        self,
        sentences: Iterable[str],
        *,
        beam: int = 1,
        length_penalty: float = LENGTH_PENALTY,
        batch_size: int | None = None,
    ) -> list[str]:
        """One translation for each sentence, in order. A blank sentence stays blank."""
        options = SearchOptions(beam, length_penalty, batch_size)
        if options.beam > 1:
            lists = self.n_best(sentences, **asdict(options))
            return [found[0].text if found else "" for found in lists]
        batch_size = options.batch_size or self.default_batch_size
        outputs = self._search(sentences, batch_size, 1, partial(greedy_search, self.model))
        return [self.target_vocab.decode(ids) for ids in outputs]

    def n_best(
        self,
        sentences: Iterable[str],
        *,
        beam: int = 5,
        length_penalty: float = LENGTH_PENALTY,
        batch_size: int | None = None,
    ) -> list[list[Translation]]:
        """Up to `beam` different translations for each sentence, the best first.

        A blank sentence has none.
        """
        beam, length_penalty, batch_size = astuple(SearchOptions(beam, length_penalty, batch_size))
        search = partial(beam_search, self.model, beam=beam, length_penalty=length_penalty)
        batch_size = min(batch_size or self.default_batch_size, max(1, MAX_BEAM // beam))
        lists = self._search(sentences, batch_size, beam, search)
        return [self._distinct(hypotheses) for hypotheses in lists]

    def require_usable_weights(self) -> None:
        """A NaN makes every score NaN, and a search would then end at once, with no words."""
        params = self.model.params
        if _is_usable(params.flat):
            return
        name = next(name for name, tensor in params.items() if not _is_usable(tensor))
        raise InputError(
            f"the model is broken: {name} holds {float(abs(params[name]).max()):.2g}. "
            "If its training diverged, train it again with a lower --lr"
        )

    def length_limit(self, source: Sequence[int]) -> int:
        return math.ceil(self.length_ratio * len(source)) + SPARE_TOKENS

    def _distinct(self, hypotheses: list[Hypothesis]) -> list[Translation]:
        """Subwords can spell one text in several ways, of which the first is the best."""
        by_text: dict[str, Translation] = {}
        for ids, log_probability, score in hypotheses:
            text = self.target_vocab.decode(ids)
            by_text.setdefault(text, Translation(text, log_probability, score))
        return list(by_text.values())

    def _search(
        self,
        sentences: Iterable[str],
        batch_size: int,
        beam: int,
        search: Callable[..., list[list[T]]],
    ) -> list[list[T]]:
        """Search batches of similar length, and put the results back in order."""
        if isinstance(sentences, str):
            raise InputError("expected a list of sentences: put a single one in brackets")
        sentences = checked_list("sentences", sentences, "a list of strings")
        self.require_usable_weights()
        sources = [self.source_vocab.encode(sentence) for sentence in sentences]
        lengths = [len(source) for source in sources]
        if (longest := max(lengths, default=0)) > MAX_TOKENS:
            raise InputError(
                f"sentence {lengths.index(longest)} has {longest:,} tokens, and the limit is "
                f"{MAX_TOKENS:,}: split it"
            )
        results: list[list[T]] = [[] for _ in sources]
        for indices in self._batches(sources, batch_size, beam):
            batch = [sources[k] for k in indices]
            found = search(batch, [self.length_limit(source) for source in batch])
            for k, result in zip(indices, found, strict=True):
                results[k] = result
        return results

    def _batches(self, sources: list[list[int]], batch_size: int, beam: int) -> Iterator[list[int]]:
        """The indices of the sources that are not blank, in batches that fit the memory budget."""
        budget = memory_budget(array_module(self.model.params.flat))
        # A search keeps no past steps. One step of it needs as much as a target of `beam` tokens.
        dummy_target = np.zeros(1 + beam)
        for indices in sorted_batches([len(source) for source in sources], batch_size):
            if indices := [k for k in indices if sources[k]]:
                batch = framed([sources[k] for k in indices])
                targets = [dummy_target] * len(indices)
                for part in parts_within(budget, self.model.config, batch, targets):
                    yield [indices[k] for k in part]


def _is_usable(weights: Array) -> bool:
    return float(weights.min()) > -LARGEST_WEIGHT and float(weights.max()) < LARGEST_WEIGHT


def fit_length_ratio(examples: Examples) -> float:
    """The smallest ratio, from 2 up, whose length limit allows 99.9% of these targets."""
    needed = [(target - SPARE_TOKENS) / source for target, source in examples.lengths()]
    return max(2.0, float(np.quantile(needed, 0.999, method="higher")))
