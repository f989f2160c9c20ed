"""Pairs the sources on a command line with their outputs."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from tiler.cli import values
from tiler.errors import OptionError
from tiler.files import expanded
from tiler.io.urls import without_secrets
from tiler.io.zarr_source import is_zarr_folder
from tiler.outputs import NAME

STEM = "{stem}"
_KEPT_FORMATS = {".npy": ".npy", ".npz": ".npy", ".mat": ".npy", ".zarr": ".zarr"} | dict.fromkeys(
    (".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".he5"), ".zarr"
)


class Job(NamedTuple):
    source: Any
    name: str  # of the source, for messages
    path: Path  # of its first file

    @property
    def files(self) -> list[str]:
        """Of a source that is not named inputs."""
        return [self.source] if isinstance(self.source, str) else list(self.source)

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


def outputs_of(jobs: Sequence[Job], out: str, options: Mapping[str, Any]) -> list[str]:
    """In a folder, each output is named after its source, in the nearest format that can be written."""
    if not out:
        raise OptionError("OUT is empty, as from a shell variable that is not set. Name a file or a folder.")
    if not is_batch(out):
        if len(jobs) > 1:
            raise OptionError(f"{len(jobs)} sources need a folder as OUT, ending in /, or a name with {STEM} in it.")
        return [out]
    needed = ".tif" if options.get("cog") else ".zarr" if options.get("client") else None
    suffixes = (needed or _KEPT_FORMATS.get(job.path.suffix.lower(), ".tif") for job in jobs)
    name = STEM + f"_{NAME}" * any(isinstance(options.get(option), tuple) for option in ("output", "head"))
    patterns = (out if STEM in out else f"{out.rstrip('/')}/{name}{suffix}" for suffix in suffixes)
    places = list(map(Job.place, jobs, patterns))
    require_distinct(places)
    return places


def require_distinct(places: Sequence[str]) -> None:
    place, count = Counter(places).most_common(1)[0]
    if count > 1:
        raise OptionError(f"{count} sources would be written to {place}. Run those of one name into separate folders.")


def require_sources_kept(jobs: Sequence[Job], places: Sequence[str]) -> None:
    """A run guards only its own source, and a glob over the outputs' folder takes those in as sources too."""
    sources = {os.path.realpath(expanded(file)): job for job in jobs for file in job.files}
    for job, place in zip(jobs, places, strict=True):
        path = os.path.realpath(expanded(place))
        pattern = re.escape(path).replace(re.escape(NAME), "[^/]+")
        for taken in filter(re.compile(pattern).fullmatch, sources) if NAME in path else {path} & sources.keys():
            if sources[taken] is not job:
                raise OptionError(
                    f"{sources[taken].name} is a source, and also where {job.name} would be written. "
                    "Write to another folder, or leave it out of the sources."
                )


def folder_to_make(place: str) -> Path:
    """That of an output in a batch, as far as it is known before the outputs have names."""
    return next(folder for folder in expanded(place).parents if NAME not in str(folder))


def _first_path(text: str) -> Path:
    source = values.source(text)
    return Path(urlsplit(text).path if "://" in text else source if isinstance(source, str) else source[0])
