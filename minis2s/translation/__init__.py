"""A model with its vocabularies: translate, score, save and load."""
