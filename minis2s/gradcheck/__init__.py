"""Check the gradients of any function against finite differences. Nothing here knows the model.

The numerical method, in reading order:

    objective → noise → differences → steps → probes → coverage → verdicts → report

tensors.py runs it on a flat dict of arrays. check.py, layer.py and cell.py are the public
functions, which bring the caller's code into that form with arrays, trees, matching and binding.
"""
