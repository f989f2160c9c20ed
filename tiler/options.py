"""The options of `run` and `plan`. docs/api.md says what each means."""

import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from tiler import arguments
from tiler.errors import OptionError
from tiler.geometry import Size
from tiler.machine import usable_cpus
from tiler.models.blending.modes import MODES, Blend
from tiler.models.loading import LoadOptions


class OpenOptions(TypedDict, total=False):
    axes: str | None
    variable: str | None
    level: int | None
    nodata: Any
    scale: Any
    offset: Any
    resolution: float | None
    resampling: str | Sequence[str] | None


class Options(LoadOptions, OpenOptions, total=False):
    core: Any
    threads: int | None
    memory: int | str | None
    bands: Any
    fill: Any
    mean: Any
    std: Any
    preprocess: Any
    region: Any
    mask: Any
    output: str | Sequence[str]
    classes: Any
    threshold: float | None
    dtype: Any
    value_range: tuple[float, float] | None
    blend: str | None
    window: Any
    overlap: Any
    overwrite: bool
    resume: bool | str
    scratch: str | os.PathLike[str] | None
    cog: bool
    progress: bool | None
    check: bool


@dataclass(frozen=True)
class Settings:
    """The options that say how to run, checked."""

    core: Size | None
    halo: Size | None
    blend: Blend | None
    threads: int
    memory: int | None
    overwrite: bool
    resume: bool | str  # text names the run
    scratch: Path | None
    cog: bool
    progress: bool | None
    check: bool

    @classmethod
    def of(cls, options: Options) -> "Settings":
        threads, memory, scratch, progress = (
            options.get(name) for name in ("threads", "memory", "scratch", "progress")
        )
        if scratch is not None and not (isinstance(scratch, str | os.PathLike) and Path(scratch).is_dir()):
            raise OptionError(f"scratch={scratch!r} is not a folder. Create it, or omit it.")
        return cls(
            core=arguments.pixels("core", options.get("core"), 1),
            halo=arguments.pixels("halo", options.get("halo"), 0),
            blend=_blend(options),
            threads=usable_cpus() if threads is None else arguments.whole_number("threads", threads, 1),
            memory=None if memory is None else arguments.byte_count("memory", memory),
            overwrite=arguments.flag("overwrite", options.get("overwrite", False)),
            resume=_resume(options.get("resume", True)),
            scratch=None if scratch is None else Path(scratch),
            cog=arguments.flag("cog", options.get("cog", False)),
            progress=None if progress is None else arguments.flag("progress", progress),
            check=arguments.flag("check", options.get("check", True)),
        )


def _resume(value: Any) -> bool | str:
    if not isinstance(value, bool | str) or value == "":
        raise OptionError(f"resume={value!r} cannot be used. Pass True, False, or text that names this run.")
    return value


def _blend(options: Options) -> Blend | None:
    mode = arguments.choice("blend", options.get("blend"), (None, *MODES))
    window = arguments.pixels("window", options.get("window"), 1)
    overlap = arguments.pair("overlap", options.get("overlap"), _overlap)
    if mode is None:
        if window or overlap:
            raise OptionError(
                f"{'window' if window else 'overlap'}= belongs to the approximate mode. Pass "
                'blend="gaussian" with it, or size the windows of an exact run with core= and halo=.'
            )
        return None
    if mode == "crop" and overlap:
        raise OptionError('blend="crop" takes no overlap=. Pass halo=, the pixels cropped from each side of a window.')
    if mode != "crop" and options.get("halo") is not None:
        raise OptionError(f'blend="{mode}" takes no halo=. Pass overlap=, or blend="crop".')
    return Blend(mode, window, overlap)


def _overlap(value: Any) -> int | float:
    if isinstance(value, numbers.Integral):
        return arguments.whole_number("overlap", value, 0)
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
        raise OptionError(
            f"overlap={value!r} cannot be used. Pass a fraction of the window below 1, such as 0.25, "
            "or whole pixels, such as 32."
        )
    return float(value)
