from tests.cuda.conftest import _quick_garbage_collection  # noqa: F401
