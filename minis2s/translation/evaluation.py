# MOVED
from minis2s.translation.scores import evaluate as evaluate
