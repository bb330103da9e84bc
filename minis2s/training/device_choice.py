"""Which device a run trains on, given its size."""

from minis2s.backend import Choice, choose_device
from minis2s.data.examples import Examples
from minis2s.model.config import ModelConfig
from minis2s.model.params import count_entries
from minis2s.model.weights import Layout
from minis2s.training.recipe import Recipe


def choose_for_training(
    asked: str, config: ModelConfig, recipe: Recipe, examples: Examples
) -> Choice:
    """Steps that are already done count too, so an interrupted run resumes on the same device."""
    return choose_device(asked, count_entries(Layout(config).shapes), recipe.work(examples))
