from tests.support.published import empty_store, original, own_state, project

__all__ = ["empty_store", "original", "own_state", "project"]
