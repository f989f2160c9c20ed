"""What the formats that GDAL reads share: one plane, sidecars, and tiles that may be staged and then converted."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tiler.errors import SinkError
from tiler.extras import import_extra
from tiler.geometry import Box, Size
from tiler.io.gdal_handles import bounded_cache
from tiler.io.georeferencing import Georeferencing
from tiler.io.path_sink import PathOptions, PathSink
from tiler.io.protocols import OutputSpec, Plane
from tiler.io.sidecars import namesakes, own_sidecars, shared_sidecars, world_file
from tiler.io.tiff_header import quiet_rasterio, tiff_header
from tiler.io.tiff_tiles import TileFile


class GdalSink(PathSink):
    chunks: Size
    counts_gdal = True  # among its resident bytes

    def __init__(self, path: Path, spec: OutputSpec, options: PathOptions) -> None:
        names = ", ".join(axis.name for axis in spec.further_axes)
        if any(size > 1 for size in spec.further_shape):
            raise SinkError(
                f"{path.name} holds one image, but the output also has the axes {names}. "
                "Write a .zarr or .npy, or pass one plane of the input."
            )
        self._check(spec)
        if re.search("[\ud800-\udfff]", f"{path.resolve()}{options.scratch}"):
            raise SinkError(f"GDAL takes only UTF-8 paths, and {path!r} or scratch= is none. Choose another name.")
        for module in ("rasterio", "tifffile", "imagecodecs"):
            import_extra(module, "geo", f"Writing {path.suffix} needs it:")
        super().__init__(path, spec, options)
        if names:
            self.notes += (f"{path.name} leaves out the axes {names}, of size 1.",)
        self._where = where = spec.georeferencing or Georeferencing()
        is_placed = where.transform or where.gcps or where.rpcs
        self._unheld = [] if is_placed else [name for name, values in where.coordinates.items() if values.axes]
        self._files: list[TileFile] = []

    @abstractmethod
    def _check(self, spec: OutputSpec) -> None:
        """Refuse a plane that the format cannot hold."""

    def write(self, box: Box, pixels: np.ndarray, valid: np.ndarray | None = None, plane: Plane = ()) -> None:
        try:
            self._store(box, pixels, valid)
        except OSError as error:
            raise self._failure(error) from error

    def _store(self, box: Box, pixels: np.ndarray, valid: np.ndarray | None) -> None:
        self._files[0].write(box, pixels, valid)

    @abstractmethod
    def _tile_files(self, partial: Path) -> list[tuple[Path, bytes, int]]:
        """Each file that is filled with tiles, with its header and its level of compression."""

    def _create(self, partial: Path) -> None:
        self._open(partial, resumes=False)

    def _reopen(self, partial: Path) -> None:
        self._open(partial, resumes=True)
        for unfinished in set(partial.parent.iterdir()) - {file.path for file in self._files}:
            unfinished.unlink()

    def _open(self, partial: Path, resumes: bool) -> None:
        for number, (path, header, level) in enumerate(self._tile_files(partial)):
            self._files.append(TileFile(path, header, level, self._folder.path / f"tiles-{number}", resumes))

    def _sync(self) -> None:
        for file in self._files:
            file.sync()

    def _finish(self, partial: Path) -> None:
        for file in self._files:
            file.finish()
        self._complete(partial)

    @abstractmethod
    def _complete(self, partial: Path) -> None:
        """Convert what was staged, if anything was, and write the sidecars."""

    @property
    def _staged(self) -> Path:
        return self._folder.scratch() / "staged.tif"

    def _staging(self, spec: OutputSpec) -> tuple[Path, bytes, int]:
        return self._staged, tiff_header(spec, self.chunks, "zstd"), 1

    @contextmanager
    def _converting(self, cache_bytes: int) -> Iterator[Any]:
        """The staged dataset. GDAL keeps to one thread, since it reports a full disk only then."""
        from rasterio._err import CPLE_BaseError
        from rasterio.errors import RasterioError

        try:
            with (
                quiet_rasterio() as rasterio,
                bounded_cache(cache_bytes),
                rasterio.Env(GDAL_NUM_THREADS=1, GDAL_PAM_ENABLED=False),
                rasterio.open(self._staged, driver="GTiff") as staged,
            ):
                yield staged
        except (CPLE_BaseError, RasterioError, SystemError) as error:  # the last, if GDAL gives no reason
            raise OSError(f"GDAL's conversion failed ({error})") from error

    def _close(self) -> None:
        while self._files:
            self._files.pop().close()

    def _stale_sidecars(self, path: Path) -> list[Path]:
        shared = shared_sidecars(path)
        others = namesakes(path) if shared or world_file(path).exists() else []
        if twins := [other for other in others if world_file(other) == world_file(path) and world_file(path).exists()]:
            raise _shared_error(world_file(path), twins[0], path)
        if shared and others:
            where = self.spec.georeferencing
            if where and where.transform and all(sidecar.suffix.lower() == ".wld" for sidecar in shared):
                return own_sidecars(path)  # our own transform takes precedence
            raise _shared_error(shared[0], others[0], path)
        if shared and not self._options.overwrite:
            raise SinkError(f"{shared[0]} would describe {path.name}. Pass overwrite=True, or choose another name.")
        return own_sidecars(path) + shared


def _shared_error(sidecar: Path, other: Path, path: Path) -> SinkError:
    return SinkError(f"{sidecar} would describe both {other.name} and {path.name}. Choose another name.")


def convert(staged: Any, path: Path, is_whole: Callable[[Path], bool], **options: Any) -> None:
    """`is_whole` is needed because GDAL says nothing when the last bytes do not fit."""
    from rasterio.shutil import copy

    copy(staged, path, **options)
    if not is_whole(path):
        raise OSError("GDAL left it incomplete")
