"""Check the model's gradients against finite differences, and say where they go wrong."""

import argparse
import json

from minis2s.backend import choose_device, to_host
from minis2s.cli.common import (
    RUN_HELP,
    Parser,
    add_cell_file,
    add_device,
    add_json,
    add_model_options,
    recipe_options,
    say,
    say_device,
)
from minis2s.cli.figures import add_plot, new_figure
from minis2s.diagnosis.bugs import BUGS, find_bug
from minis2s.diagnosis.curves import draw_curves
from minis2s.diagnosis.frozen import SMALL, FrozenBatch, converted, freeze_batch, random_model
from minis2s.diagnosis.locate import diagnose
from minis2s.errors import InputError
from minis2s.model.config import DTYPES
from minis2s.model.seq2seq import Seq2Seq
from minis2s.training.recipe import Recipe
from minis2s.translation.weight_files import load

FREE_WITH_A_RUN = {"dropout", "dtype", "teacher_forcing", "label_smoothing", "seed"}


def add_arguments(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", nargs="?", help=f"{RUN_HELP}; default: a small model")
    parser.add_argument("--plant", choices=BUGS, metavar="NAME", help="plant one of the bugs below")
    add_json(parser)
    add_plot(parser, "error against step size")
    add_cell_file(parser)
    add_device(parser)
    add_model_options(parser)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "bugs:" + "".join(f"\n  {name:29}{b.description}" for name, b in BUGS.items())


def run(args: argparse.Namespace) -> int:
    args.device, note = choose_device(args.device)
    figure, options = new_figure(args.plot), recipe_options(args)
    needs = BUGS[args.plant].needs if args.plant else {}
    small = SMALL.architecture() | needs
    if options.get("tie_weights"):  # the two widths must agree, so the one not given follows
        width = options.get("target_embedding", options.get("embedding", SMALL.hidden))
        small |= dict.fromkeys(("hidden", "target_embedding"), options.get("hidden", width))
    recipe = Recipe(**small).with_options(options)
    if args.run is None:
        config = recipe.model_config(SMALL.source_vocab_size, SMALL.target_vocab_size)
        model = random_model(config, recipe.seed, args.device)
    elif fixed := sorted(options.keys() - FREE_WITH_A_RUN):
        raise InputError(f"--{fixed[0].replace('_', '-')} cannot change a trained model")
    else:
        model = load(args.run).model
        recipe = recipe.with_options({"dropout": model.config.dropout, **options})

    frozen = _freeze(model, recipe, recipe.dtype, args)
    say_device(note)
    if args.plant:
        say(f"planted: {BUGS[args.plant].description}")
    report = frozen.check()
    diagnosis = diagnose(frozen, report) if "wrong" in report.verdicts.values() else None
    if args.json:
        print(json.dumps({**report.to_dict(), "diagnosis": diagnosis and diagnosis.to_dict()}))
    else:
        print(f"{diagnosis.abridged(report)}\n\n{diagnosis}" if diagnosis else report)

    if figure is not None:
        draw_curves(figure, [_freeze(model, recipe, dtype, args) for dtype in DTYPES])
        figure.savefig(args.plot)
    return 0 if report.ok else 1


def _freeze(model: Seq2Seq, recipe: Recipe, dtype: str, args: argparse.Namespace) -> FrozenBatch:
    model = converted(model, args.device, dtype=dtype, dropout=recipe.dropout)
    frozen = freeze_batch(model, recipe.teacher_forcing, recipe.seed)
    frozen = frozen._replace(label_smoothing=recipe.label_smoothing)
    if args.plant:
        right = to_host(frozen.gradients().flat)
        find_bug(args.plant, model.config).plant(model)
        if abs(to_host(frozen.gradients().flat) - right).max() <= 1e-6 * abs(right).max():
            raise InputError(
                f"{args.plant} changes no gradient here: it needs more --dropout, less "
                "--teacher-forcing or another --seed"
            )
    return frozen
