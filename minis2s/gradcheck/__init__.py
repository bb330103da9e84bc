"""Check the gradients of any function against finite differences. Nothing here knows the model.

Read in this order: objective → differences → probes → coverage → verdicts → report.
"""
