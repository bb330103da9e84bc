import gc

import pytest


@pytest.fixture(autouse=True)
def _quick_garbage_collection():
    """Each GPU row collects garbage. This spares it the objects of all the other tests."""
    gc.freeze()
    yield
    gc.unfreeze()
