"""From `blend=` and its settings to an executor."""

from dataclasses import dataclass

from tiler import arguments
from tiler.errors import OptionError
from tiler.geometry import Size
from tiler.models.blending.chips import Chips
from tiler.models.blending.cropping import CropExecutor, crop_executor
from tiler.models.blending.overlapping import BlendExecutor, Overlap
from tiler.models.blending.weights import PROFILES
from tiler.models.executor import Job, Model

MODES = (*PROFILES, "crop")
DEFAULT_OVERLAP = 0.25, 0.25


@dataclass(frozen=True)
class Blend:
    mode: str
    window: Size | None
    overlap: Overlap | None


def approximate(model: Model, job: Job, blend: Blend) -> BlendExecutor | CropExecutor:
    chips = Chips(model, job)
    if blend.mode == "crop":
        if job.halo is None:
            raise OptionError('blend="crop" needs halo=, the pixels of context around each core. Pass one, such as 16.')
        return crop_executor(chips, job.halo, job.core, blend.window)
    window = blend.window or model.declared_size
    if window is None:
        raise OptionError(
            f'blend="{blend.mode}" needs window=, since the model declares no size. '
            "Pass the size that it was trained on, such as window=256."
        )
    arguments.pixels("window", window, 1)  # the model may have declared any size
    return BlendExecutor(chips, blend.mode, window, blend.overlap or DEFAULT_OVERLAP)
