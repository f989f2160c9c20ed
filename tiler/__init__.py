"""Out-of-core tiled inference that equals whole-image inference, in flat memory."""

from tiler.api import eager, plan, run
from tiler.errors import TilerError
from tiler.io.opening import open_raster as open
from tiler.io.raster import Raster
from tiler.models.executor import Model
from tiler.models.loading import load
from tiler.planning import Plan
from tiler.stats import Report, Stats
from tiler.verification import Verification, verify

__all__ = [
    "Model",
    "Plan",
    "Raster",
    "Report",
    "Stats",
    "TilerError",
    "Verification",
    "eager",
    "load",
    "open",
    "plan",
    "run",
    "verify",
]
