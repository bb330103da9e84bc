"""Check the gradients of any function against finite differences. Nothing here knows the model.

The numerical method, in reading order:

    differences → probes → check → report

It works on a flat dict of arrays. layer.py brings the caller's two functions into that form, with
arrays.py and matching.py. bptt.py locates a bug by the trials in recurrence.py.
"""
