"""Which device a run trains on, given its size."""

from minis2s.backend import Choice, choose_device, forward_flops
from minis2s.data.examples import Examples
from minis2s.model.config import ModelConfig
from minis2s.model.params import count_entries
from minis2s.model.weights import Layout
from minis2s.training.recipe import Recipe
from minis2s.translation.placing import tokens_of_one_side

PASSES = 3  # a backward pass costs twice as much as a forward pass


def choose_for_training(
    asked: str, config: ModelConfig, recipe: Recipe, examples: Examples
) -> Choice:
    """Steps that are already done count too, so an interrupted run resumes on the same device."""
    epochs: float = recipe.epochs
    if recipe.max_steps is not None:
        epochs = min(epochs, recipe.max_steps * recipe.batch_size / len(examples))
    parameters = count_entries(Layout(config).shapes)
    tokens = epochs * tokens_of_one_side(examples)
    return choose_device(asked, PASSES * forward_flops(parameters, tokens))
