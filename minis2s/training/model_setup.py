"""Before the first step: try a user's own cell once, and plant a bug if the recipe has one."""

import warnings

from minis2s.backend import array_module
from minis2s.diagnosis.bugs import find_bug
from minis2s.errors import InputError, TrainingWarning
from minis2s.layers.cell_contract import ChangedArgumentError, require_contract
from minis2s.model.cells import BUILT_IN
from minis2s.model.seq2seq import Seq2Seq
from minis2s.training.recipe import Recipe


def set_up_model(model: Seq2Seq, recipe: Recipe) -> None:
    config = model.config
    if config.cell not in BUILT_IN:
        try:
            require_contract(model.cell, config.hidden, array_module(model.params.flat))
        except ChangedArgumentError as error:  # such a cell may still train rightly
            warnings.warn(str(error), TrainingWarning, stacklevel=1)

    if recipe.plant == "fresh-dropout-mask" and config.dropout == 0:
        raise InputError(f"{recipe.plant} needs --dropout above 0, or it changes nothing")
    if recipe.plant == "scatter-to-true-tokens" and recipe.teacher_forcing == 1:
        raise InputError(f"{recipe.plant} needs --teacher-forcing below 1, or it changes nothing")
    if recipe.plant:
        find_bug(recipe.plant, config).plant(model)
