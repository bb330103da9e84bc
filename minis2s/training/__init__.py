"""Recipes, optimizers, the training loop, saved runs and their evaluation."""
