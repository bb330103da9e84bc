"""Whether a command may continue a saved run, and with which recipe."""

import hashlib
from dataclasses import asdict, replace
from typing import Any

from minis2s.data.corpus import Corpus
from minis2s.errors import InputError
from minis2s.training.recipe import Recipe
from minis2s.training.run_folder import Saved

MAY_CHANGE = ("epochs", "max_steps", "patience", "lr", "clip")


def resumed_recipe(saved: Saved, preset: str | None, options: dict[str, Any]) -> Recipe:
    """An option that is not given keeps its saved value; but `max_steps` was only a pause."""
    recipe = replace(saved.recipe, max_steps=None).with_options(options)
    before = {"preset": saved.origin.preset, **asdict(saved.recipe)}
    now = {"preset": preset or saved.origin.preset, **asdict(recipe)}
    changes = [
        f"--{name.replace('_', '-')} was {before[name]} and is now {value}"
        for name, value in now.items()
        if value != before[name] and name not in MAY_CHANGE
    ]
    if changes:
        raise InputError(
            f"cannot resume: {'; '.join(changes)}. For a new run, choose another --out"
        )
    return recipe


def fingerprint(corpus: Corpus) -> dict[str, Any]:
    digest = hashlib.sha256()
    for source, target in corpus.pairs:
        digest.update(f"{source}\t{target}\n".encode())
    return {"pairs": len(corpus.pairs), "sha256": digest.hexdigest()}


def require_same_data(saved: Saved, data: dict[str, dict[str, Any]]) -> None:
    for split, now in data.items():
        if (before := saved.origin.data[split]) != now:
            how = f"there were {before['pairs']:,} pairs, and there are now {now['pairs']:,}"
            if before["pairs"] == now["pairs"]:
                how = "there are as many pairs as before, but their text or order differs"
            raise InputError(f"cannot resume: the {split} data has changed: {how}")
