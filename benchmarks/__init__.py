"""Comparisons with PyTorch. Run them from the top of the repository: python -m benchmarks.NAME"""
