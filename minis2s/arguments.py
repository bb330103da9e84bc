# MOVED
from minis2s.errors import check_fields as check_fields
from minis2s.errors import checked as checked
from minis2s.errors import checked_list as checked_list
from minis2s.errors import checked_path as checked_path
from minis2s.errors import seeded_generator as seeded_generator
from minis2s.errors import wrong_type as wrong_type
