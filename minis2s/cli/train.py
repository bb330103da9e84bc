"""Train a model, and save it in a run folder."""

import argparse
import warnings
from functools import partial
from pathlib import Path

from minis2s.cli.common import (
    Parser,
    add_cell_file,
    add_data,
    add_device,
    add_model_options,
    reading_options,
    recipe_options,
)
from minis2s.cli.output import say
from minis2s.cli.progress import show_training
from minis2s.data.tokenizers import TOKENIZERS
from minis2s.diagnosis.bugs import BUGS
from minis2s.errors import TrainingWarning
from minis2s.training.job import Prepared
from minis2s.training.optimizers import OPTIMIZERS, SCHEDULES
from minis2s.training.parallel import Ranks, run_ranks
from minis2s.training.prepare import prepare
from minis2s.training.presets import PRESETS
from minis2s.training.run import writing_to
from minis2s.translation.weight_files import BEST


def add_arguments(parser: Parser) -> None:
    add_data(parser)
    add = parser.add_argument
    add("--out", type=Path, metavar="RUN", help="the folder to save in; default: runs/NAME")
    add("--valid", nargs="+", metavar="FILE", help="validation pairs; default: 5%% held out")
    add("--resume", action="store_true", help="continue the run in RUN, if there is one")
    add("--from", dest="start_from", metavar="RUN", help="start from this trained model")
    add("--mpi", action="store_true", help="share each batch among mpiexec's processes")
    add("--preset", choices=PRESETS, help="defaults for the options; chosen by the data if omitted")
    add_cell_file(parser)
    add_device(parser)
    add_model_options(parser)

    add = parser.add_argument_group("text").add_argument
    add("--tokenizer", choices=TOKENIZERS, help="how both sides are split into tokens")
    add("--source-tokenizer", choices=TOKENIZERS, help="the same, for the source alone")
    add("--target-tokenizer", choices=TOKENIZERS, help="the same, for the target alone")
    add("--lowercase", action=argparse.BooleanOptionalAction, help="convert the text to lower case")
    add(
        "--min-count",
        type=int,
        metavar="N",
        help="tokens seen fewer than N times become <unk>; not for subwords",
    )
    add("--subwords", type=int, metavar="N", help="size of each subword vocabulary")

    add = parser.add_argument_group("training").add_argument
    add("--epochs", type=int, metavar="N", help="passes over the training pairs")
    add("--max-steps", type=int, metavar="N", help="stop at step N; 0 saves the initial weights")
    add(
        "--patience",
        type=int,
        metavar="N",
        help="stop after N epochs without a lower validation loss; 0 for never",
    )
    add("--keep-last", action=argparse.BooleanOptionalAction, help="not the lowest-loss epoch")
    add("--batch-size", type=int, metavar="N", help="pairs per batch")
    add("--similar-lengths", action=argparse.BooleanOptionalAction, help="batch pairs by length")
    add("--embedding-range", type=float, metavar="X", help="embeddings start uniform in +/- X")
    add(
        "--unigram-bias",
        action=argparse.BooleanOptionalAction,
        help="start the output bias at the tokens' log frequencies",
    )
    add("--optimizer", choices=OPTIMIZERS, help="the rule that updates the weights")
    add("--lr", type=float, metavar="X", help="learning rate")
    add("--schedule", choices=SCHEDULES, help="how the learning rate changes over the epochs")
    add("--clip", type=float, metavar="X", help="limit on the gradient's norm; 0 for none")
    add("--graphs", action=argparse.BooleanOptionalAction, help="replay CUDA graphs on a GPU")

    add = parser.add_argument_group("experiments").add_argument
    add("--truncate", type=int, metavar="K", help="truncate BPTT to chunks of K steps")
    add("--plant", choices=BUGS, metavar="NAME", help="train with a bug from gradcheck --help")


def run(args: argparse.Namespace) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("always", TrainingWarning)
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        return run_ranks(args.device, partial(_train, args)) if args.mpi else _train(args, None)


def _train(args: argparse.Namespace, ranks: Ranks | None) -> int:
    folder = args.out or Path("runs", Path(args.data[0]).name.lstrip(".").split(".")[0])
    options, reading = recipe_options(args), reading_options(args)
    prepared = prepare(
        args.data,
        args.valid,
        args.preset,
        args.device,
        options,
        reading,
        folder,
        args.resume,
        args.start_from,
    )
    trainer = prepared.trainer
    if ranks:
        ranks.join(trainer.stepper)
    with writing_to(folder, prepared) as events:
        if trainer.finished:
            more = "--patience" if trainer.out_of_patience else "--epochs or --max-steps"
            say(f"{folder} is finished, at step {trainer.progress.step:,}: raise {more} to go on")
        else:
            _introduce(prepared, args)
            show_training(events, trainer.progress.step, trainer.total_steps)
    if best := trainer.history.best:
        if trainer.out_of_patience:
            say(f"stopped early: the validation loss has not improved since epoch {best['epoch']}")
        print(f"{folder / BEST}: validation loss {best['valid_loss']:.4f}")
    return 0


def _introduce(prepared: Prepared, args: argparse.Namespace) -> None:
    trainer, recipe = prepared.trainer, prepared.trainer.recipe
    for line in prepared.summary:
        say(line)
    say(
        f"model: preset {prepared.origin.preset}, {recipe.layers} x {recipe.hidden} {recipe.cell}, "
        f"{trainer.model.params.flat.size:,} parameters, {recipe.dtype}"
    )
    if recipe.plant:
        say(f"planted: {BUGS[recipe.plant].description}")
    say(prepared.device_note)
    if prepared.saved:
        say(f"resuming after step {trainer.progress.step:,}")
        return
    if args.resume:
        say("nothing is saved yet, so the run starts from the beginning")
    if args.start_from:
        say(f"starting from the weights and the vocabularies of {args.start_from}")
