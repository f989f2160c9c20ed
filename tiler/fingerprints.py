"""What tells one run from another."""

from collections.abc import Sequence

from tiler.io.raster import Raster
from tiler.journal import Fingerprint
from tiler.models.executor import Model
from tiler.options import Options


def fingerprint_of(model: Model, rasters: Sequence[Raster], options: Options) -> Fingerprint:
    """`rasters` are the input, and then any mask."""
    return {"model": None, "source": None, "options": None}
