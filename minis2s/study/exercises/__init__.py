"""An assignment in backpropagation: its files, its marking, and a model that the answers train.

What is set       handouts/ → solutions → cases → exercise → catalogue → folder
How it is marked  attempt → comparison → mistakes/ → hints → marking
What it trains    small_model
"""
