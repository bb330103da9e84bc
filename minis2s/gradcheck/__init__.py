"""Check gradients against finite differences.

The core knows no model: objective → differences → probes → coverage → verdicts → report.
For the model there are a trial to check, taps and a diagnosis, and bugs to plant.
"""
