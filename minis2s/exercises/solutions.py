"""Our version of every function in the exercises, with the answers in it."""

# ruff: noqa: F403
from minis2s.exercises.handouts.attention import *
from minis2s.exercises.handouts.backward import *
from minis2s.exercises.handouts.find_the_bug import *
from minis2s.exercises.handouts.seq2seq import *
from minis2s.exercises.handouts.training import *
