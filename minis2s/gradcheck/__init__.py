"""Check gradients against finite differences.

The core knows no model: objective → differences → probes → coverage → verdicts → report.
"""
