"""The options of `run` and `plan`. docs/api.md says what each means."""

import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict

from tiler import arguments
from tiler.arguments import Flag
from tiler.errors import OptionError
from tiler.geometry import Size
from tiler.machine import usable_cpus
from tiler.models.blending.modes import MODES, Blend
from tiler.models.loading import LoadOptions


class OpenOptions(TypedDict, total=False):
    axes: Annotated[
        str | None, Flag("TEXT", "The stored order, such as BHW, where the file does not say.", by_name=True)
    ]
    variable: Annotated[str | None, Flag("TEXT", "Which array of a container.", by_name=True)]
    level: Annotated[int | None, Flag("N", "Of a pyramid, from 0.", by_name=True)]
    nodata: Annotated[Any, Flag("N,...", "The stored value that means missing.", by_name=True)]
    scale: Annotated[Any, Flag("N,...", "Values are stored * scale + offset.", by_name=True)]
    offset: Annotated[Any, Flag("N,...", "Values are stored * scale + offset.", by_name=True)]
    resolution: Annotated[
        float | None, Flag("N", "The pixel size to read at, in map units or micrometres.", by_name=True)
    ]
    resampling: Annotated[
        str | Sequence[str] | None, Flag("NAME,...", "nearest, bilinear, cubic, average and so on.", by_name=True)
    ]


class Options(LoadOptions, OpenOptions, total=False):
    core: Annotated[Any, Flag("N[,N]", "The pixels that a window keeps. Default: the fastest.")]
    threads: Annotated[int | None, Flag("N", "Default: every CPU.")]
    memory: Annotated[int | str | None, Flag("SIZE", "The most that the run may add, such as 500MiB.")]
    bands: Annotated[Any, Flag("N,...", "The bands to use, counted from 0.", by_name=True)]
    fill: Annotated[Any, Flag("N,...", "What a missing sample becomes. Default: the mean, or 0.", by_name=True)]
    mean: Annotated[Any, Flag("N,...", "Subtracted: one number, or one for each band.", by_name=True)]
    std: Annotated[Any, Flag("N,...", "Divided by, after that.", by_name=True)]
    preprocess: Annotated[Any, Flag("FILE.py:NAME", "A per-pixel function or fitted transformer.", by_name=True)]
    region: Annotated[Any, Flag("ROWS,COLUMNS", "Compute only this part, such as 100:200,300:400.")]
    mask: Annotated[Any, Flag("PATH", "Compute only where this raster is not 0.")]
    output: Annotated[str | Sequence[str], Flag("NAME,...", "logits (default), probabilities, labels or confidence.")]
    classes: Annotated[Any, Flag("CLASS,...", "Each [VALUE=]NAME[#RRGGBB], or one .json file.")]
    threshold: Annotated[float | None, Flag("N", "The cut that turns one channel into labels.")]
    dtype: Annotated[Any, Flag("TEXT", "uint8, uint16, float16, float32 or float64.")]
    value_range: Annotated[tuple[float, float] | None, Flag("N,N", "What the least and the greatest code stand for.")]
    blend: Annotated[str | None, Flag("TEXT", "Accept seams: gaussian, cosine, constant or crop.")]
    window: Annotated[Any, Flag("N[,N]", "The size of a blended window.")]
    overlap: Annotated[Any, Flag("N[,N]", "Of blended windows, in pixels or as a fraction.")]
    overwrite: Annotated[bool, Flag("", "Replace an existing output.")]
    resume: Annotated[bool | str, Flag("", "Take up unfinished work (default), or start over.")]
    scratch: Annotated[
        str | os.PathLike[str] | None, Flag("PATH", "The folder for scratch files. Default: the output's.")
    ]
    cog: Annotated[bool, Flag("", "Write a Cloud Optimized GeoTIFF.")]
    progress: Annotated[bool | None, Flag("", "A bar on stderr. Default: on a terminal.")]
    check: Annotated[bool, Flag("", "Check a declared halo for seams (default).")]
    client: Annotated[Any, Flag("TEXT", "Run on the Dask cluster whose scheduler has this address.")]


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
    workers: int = 1  # machines that share a pass, each with those threads and that memory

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
