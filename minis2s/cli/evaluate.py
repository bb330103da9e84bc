"""Measure a model's perplexity, BLEU, chrF and exact matches."""

import argparse
import json

from minis2s.cli import common
from minis2s.cli.output import progress_bar, say
from minis2s.data.reading import READ_OPTIONS
from minis2s.translation.scores import SPLITS, score
from minis2s.translation.translator import SearchOptions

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


def add_arguments(parser: common.Parser) -> None:
    parser.add_argument("run", metavar="RUN", help=common.RUN_HELP)
    common.add_data(parser)
    parser.add_argument("--split", choices=SPLITS, help="which of a named data set; default: test")
    common.add_options(parser, "search", common.SEARCH_OPTIONS, SearchOptions)
    common.add_shared(parser, "--json", "--cell-file", "--device")


def run(args: argparse.Namespace) -> int:
    options = common.given_options(args, ["split", "device", *READ_OPTIONS, *common.SEARCH_OPTIONS])
    with progress_bar("scoring") as show:
        scores = score(args.run, args.data, options, say, show)
    print(json.dumps(scores) if args.json else TABLE.format(**scores))
    return 0
