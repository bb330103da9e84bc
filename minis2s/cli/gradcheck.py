"""Check the model's gradients against finite differences, and say where they go wrong."""

import argparse
import json

from minis2s.backend import Array, choose_device, device_module, to_host
from minis2s.cells import require_contract
from minis2s.cli import common
from minis2s.cli.output import say
from minis2s.diagnosis.bugs import BUGS, find_bug
from minis2s.diagnosis.frozen import SMALL, FrozenBatch, draw_curves, freeze_batch, random_model
from minis2s.diagnosis.locate import diagnose, explain_truncation
from minis2s.errors import InputError, flag, require_at_least
from minis2s.gradcheck.report import Report
from minis2s.model.batch import framed
from minis2s.model.config import DTYPES
from minis2s.model.seq2seq import Seq2Seq, copy_model
from minis2s.training.gradients import Gradients, Share
from minis2s.training.recipe import Recipe
from minis2s.translation.weight_files import load

MAY_CHANGE_IN_A_RUN = {"dropout", "dtype", "teacher_forcing", "label_smoothing", "seed"}
MAY_CHANGE_IN_A_RUN |= {"plant", "truncate"}  # these change only the backward pass
ROUNDING = 1e-6  # in float32, rounding alone can change a gradient by this share
PARTS = [[2, 0], [1]]  # of the three pairs
IN_PARTS = (
    "The gradient of the whole batch is correct. The table is of the same batch in two parts,\n"
    "as training takes one that is too large for memory. So look at how the parts are added up."
)


def add_arguments(parser: common.Parser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", nargs="?", help=f"{common.RUN_HELP}; default: a small model")
    add("--plant", choices=BUGS, metavar="NAME", help="plant one of the bugs below")
    add("--truncate", type=int, default=0, metavar="K", help="truncate BPTT to chunks of K steps")
    common.add_shared(parser, "--json", "--plot", "--cell-file", "--device")
    common.add_options(parser, "model", common.MODEL_OPTIONS)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "bugs:" + "".join(f"\n  {name:29}{b.description}" for name, b in BUGS.items())


def run(args: argparse.Namespace) -> int:
    args.device, note = choose_device(args.device)
    require_at_least("--truncate", args.truncate, 0)
    model, recipe = _model_to_check(args)
    require_contract(model.cell, model.config.hidden, device_module(args.device))

    frozen = _freeze(model, recipe, recipe.dtype, args.device)
    say(note)
    if args.plant:
        say(f"planted: {BUGS[args.plant].description}")
    report = frozen.check()
    diagnosis = diagnose(frozen, report) if "wrong" in report.verdicts.values() else None
    found = {**report.to_dict(), "diagnosis": diagnosis and diagnosis.to_dict()}
    paragraphs = [str(diagnosis.abridged(report)), str(diagnosis)] if diagnosis else [str(report)]
    if report.ok and (split := _check_in_parts(frozen, recipe)) is not None:
        report, paragraphs = split, [str(split), IN_PARTS]
        found |= split.to_dict()

    if args.truncate:
        plain = frozen._replace(held=None).check() if frozen.has_cuts else report
        explanation = "\n".join(explain_truncation(frozen, plain, report))
        found["truncation"] = {"explanation": explanation, "plain": plain.to_dict()}
        paragraphs.insert(1, explanation)
    print(json.dumps(found) if args.json else "\n\n".join(paragraphs))

    if args.figure:
        draw_curves(args.figure, [_freeze(model, recipe, kind, args.device) for kind in DTYPES])
    return 0 if report.ok else 1


def _check_in_parts(frozen: FrozenBatch, recipe: Recipe) -> Report | None:
    """Training takes a large batch in parts. Return a report if that gives a wrong gradient."""
    sources, targets = map(framed, frozen.pairs)
    share = Share(sources, targets, frozen.batch.packing.tokens, frozen.noise._replace(fed=None))
    parts = Gradients(frozen.model, recipe)
    parts.in_parts(share, PARTS)
    if not _differ(to_host(frozen.gradients().flat), to_host(parts.grads.flat)):
        return None
    report = frozen.check(parts.grads)
    return None if report.ok else report


def _differ(gradient: Array, other: Array) -> bool:
    return not abs(other - gradient).max() <= ROUNDING * abs(gradient).max()


def _model_to_check(args: argparse.Namespace) -> tuple[Seq2Seq, Recipe]:
    options = common.given_options(args, common.RECIPE)
    small = SMALL.architecture() | (BUGS[args.plant].needs if args.plant else {})
    if options.get("tie_weights"):  # the two widths must agree, so the one not given follows
        width = options.get("target_embedding", options.get("embedding", SMALL.hidden))
        small |= dict.fromkeys(("hidden", "target_embedding"), options.get("hidden", width))
    recipe = Recipe(**small).with_options(options)

    if args.run is None:
        config = recipe.model_config(SMALL.source_vocab_size, SMALL.target_vocab_size)
        return random_model(config, recipe.seed, args.device), recipe
    if fixed := sorted(options.keys() - MAY_CHANGE_IN_A_RUN):
        raise InputError(f"{flag(fixed[0])} cannot change a trained model")
    model = load(args.run).model
    return model, recipe.with_options({"dropout": model.config.dropout, **options})


def _freeze(model: Seq2Seq, recipe: Recipe, dtype: str, device: str) -> FrozenBatch:
    model = copy_model(model, device, dtype=dtype, dropout=recipe.dropout)
    frozen = freeze_batch(model, recipe.teacher_forcing, recipe.seed)
    frozen = frozen._replace(label_smoothing=recipe.label_smoothing, truncate=recipe.truncate)
    if recipe.plant:
        _plant(recipe.plant, frozen)
    return frozen._replace(held=frozen.record()) if frozen.has_cuts else frozen


def _plant(name: str, frozen: FrozenBatch) -> None:
    correct = to_host(frozen.gradients().flat)
    find_bug(name, frozen.model.config).plant(frozen.model)
    if not _differ(correct, to_host(frozen.gradients().flat)):
        longer = "a larger --truncate, " if frozen.has_cuts else ""
        needs = f"{longer}more --dropout, less --teacher-forcing or another --seed"
        raise InputError(f"{name} changes no gradient here: it needs {needs}")
