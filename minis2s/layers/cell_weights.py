# MOVED
from minis2s.cells import initial_weights as initial_weights
