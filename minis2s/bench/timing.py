# MOVED
from minis2s.bench.machine import timed as timed
