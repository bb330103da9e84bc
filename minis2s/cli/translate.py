"""Translate a file or standard input, writing one line for each line."""

import argparse
import io
import json
import os
import select
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from minis2s.backend import Choice, choose_device
from minis2s.cli.common import (
    RUN_HELP,
    Parser,
    add_cell_file,
    add_device,
    add_encoding,
    add_search_options,
    say,
)
from minis2s.cli.streams import results_are_read
from minis2s.data.examples import MAX_TOKENS
from minis2s.data.lines import check_encoding, decode_lines, read_lines
from minis2s.data.reading import MAX_CHARACTERS
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError
from minis2s.symbols import UNK
from minis2s.translation.placing import choose_for_tokens, moved
from minis2s.translation.translator import SearchOptions, Translator
from minis2s.translation.weight_files import load

BATCHES_AT_ONCE = 8  # read together, so that each batch can hold lines of similar length
PAUSE = 0.05  # seconds without input, after which the lines so far are answered
BYTES_PER_WORD = 6  # roughly, with the space after it
CHARACTERS_SHOWN = 30  # of an unknown token


def add_arguments(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument(
        "file", metavar="FILE", nargs="?", default="-", help="the text; default: standard input"
    )
    add_search_options(parser)
    parser.add_argument(
        "--n-best", type=int, metavar="N", help="print the N best translations as JSON; N <= K"
    )
    add_encoding(parser)
    add_cell_file(parser)
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    search = asdict(SearchOptions(args.beam, args.length_penalty, args.batch_size))
    check_encoding(args.encoding)
    if args.n_best is not None and not 1 <= args.n_best <= args.beam:
        raise InputError(f"--n-best must be from 1 to --beam, {args.beam}, not {args.n_best}")
    if not results_are_read():
        raise InputError("standard output is closed, so the translations would be lost")
    translator = load(args.run, choose_device(args.device).device)
    translator.require_usable_weights()
    device, note = _choose_device(args, translator)
    translator = moved(translator, device)
    waiting: list[str] = []

    def answer() -> None:
        if args.n_best:
            results = [
                json.dumps([entry._asdict() for entry in found[: args.n_best]], ensure_ascii=False)
                for found in translator.n_best(waiting, **search)
            ]
        else:
            results = translator.translate(waiting, **search)
        print("".join(f"{result}\n" for result in results), end="", flush=True)
        waiting.clear()

    lines = _input_lines(args.file, args.encoding, before_waiting=answer)
    unknown = UnknownTokens(translator.source_vocab)
    say(note)
    for number, line in enumerate(lines, start=1):
        if not results_are_read():  # as under `| head`
            break
        sentence = _beginning(line, translator.source_vocab)
        if sentence != line:
            say(
                f"warning: line {number} is over {MAX_TOKENS:,} tokens or {MAX_CHARACTERS:,} "
                "characters long, so only its beginning is translated"
            )
        unknown.count_in(sentence, number)
        waiting.append(sentence)
        if len(waiting) >= BATCHES_AT_ONCE * (args.batch_size or translator.default_batch_size):
            answer()
    answer()
    unknown.warn()
    return 0


def _choose_device(args: argparse.Namespace, translator: Translator) -> Choice:
    """The lines are translated as they are read, so a file's size stands in for its tokens."""
    if args.device == "auto" and args.file == "-":
        return Choice("cpu", "device: cpu, since standard input may be only a few lines")
    tokens = os.path.getsize(args.file) if os.path.isfile(args.file) else 0
    if translator.source_vocab.tokenizer != "char":
        tokens //= BYTES_PER_WORD
    return choose_for_tokens(args.device, translator, args.beam * tokens)


def _input_lines(file: str, encoding: str, before_waiting: Callable[[], None]) -> Iterator[str]:
    if file != "-":
        return read_lines(Path(file), encoding, long_lines="cut")
    if sys.stdin is None:
        raise InputError("standard input is closed: give a FILE to translate")
    stream = io.BufferedReader(Watched(sys.stdin.buffer, before_waiting))
    return decode_lines(stream, "standard input", encoding, long_lines="cut")


def _beginning(line: str, vocabulary: Vocabulary) -> str:
    """As much of the line as fits both limits. A character gives at most four tokens."""
    line = line[:MAX_CHARACTERS]
    while len(line) > MAX_TOKENS // 4 and (count := len(vocabulary.split(line))) > MAX_TOKENS:
        line = line[: len(line) * MAX_TOKENS // count]
    return line


class UnknownTokens:
    """Counts the tokens that the model reads as <unk>, for one warning at the end."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.unknown = self.total = self.lines = 0
        self.first = ""

    def count_in(self, sentence: str, number: int) -> None:
        ids = self.vocabulary.encode(sentence)
        self.total += len(ids)
        if UNK not in ids:
            return
        self.unknown += ids.count(UNK)
        self.lines += 1
        if not self.first:
            token = self.vocabulary.split(sentence)[ids.index(UNK)]
            self.first = f"{token[:CHARACTERS_SHOWN]!r}, on line {number}"

    def warn(self) -> None:
        if self.unknown:
            lines = "1 line" if self.lines == 1 else f"{self.lines:,} lines"
            say(
                f"warning: the model does not know {self.unknown:,} of {self.total:,} tokens, so "
                f"{lines} may be translated wrongly. The first is {self.first}"
            )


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
        data = self.stream.read1(len(buffer))
        buffer[: len(data)] = data
        return len(data)
