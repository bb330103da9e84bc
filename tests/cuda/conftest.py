import gc

import pytest


@pytest.fixture(autouse=True)
def _quick_garbage_collection():
    """Freeing a GPU's memory collects garbage. This spares it the objects of all other tests."""
    gc.freeze()
    yield
    gc.unfreeze()
