# MOVED
from minis2s.cells import require_contract as require_contract
from minis2s.errors import InputError as ChangedArgumentError  # noqa: F401
