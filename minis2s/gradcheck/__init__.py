"""Check the gradients of any function against finite differences. Nothing here knows the model.

The numerical method, in reading order:

    objective → differences → probes → verdicts → report

check.py runs it on a flat dict of arrays. layer.py and bptt.py bring the caller's code into that
form, with the help of arrays.py and matching.py.
"""
