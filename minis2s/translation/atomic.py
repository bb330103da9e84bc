# MOVED
from minis2s.atomic import replacing as replacing
