"""Pairs the sources on a command line with their outputs."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from tiler.cli import values
from tiler.errors import OptionError
from tiler.io.urls import without_secrets
from tiler.io.zarr_source import is_zarr_folder

STEM = "{stem}"
_KEPT_FORMATS = {".npy": ".npy", ".npz": ".npy", ".mat": ".npy", ".zarr": ".zarr"} | dict.fromkeys(
    (".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".he5"), ".zarr"
)


class Job(NamedTuple):
    source: Any
    name: str  # of the source, for messages
    path: Path  # of its first file

    def place(self, pattern: str) -> str:
        return pattern.replace(STEM, self.path.stem)


def jobs_of(sources: Sequence[str]) -> list[Job]:
    """Named inputs make one job between them."""
    pairs = list(map(values.named, sources))
    if not any(name for name, _ in pairs):
        return [Job(values.source(text), without_secrets(text), _first_path(text)) for text in sources]
    if len({name for name, _ in pairs} - {None}) < len(pairs):
        raise OptionError("Give each input of the model once, as NAME=PATH, and no other source with them.")
    inputs = {name: values.source(text) for name, text in pairs}
    return [Job(inputs, without_secrets(" ".join(sources)), _first_path(pairs[0][1]))]


def is_batch(out: str) -> bool:
    is_store = Path(out).suffix.lower() == ".zarr" or is_zarr_folder(Path(out))
    return STEM in out or (not is_store and (out.endswith(("/", os.sep)) or Path(out).is_dir()))


def outputs_of(jobs: Sequence[Job], out: str, is_cog: bool) -> list[str]:
    """In a folder, each output is named after its source, in the nearest format that can be written."""
    if not is_batch(out):
        if len(jobs) > 1:
            raise OptionError(f"{len(jobs)} sources need a folder as OUT, ending in /, or a name with {STEM} in it.")
        return [out]
    suffixes = (".tif" if is_cog else _KEPT_FORMATS.get(job.path.suffix.lower(), ".tif") for job in jobs)
    patterns = (out if STEM in out else f"{out.rstrip('/')}/{STEM}{suffix}" for suffix in suffixes)
    places = list(map(Job.place, jobs, patterns))
    require_distinct(places)
    return places


def require_distinct(places: Sequence[str]) -> None:
    place, count = Counter(places).most_common(1)[0]
    if count > 1:
        raise OptionError(f"{count} sources would be written to {place}. Run those of one name into separate folders.")


def _first_path(text: str) -> Path:
    source = values.source(text)
    return Path(urlsplit(text).path if "://" in text else source if isinstance(source, str) else source[0])
