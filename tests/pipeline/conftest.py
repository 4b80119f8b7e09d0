from tests.support.published import dead_address

__all__ = ["dead_address"]
