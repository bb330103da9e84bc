"""How good a model is: losses on given targets, and scores of its own translations."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from minis2s.backend import array_module, choose_device
from minis2s.data.datasets import Data, PathLike, checked_data, dataset_name, load_split
from minis2s.data.examples import Examples, encode_corpus, sorted_batches
from minis2s.data.reading import ReadOptions
from minis2s.data.text_kinds import is_chinese, lacks_word_spaces
from minis2s.data.vocabulary import normalize
from minis2s.errors import if_out_of_memory, require_one_of, warn
from minis2s.model.batch import framed
from minis2s.model.budget import memory_budget, parts_within
from minis2s.model.search import Progress, ignore, part_of
from minis2s.model.seq2seq import Seq2Seq
from minis2s.symbols import UNK
from minis2s.translation.translator import Search, SearchOptions, Translator, memory_advice, moved
from minis2s.translation.weight_files import as_translator

SPLITS = ("valid", "test")
LOSS_PASSES = 2  # one for each perplexity; a search costs a pass for each place in its beam
LONGEST_NGRAM = 4  # BLEU counts n-grams of up to this many tokens

Say = Callable[[str], object]  # shows a note
References = list[list[str]]  # one or more for each source


def evaluate(run: PathLike | Translator, data: Data, **options: Any) -> dict[str, Any]:
    """Return the scores that `minis2s evaluate --json` prints.

    `options` are the command's, with underscores: `split="valid", beam=5, columns=["de", "en"]`.
    `device` is for a path, and is "cpu" by default. A translator stays where it is.
    """
    return score(run, checked_data("data", data), options, ignore, ignore)


def score(
    run: PathLike | Translator, data: list[Any], options: dict[str, Any], say: Say, show: Progress
) -> dict[str, Any]:
    """The losses are over all pairs, and the translations' scores over the distinct sources."""
    split, device = options.pop("split", None), options.pop("device", "cpu")
    if split is not None:
        require_one_of("split", split, SPLITS)
    reading, searching = ReadOptions.take_from(options), SearchOptions(**options)
    translator = as_translator(run, choose_device(device)[0])
    source_vocab, target_vocab = translator.source_vocab, translator.target_vocab
    corpus = load_split(data, split or "test", reading.after(translator.training_file))
    if split and not dataset_name(data):
        warn(f"only a named data set has splits, so --split {split} is ignored: all pairs count")
    corpus, examples = encode_corpus(corpus, source_vocab, target_vocab)
    notes, warnings = corpus.messages()
    for note in notes:
        say(note)
    for warning in warnings:
        warn(warning)
    passes = LOSS_PASSES + searching.beam
    if translator is not run:
        weights = translator.model.params.flat.size
        device, note = choose_device(device, weights, passes * examples.tokens_of_one_side())
        translator = moved(translator, device)
        say(note)

    search = Search(translator, searching, in_parts=False)
    with if_out_of_memory(memory_advice(min(search.batch_size, len(examples)))):
        loss_of = partial(mean_loss, translator.model, examples, search.batch_size)
        loss = loss_of(forcing=1, show=part_of(show, 0, 1, passes))
        free_loss = loss_of(forcing=0, show=part_of(show, 1, 1, passes))

    # Pairs whose sources are the same text to the model are one source with several references.
    targets, first_places = defaultdict(list), dict[str, str]()
    for (text, target), line in zip(corpus.pairs, corpus.lines, strict=True):
        source = normalize(text, source_vocab.lowercase)
        targets[source].append(target)
        first_places.setdefault(source, f"{corpus.unit} {line}")
    references = [list(dict.fromkeys(texts)) for texts in targets.values()]  # each one once
    search.show_progress = part_of(show, LOSS_PASSES, searching.beam, passes)
    search.places = list(first_places.values())
    hypotheses = search.translate(list(targets))

    tokens, unknown = len(examples.ids(1)), int((examples.ids(1) == UNK).sum())
    if unknown:
        problem = f"the model does not know {unknown:,} of {tokens:,} tokens of the references"
        warn(f"{problem}. The loss counts them as <unk>, so the perplexity looks better than it is")
    source_ids = np.array([k for source in targets for k in source_vocab.encode(source)])
    return {
        "pairs": len(examples),
        "sources": len(references),
        "tokens": tokens + len(examples),  # with each <eos>
        "source_unknown": source_vocab.unknown_share(list(targets), source_ids),
        "target_unknown": target_vocab.unknown_share(corpus.targets(), examples.ids(1)),
        "cut": search.cut,
        "loss": loss,
        "perplexity": perplexity(loss),
        "free_running_perplexity": perplexity(free_loss),
        **text_scores(hypotheses, references, target_vocab.lowercase),
    }


