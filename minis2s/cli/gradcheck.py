"""Check the model's gradients against finite differences."""

import argparse
import json
from typing import Any

from minis2s.backend import resolve_device
from minis2s.cli.common import (
    RUN_HELP,
    Parser,
    add_device,
    add_json,
    add_model_options,
    recipe_options,
)
from minis2s.errors import InputError
from minis2s.gradcheck.trial import WORDS, Trial, converted, make_trial, random_model
from minis2s.symbols import SPECIALS
from minis2s.training.checkpoints import load
from minis2s.training.recipe import Recipe

SMALL = Recipe(hidden=3, source_embedding=2, target_embedding=4, dropout=0.25, dtype="float64")
FREE_WITH_A_RUN = {"dropout", "dtype", "teacher_forcing", "seed"}


def add_arguments(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", nargs="?", help=f"{RUN_HELP}; default: a small model")
    add_json(parser)
    add_device(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    trial = _trial(args.run, recipe_options(args), resolve_device(args.device))
    report = trial.check()
    print(json.dumps(report.to_dict()) if args.json else report)
    return 0 if report.ok else 1


def _trial(run: str | None, options: dict[str, Any], device: str) -> Trial:
    recipe = SMALL.with_options(options)
    if run is None:
        size = len(SPECIALS) + WORDS
        model = random_model(recipe.model_config(size, size + 1), recipe.seed, device)
    elif fixed := sorted(options.keys() - FREE_WITH_A_RUN):
        raise InputError(f"--{fixed[0].replace('_', '-')} cannot change a trained model")
    else:
        trained = load(run).model
        dropout = options.get("dropout", trained.config.dropout)
        model = converted(trained, device, dtype=recipe.dtype, dropout=dropout)
    return make_trial(model, recipe.teacher_forcing, recipe.seed)
