"""Time the same work on the CPU and the GPU, or split one training step into its phases."""

import argparse
import json
from pathlib import Path
from typing import Any

from minis2s.backend import DEVICES
from minis2s.bench import display
from minis2s.bench.profile import run_profile
from minis2s.bench.suite import Plan, run_suite
from minis2s.cli import common
from minis2s.cli.output import say
from minis2s.data.examples import MAX_TOKENS
from minis2s.errors import InputError, flag, if_out_of_memory, require_at_least, require_between
from minis2s.symbols import SPECIALS
from minis2s.training.recipe import PRESETS, Recipe
from minis2s.training.run_folder import read_saved
from minis2s.translation.weight_files import load

SWEEP = {"hidden": [32, 128, 512], "batch_size": [1, 16, 96], "length": [16]}
VOCABULARY = 4000
SECONDS, PROFILE_SECONDS = 0.3, 2
SHORTEST = 3  # a source holds <sos>, a token and <eos>
MODEL_OPTIONS = ("layers", "cell", "attention", "bidirectional", "embedding", "dtype")
# These override the run or the preset. The weights hardly change, so all repeats are alike.
PLAIN_TRAINING = {"teacher_forcing": 1, "truncate": 0, "plant": None, "lr": 1e-9}


def add_arguments(parser: common.Parser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", nargs="?", help=f"{common.RUN_HELP}, for its model and its sizes")
    add("--preset", choices=PRESETS, help="take the model and the batch size from this preset")
    add("--profile", action="store_true", help="split one training step into its phases")
    seconds = f"time for each row; default: {SECONDS}, and {PROFILE_SECONDS} for a profile"
    add("--seconds", type=float, metavar="X", help=seconds)
    add("--compare", type=Path, nargs="+", metavar="FILE", help="show saved --json files")
    add("--device", choices=DEVICES, default="auto", help="default: auto, the CPU and any GPU")
    common.add_shared(parser, "--json", "--plot", "--cell-file")

    add = parser.add_argument_group("sizes (every combination is timed)").add_argument
    meanings = ["widths of the hidden state", "pairs in a batch", "time steps on each side"]
    for (name, sizes), meaning in zip(SWEEP.items(), meanings, strict=True):
        default = " ".join(map(str, sizes))
        add(flag(name), type=int, nargs="+", metavar="N", help=f"{meaning}; default: {default}")

    group = common.add_options(parser, "model", MODEL_OPTIONS)
    group.description = "default: 2 layers of LSTM in float32, with embeddings of half --hidden"
    both = f"size of both vocabularies; default: {VOCABULARY}"
    group.add_argument("--vocabulary", type=int, metavar="N", help=both)


def run(args: argparse.Namespace) -> int:
    shown: Any
    if args.compare:
        others = ("run", "preset", "seconds", "vocabulary", *SWEEP, *MODEL_OPTIONS)
        if common.given_options(args, others) or args.json or args.profile:
            raise InputError("--compare shows saved results, and goes with no option but --plot")
        shown = display.read_series(args.compare)
    else:
        with if_out_of_memory("lower --batch-size, --length, --hidden or --vocabulary"):
            result = (run_profile if args.profile else run_suite)(_plan(args), args.device, say)
        shown = result if args.profile else display.series_of(result)

    if args.json:
        print(json.dumps(result, indent=1))
        for column in ["cpu"] if args.profile else [each.label for each in shown]:
            say("\n".join(f"{column}: {note}" for note in display.notes_on(result, column)))
    else:
        print((display.profile_table if args.profile else display.sweep_table)(shown))
    if args.figure:
        (display.draw_profile if args.profile else display.draw_sweep)(args.figure, shown)
    return 0


def _plan(args: argparse.Namespace) -> Plan:
    """An option overrides the run or the preset, and those override the defaults."""
    if args.run and args.preset:
        raise InputError("give either a RUN or --preset, since each names a model")
    recipe, vocabularies, sizes = Recipe(), (VOCABULARY, VOCABULARY), SWEEP
    if args.run:
        recipe, vocabularies, sizes = _read_run(Path(args.run))
    elif args.preset:
        recipe = PRESETS[args.preset]
        sizes = SWEEP | {"hidden": [recipe.hidden], "batch_size": [recipe.batch_size]}
    if args.vocabulary is not None:
        require_at_least("vocabulary", args.vocabulary, len(SPECIALS) + 1)
        vocabularies = args.vocabulary, args.vocabulary

    own_sizes = common.given_options(args, SWEEP)
    sizes = {name: sorted(set(values)) for name, values in (sizes | own_sizes).items()}
    for length in sizes["length"]:
        require_between("length", length, SHORTEST, MAX_TOKENS)
    for name in own_sizes:
        if args.profile and len(sizes[name]) > 1:
            raise InputError(f"--profile splits one step, so {flag(name)} takes one value")
    default_seconds = PROFILE_SECONDS if args.profile else SECONDS
    seconds = default_seconds if args.seconds is None else args.seconds
    require_at_least("seconds", seconds, 0)

    options = common.given_options(args, MODEL_OPTIONS)
    recipe = recipe.with_options(options | PLAIN_TRAINING)
    half_embeddings = not (args.run or args.preset or "embedding" in options)
    fill_the_gpu = not (args.run or args.preset or own_sizes)
    return Plan(recipe, vocabularies, sizes, seconds, half_embeddings, fill_the_gpu)


def _read_run(run: Path) -> tuple[Recipe, tuple[int, int], dict[str, list[int]]]:
    """A weight file has only the model. A run folder also knows its batches."""
    config = load(run).model.config
    saved = read_saved(run) if run.is_dir() else None
    recipe = saved.recipe if saved else Recipe(**config.architecture())
    sizes = SWEEP | {"hidden": [config.hidden]}
    if saved:
        sizes["batch_size"] = [recipe.batch_size]
    if saved and saved.history.log and (line := saved.history.log[0])["step"]:
        pairs = min(line["step"] * recipe.batch_size, saved.data["training"]["pairs"])
        mean = round(line["tokens"] / pairs)  # the mean length of a target, with its <eos>
        sizes["length"] = [min(max(SHORTEST, mean), MAX_TOKENS)]
    return recipe, (config.source_vocab_size, config.target_vocab_size), sizes
