"""Train a model, and save it in a run folder."""

import argparse
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from minis2s.cli import common
from minis2s.cli.output import progress_bar, say
from minis2s.data.reading import READ_OPTIONS
from minis2s.diagnosis.bugs import BUGS
from minis2s.training.parallel import Ranks, run_ranks
from minis2s.training.recipe import PRESETS
from minis2s.training.run import prepare
from minis2s.training.run_folder import Prepared, writing_to
from minis2s.training.trainer import Progress, Validated
from minis2s.translation.scores import perplexity
from minis2s.translation.weight_files import BEST


def add_arguments(parser: common.Parser) -> None:
    common.add_data(parser)
    add = parser.add_argument
    add("--out", type=Path, metavar="RUN", help="the folder to save in; default: runs/NAME")
    add("--valid", nargs="+", metavar="FILE", help="validation pairs; default: 5%% held out")
    add("--resume", action="store_true", help="continue the run in RUN, if there is one")
    add("--from", dest="start_from", metavar="RUN", help="start from this trained model")
    add("--mpi", action="store_true", help="share each batch among mpiexec's processes")
    add("--preset", choices=PRESETS, help="defaults for the options; chosen by the data if omitted")
    common.add_shared(parser, "--cell-file", "--device")
    common.add_options(parser, "model", common.MODEL_OPTIONS)
    common.add_options(parser, "text", common.TEXT_OPTIONS)
    common.add_options(parser, "training", common.TRAINING_OPTIONS)


def run(args: argparse.Namespace) -> int:
    return run_ranks(args.device, partial(_train, args)) if args.mpi else _train(args, None)


def _train(args: argparse.Namespace, ranks: Ranks | None) -> int:
    folder = args.out or Path("runs", Path(args.data[0]).name.lstrip(".").split(".")[0])
    given = common.given_options(args, [*common.RECIPE, *READ_OPTIONS])
    prepared = prepare(
        args.data, args.valid, args.preset, args.device, given, folder, args.resume, args.start_from
    )
    trainer = prepared.trainer
    if ranks:
        ranks.join(trainer.stepper)
    with writing_to(folder, prepared, say) as events:
        if trainer.finished:
            more = "--patience" if trainer.out_of_patience else "--epochs or --max-steps"
            say(f"{folder} is finished, at step {trainer.progress.step:,}: raise {more} to go on")
        else:
            _introduce(prepared, args)
            _show_training(events, trainer.progress.step, trainer.total_steps)
    if best := trainer.history.best:
        if trainer.out_of_patience:
            say(f"stopped early: the validation loss has not improved since epoch {best['epoch']}")
        if trainer.recipe.keep_last and best["step"] == trainer.stepper.planned_steps:
            low = min(trainer.history.log, key=lambda line: line["valid_loss"])
            say(f"kept the weights of the last epoch, {best['epoch']}, as --keep-last is on")
            say(f"the lowest validation loss was {low['valid_loss']:.4f}, in epoch {low['epoch']}")
        print(f"{folder / BEST}: validation loss {best['valid_loss']:.4f}")
    return 0


def _introduce(prepared: Prepared, args: argparse.Namespace) -> None:
    trainer, recipe = prepared.trainer, prepared.trainer.recipe
    shape = f"{recipe.layers} x {recipe.hidden} {recipe.cell}"
    size = f"{trainer.model.params.flat.size:,} parameters"
    say(f"model: preset {prepared.preset}, {shape}, {size}, {recipe.dtype}")
    if recipe.plant:
        say(f"planted: {BUGS[recipe.plant].description}")
    if prepared.saved:
        say(f"resuming after step {trainer.progress.step:,}")
    elif args.resume:
        say("nothing is saved yet, so the run starts from the beginning")
    if args.start_from and not prepared.saved:
        say(f"starting from the weights and the vocabularies of {args.start_from}")


def _show_training(events: Iterable[Progress | Validated], done: int, steps: int) -> None:
    with progress_bar("training", at_once=True) as show:
        for event in events:
            if isinstance(event, Validated):
                loss, mark = event.valid_loss, " (best)" if event.is_lowest else ""
                scores = f"validation loss {loss:.3f}, perplexity {perplexity(loss):.5g}"
                say(f"{_status(event.progress)}; {scores}{mark}")
            else:
                place = f"step {event.step:,} of {steps:,}"
                show((event.step - done) / (steps - done), _status(event), place)


def _status(progress: Progress) -> str:
    if progress.train_loss is None:
        return "initial weights"
    rate = progress.tokens / progress.train_seconds
    return f"epoch {progress.epoch}: loss {progress.train_loss:.3f}, {rate:,.0f} tokens/s"
