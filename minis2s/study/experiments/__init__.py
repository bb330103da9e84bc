"""Experiments on training itself. Each file lists the settings to compare, and draws the result."""
