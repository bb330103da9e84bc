"""`minis2s experiment`, with few steps."""

import json
import math
from collections import Counter

import numpy as np
import pytest

from minis2s.diagnosis.bugs import BUGS
from minis2s.study.experiments import EXPERIMENTS, GUESSING_LOSS, random_pairs, run_seed


def runs_of(name, settings, steps):
    experiment = EXPERIMENTS[name]
    chosen = {setting: experiment.settings[setting] for setting in settings}
    return list(run_seed(experiment._replace(settings=chosen, steps=steps), 0, "cpu"))


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_prints_each_setting_and_draws(cli, tmp_path, name):
    pytest.importorskip("matplotlib", reason="matplotlib is not installed")
    result = cli("experiment", name, "--seeds", 1, "--steps", 1, "--plot", "result.svg")
    assert result.status == 0
    rows = result.out.splitlines()[2:]
    assert [row.split("  ")[0] for row in rows] == list(EXPERIMENTS[name].settings)
    assert "seed" in (tmp_path / "result.svg").read_text("utf-8")


def test_the_settings_of_a_seed_start_alike_and_the_seeds_differ(cli):
    result = cli("experiment", "clipping", "--seeds", 2, "--steps", 2, "--json")
    runs = json.loads(result.out)["runs"]
    assert all(len(run["losses"]) == len(run["gradient_norms"]) == 2 for run in runs)
    assert list(Counter(run["losses"][0] for run in runs).values()) == [8, 8]


def test_every_bug_changes_its_run_and_has_a_correct_twin():
    settings = EXPERIMENTS["bugs"].settings
    runs = {run.setting: run for run in runs_of("bugs", settings, steps=3)}
    for bug in BUGS:
        (twin,) = [name for name in settings if settings[name] | {"plant": bug} == settings[bug]][
            :1
        ]
        assert twin.startswith("no bug")
        assert runs[bug].losses[0] == runs[twin].losses[0]
        assert runs[bug].gradient_norms != runs[twin].gradient_norms, bug


def test_the_longest_chunk_cuts_nothing_and_the_shortest_learns_less():
    experiment = EXPERIMENTS["truncation"]
    short, long = (experiment.settings[f"--attention none --truncate {k}"] for k in (1, 8))
    settings = {"short": short, "long": long, "whole": long | {"truncate": 0}}
    short, long, whole = run_seed(experiment._replace(settings=settings, steps=100), 0, "cpu")
    assert long.losses == whole.losses
    assert long.valid_loss < short.valid_loss / 2
    assert long.accuracy > short.accuracy


def test_a_run_that_overflows_ends_early_and_the_others_go_on(cli, monkeypatch):
    plain = {"cell": "rnn", "optimizer": "sgd"}
    settings = {"wild": plain | {"plant": "tanh-taken-twice", "lr": 1e6}, "calm": plain}
    monkeypatch.setitem(EXPERIMENTS, "bugs", EXPERIMENTS["bugs"]._replace(settings=settings))
    result = cli("experiment", "bugs", "--seeds", 1, "--steps", 10, "--json")
    wild, calm = json.loads(result.out)["runs"]
    assert len(wild["losses"]) < len(calm["losses"]) == 10
    assert math.isfinite(wild["valid_loss"])
    assert "wild: stopped after" in result.err


def test_the_guessing_loss_is_the_entropy_of_the_targets():
    pairs = random_pairs(5000, np.random.default_rng(0))
    assert all(target == source[::-1] for source, target in pairs)
    lengths = Counter(len(target) for _, target in pairs)
    symbols = Counter(symbol for _, target in pairs for symbol in target)
    total = sum(-n * math.log(n / c.total()) for c in (lengths, symbols) for n in c.values())
    assert total / (symbols.total() + len(pairs)) == pytest.approx(GUESSING_LOSS, abs=0.005)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "NAME"),
        (["exploding"], "invalid choice"),
        (["bugs", "--seeds", 0], "--seeds must be from 1 to 100"),
        (["bugs", "--steps", -1], "--steps must be from 1 to 20,000"),
        (["bugs", "--steps", 10**21], "--steps must be from 1 to 20,000"),
        (["bugs", "--steps", 1.5], "--steps"),
        (["bugs", "--plot", "nowhere/bugs.png"], "there is no folder"),
    ],
)
def test_a_bad_option_is_refused_before_any_training(cli, arguments, message):
    result = cli("experiment", *arguments)
    assert result.status == 2
    assert message in result.err
    assert "training" not in result.err
