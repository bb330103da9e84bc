# MOVED
from minis2s.data.tokenizers import suitable_size as suitable_size
