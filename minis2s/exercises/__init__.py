"""An assignment in backpropagation: its files, its marking, and a model that the answers train.

What is set       handouts/ → catalogue
How it is marked  child → attempt → mistakes → marking
What it trains    small_model
"""
