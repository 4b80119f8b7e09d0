from tests.support.published import dead_address, empty_store, original, own_state, project

__all__ = ["dead_address", "empty_store", "original", "own_state", "project"]
