"""How a raster was made, from which a later run can tell whether it has the same one."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

Stamp = tuple[int, int, int]


class Recipe(NamedTuple):
    source: Any  # as `tiler.open` understood it; for a stack, each input's name and chosen bands
    options: Mapping[str, Any]
    stamps: tuple[Stamp | None, ...] = ()  # of its files when it was opened: it may go on reading one that is replaced
    plane: tuple[int, ...] = ()


def stamp_of(file: Path | os.DirEntry[str]) -> Stamp | None:
    """The time of the last change of status shows an edit whose writer put the modification time back."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