def mean_loss(
    model: Seq2Seq, examples: Examples, batch_size: int, forcing: int = 1, show: Progress = ignore
) -> float:
    """Cross-entropy per target token, without dropout, at a teacher forcing of 1 or 0."""
    total, tokens, budget = 0.0, 0, memory_budget(array_module(model.params.flat))
    all_tokens = len(examples.ids(1)) + len(examples)  # with each <eos>
    for indices in sorted_batches(examples.lengths(), batch_size):
        sources, targets = zip(*(examples[k] for k in indices), strict=True)
        for part in parts_within(budget, model.config, framed(sources), framed(targets)):
            batch = model.batch([sources[k] for k in part], [targets[k] for k in part])
            noise = model.noise(batch, 0, teacher_forcing=forcing, dropout=False)
            loss = model.forward(batch, noise)[0]
            total += float(loss.total)
            tokens += loss.tokens
            show(tokens / all_tokens)
    return total / tokens


def perplexity(loss: float) -> float:
    return math.exp(min(loss, math.log(sys.float_info.max) - 1))  # JSON has no infinity


def text_scores(hypotheses: list[str], references: References, lowercase: bool) -> dict[str, Any]:
    from sacrebleu.metrics.chrf import CHRF

    matches = sum(
        normalize(hypothesis, lowercase) in [normalize(text, lowercase) for text in texts]
        for hypothesis, texts in zip(hypotheses, references, strict=True)
    )
    bleu = _bleu(references, lowercase)
    return {
        "bleu": _corpus_score(bleu, hypotheses, references),
        "bleu_signature": str(bleu.get_signature()),
        "chrf": _corpus_score(CHRF(lowercase=lowercase), hypotheses, references),
        "exact_match": matches / len(hypotheses),
    }


def _corpus_score(metric: Any, hypotheses: list[str], references: References) -> float:
    """sacreBLEU's own `corpus_score` needs every list of references padded to the longest."""
    statistics = []
    for hypothesis, texts in zip(hypotheses, references, strict=True):
        statistics += metric._extract_corpus_statistics([hypothesis], [[text] for text in texts])
    if len(set(map(len, references))) > 1:
        metric.num_refs = -1  # its signature then says nrefs:var
    return float(metric._aggregate_and_compute(statistics).score)


def _bleu(references: References, lowercase: bool) -> Any:
    """BLEU under which a perfect translation scores 100. The references alone choose it."""
    from sacrebleu.metrics.bleu import BLEU

    def shortest_lengths(tokenizer: str) -> list[int]:
        tokenize = BLEU(tokenize=tokenizer).tokenizer
        return [min(len(tokenize(text).split()) for text in texts) for texts in references]

    tokenizer = "13a"  # sacreBLEU's default: words and punctuation
    all_texts = [text for texts in references for text in texts]
    if lacks_word_spaces(all_texts) or 2 * shortest_lengths(tokenizer).count(1) > len(references):
        tokenizer = "zh" if is_chinese(all_texts) else "char"
    # "Effective order" leaves out each n for which there is no n-gram at all.
    all_short = max(shortest_lengths(tokenizer)) < LONGEST_NGRAM
    # Without `force`, it warns of text that ends in " .", which is how some data sets are written.
    return BLEU(lowercase=lowercase, force=True, tokenize=tokenizer, effective_order=all_short)
