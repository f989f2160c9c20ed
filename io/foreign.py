"""Recognising the objects of other libraries, without importing those."""

import sys


def is_instance(node: object, module: str, *classes: str) -> bool:
    """Nobody holds one until its module has been imported."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(node, tuple(getattr(loaded, name, ()) for name in classes))
