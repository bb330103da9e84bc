"""Measure a model's perplexity, BLEU, chrF and exact matches."""

import argparse
import json

from minis2s.backend import choose_device
from minis2s.cli.common import (
    RUN_HELP,
    Parser,
    add_cell_file,
    add_data,
    add_device,
    add_json,
    add_search_options,
    reading_options,
    search_options,
)
from minis2s.cli.output import progress_bar, say
from minis2s.data.datasets import dataset_name, load_split
from minis2s.data.examples import encode_corpus
from minis2s.translation.scores import SPLITS, score, scoring_work
from minis2s.translation.translator import Search, moved
from minis2s.translation.weight_files import load

TABLE = """\
pairs                    {pairs:,}
distinct sources         {sources:,}
target tokens            {tokens:,}
unknown tokens           {source_unknown:.1%} of the sources, {target_unknown:.1%} of the targets
cut at the length limit  {cut:,}
loss                     {loss:.4f}
perplexity               {perplexity:.2f}
free-running perplexity  {free_running_perplexity:.2f}
BLEU                     {bleu:.2f}  ({bleu_signature})
chrF                     {chrf:.2f}
exact matches            {exact_match:.1%}"""


def add_arguments(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    add_data(parser)
    parser.add_argument(
        "--split", choices=SPLITS, help="the part of a named data set to score; default: test"
    )
    add_search_options(parser)
    add_json(parser)
    add_cell_file(parser)
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    options = search_options(args)
    translator = load(args.run, choose_device(args.device).device)
    corpus = load_split(args.data, args.split or "test", reading_options(args))
    corpus, examples = encode_corpus(corpus, translator.source_vocab, translator.target_vocab)
    weights, tokens = translator.model.params.flat.size, scoring_work(examples, args.beam)
    device, device_note = choose_device(args.device, weights, tokens)
    search = Search(moved(translator, device), options)
    if args.split and not dataset_name(args.data):
        say(f"files have no splits, so --split {args.split} is ignored and all pairs are scored")
    for note in (*corpus.notes, device_note):
        say(note)
    with progress_bar("translating") as search.show_progress:
        scores = score(search, corpus, examples)
    print(json.dumps(scores) if args.json else TABLE.format(**scores))
    return 0
