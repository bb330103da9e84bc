# MOVED
from minis2s.translation.translator import moved as moved
