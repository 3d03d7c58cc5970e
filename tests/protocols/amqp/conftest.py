from tests.core.conftest import core, start

__all__ = ["core", "start"]
