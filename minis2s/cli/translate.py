"""Translate a file or standard input, writing one line for each line."""

import argparse
import io
import json
import os
import select
import sys
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from minis2s.backend import choose_device
from minis2s.cli import common
from minis2s.cli.output import progress_bar, results_are_read, say
from minis2s.data.corpus import MAX_CHARACTERS
from minis2s.data.examples import MAX_TOKENS, beginning
from minis2s.data.reading import ReadOptions, decode_lines, read_lines
from minis2s.errors import InputError, printable, warn
from minis2s.translation.translator import Search, SearchOptions, moved
from minis2s.translation.weight_files import load

BATCHES_AT_ONCE = 8  # read together, so that each batch can hold lines of similar length
PAUSE = 0.05  # seconds without input, after which the lines so far are answered
BYTES_PER_WORD = 6  # roughly, with the space after it


def add_arguments(parser: common.Parser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help=common.RUN_HELP)
    add("file", metavar="FILE", nargs="?", default="-", help="the text; default: standard input")
    add("--n-best", type=int, metavar="N", help="print the N best as JSON; at most --beam")
    common.add_options(parser, "search", common.SEARCH_OPTIONS, SearchOptions)
    common.add_options(parser, "input", ["encoding"], ReadOptions)
    common.add_shared(parser, "--cell-file", "--device")


def run(args: argparse.Namespace) -> int:
    options = SearchOptions(**common.given_options(args, common.SEARCH_OPTIONS))
    encoding = ReadOptions(**common.given_options(args, ["encoding"])).encoding
    if args.n_best is not None and not 1 <= args.n_best <= options.beam:
        raise InputError(f"--n-best must be from 1 to --beam, {options.beam}, not {args.n_best}")
    if not results_are_read():
        raise InputError("standard output is closed, so the translations would be lost")
    translator = load(args.run, choose_device(args.device)[0])
    weights, vocabulary = translator.model.params.flat.size, translator.source_vocab
    # The lines are translated as they are read, so a file's size stands in for its tokens.
    size = os.path.getsize(args.file) if os.path.isfile(args.file) else 0
    tokens = size if vocabulary.tokenizer in ("char", "letter") else size // BYTES_PER_WORD
    work = None if args.file == "-" else options.beam * tokens
    device, note = choose_device(args.device, weights, work)
    search = Search(moved(translator, device), options, in_parts=True)
    waiting: list[str] = []

    def answer() -> None:
        label = f"translating up to line {search.lines + len(waiting):,}"
        with progress_bar(label) as search.show_progress:
            results = _results(search, waiting, args.n_best)
        print("".join(f"{result}\n" for result in results), end="", flush=True)
        waiting.clear()

    lines = _input_lines(args.file, encoding, before_waiting=answer)
    say(note)
    for number, line in enumerate(lines, start=1):
        if not results_are_read():  # as under `| head`
            break
        waiting.append(beginning(line, vocabulary))
        if waiting[-1] != line:
            limits = f"{MAX_TOKENS:,} tokens or {MAX_CHARACTERS:,} characters"
            warn(f"line {number} is over {limits} long, so only its beginning is translated")
        if len(waiting) >= BATCHES_AT_ONCE * search.batch_size:
            answer()
    answer()
    search.warn()
    return 0


def _results(search: Search, sentences: list[str], n_best: int | None) -> list[str]:
    if n_best is None:
        # A vocabulary from PyTorch may have a line break as a token.
        return [" ".join(text.splitlines()) for text in search.translate(sentences)]
    lists = [[entry._asdict() for entry in found[:n_best]] for found in search.n_best(sentences)]
    return [printable(json.dumps(entries, ensure_ascii=False)) for entries in lists]


def _input_lines(file: str, encoding: str, before_waiting: Callable[[], None]) -> Iterator[str]:
    if file != "-":
        lines = read_lines(Path(file), encoding)
        return chain(list(islice(lines, 1)), lines)  # a missing file is refused at once
    if sys.stdin is None:
        raise InputError("standard input is closed: give a FILE to translate")
    stream = Watched(sys.stdin.buffer, before_waiting)
    return decode_lines(stream, "standard input", encoding)


class Watched(io.RawIOBase):
    """A stream that calls `before_waiting` whenever the person or program behind it pauses."""

    def __init__(self, stream: Any, before_waiting: Callable[[], None]) -> None:
        self.stream, self.before_waiting = stream, before_waiting

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            paused = not select.select([self.stream], [], [], PAUSE)[0]
        except OSError:  # Windows can ask only a socket, so any read may be the one that waits
            paused = True
        if paused:
            self.before_waiting()
        return int(self.stream.readinto1(buffer))
