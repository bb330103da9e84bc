"""Train a model, and save it in a run folder."""

import argparse
from pathlib import Path

from minis2s.cli.common import (
    Parser,
    add_cell_file,
    add_data,
    add_device,
    add_model_options,
    recipe_options,
    say,
    say_device,
)
from minis2s.cli.progress import show_training
from minis2s.data.tokenizers import TOKENIZERS
from minis2s.training import run_folder
from minis2s.training.checkpoints import BEST
from minis2s.training.optimizers import OPTIMIZERS, SCHEDULES
from minis2s.training.prepare import Prepared, prepare
from minis2s.training.recipe import PRESETS


def add_arguments(parser: Parser) -> None:
    add_data(parser)
    add = parser.add_argument
    add("--out", type=Path, metavar="RUN", help="default: runs/ and the data's name")
    add("--valid", nargs="+", metavar="FILE", help="default: hold out 5%% of a file's pairs")
    add("--preset", choices=PRESETS, help="the defaults of all options below; follows the data")
    add_cell_file(parser)
    add_device(parser)
    add_model_options(parser)

    add = parser.add_argument_group("text").add_argument
    add("--tokenizer", choices=TOKENIZERS, help="for both sides")
    add("--source-tokenizer", choices=TOKENIZERS)
    add("--target-tokenizer", choices=TOKENIZERS)
    add("--lowercase", action=argparse.BooleanOptionalAction)
    add("--min-count", type=int, metavar="N", help="rarer tokens become <unk>; not for subwords")
    add("--subwords", type=int, metavar="N", help="size of each subword vocabulary")

    add = parser.add_argument_group("training").add_argument
    add("--epochs", type=int, metavar="N")
    add("--max-steps", type=int, metavar="N", help="stop sooner; 0 saves the initial weights")
    add("--patience", type=int, metavar="N", help="stop after N epochs with no better validation")
    add("--batch-size", type=int, metavar="N", help="in pairs")
    add("--similar-lengths", action=argparse.BooleanOptionalAction, help="batch pairs by length")
    add("--embedding-range", type=float, metavar="X", help="embeddings start uniform in +/- X")
    add("--unigram-bias", action=argparse.BooleanOptionalAction, help="start from token counts")
    add("--optimizer", choices=OPTIMIZERS)
    add("--lr", type=float, metavar="X", help="learning rate")
    add("--schedule", choices=SCHEDULES, help="how --lr changes over the epochs")
    add("--clip", type=float, metavar="X", help="limit on the gradient's norm; 0 for none")


def run(args: argparse.Namespace) -> int:
    folder = args.out or Path("runs", Path(args.data[0]).name.lstrip(".").split(".")[0])
    run_folder.require_unused(folder)
    prepared = prepare(args.data, args.valid, args.preset, args.device, recipe_options(args))
    trainer = prepared.trainer
    events = trainer.run(folder)

    _introduce(prepared)
    say_device(args.device)
    show_training(events, trainer.total_steps)
    if trainer.optimizer.steps < trainer.total_steps:
        say(f"stopped early: the validation loss has not improved since epoch {trainer.best_epoch}")
    print(f"{folder / BEST}: validation loss {trainer.best_loss:.4f}")
    return 0


def _introduce(prepared: Prepared) -> None:
    trainer, recipe = prepared.trainer, prepared.trainer.recipe
    source, target = trainer.translator.source_vocab, trainer.translator.target_vocab
    for note in prepared.notes:
        say(note)
    say(
        f"pairs: {len(trainer.training):,} for training, {len(trainer.validation):,} for validation"
    )
    say(
        f"vocabularies: source {len(source):,} ({source.tokenizer}), "
        f"target {len(target):,} ({target.tokenizer})"
    )
    say(
        f"model: preset {prepared.preset}, {recipe.layers} x {recipe.hidden} {recipe.cell}, "
        f"{trainer.model.params.flat.size:,} parameters, {recipe.dtype}"
    )
