"""Writing PNG and JPEG, with their georeferencing beside them."""

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tiler.errors import SinkError
from tiler.geometry import Box, round_up
from tiler.io.auxiliary import write_auxiliary, write_world_file
from tiler.io.gdal_drivers import GDAL_BYTES
from tiler.io.gdal_sink import GdalSink, convert
from tiler.io.jpeg_strips import STRIP_ROWS, write_jpeg
from tiler.io.path_sink import PathOptions
from tiler.io.protocols import OutputSpec
from tiler.io.sidecars import MASK, beside
from tiler.io.tiff_header import padded_bytes, tiff_header
from tiler.io.tiff_tiles import index_bytes

TILE = (32, 512)  # low, since the conversion goes row by row and holds a row of tiles
PNG_END = b"IEND\xaeB`\x82"
SMALLEST_CACHE_BYTES = 4 << 20


class PictureSink(GdalSink):
    chunks = TILE

    format_name: ClassVar[str]
    dtypes: ClassVar[tuple[str, ...]]
    channel_counts: ClassVar[tuple[int, ...]]
    max_side: ClassVar[int]

    def __init__(self, path: Path, spec: OutputSpec, options: PathOptions) -> None:
        super().__init__(path, spec, options)
        if self._unheld:
            self.notes += (f"{path.name} does not hold the coordinates {', '.join(self._unheld)}. A .zarr would.",)
        self._staged_spec = staged = self._as_staged(replace(spec, georeferencing=None, has_mask=False))
        row_of_tiles = TILE[0] * round_up(spec.shape[1], TILE[1]) * staged.pixel_bytes
        self._cache_bytes = max(row_of_tiles * 5 // 4, SMALLEST_CACHE_BYTES)
        self.resident_bytes = GDAL_BYTES + 4 * self._cache_bytes + index_bytes(spec.shape, TILE) * (1 + spec.has_mask)
        self.scratch_bytes = padded_bytes(staged, TILE)

    def _check(self, spec: OutputSpec) -> None:
        name = self.format_name
        if np.dtype(spec.dtype).name not in self.dtypes:
            quantise = 'Pass dtype="uint8", with value_range= unless these are probabilities, or write'
            raise SinkError(
                f"A {name} holds {' or '.join(self.dtypes)}, but the output is {np.dtype(spec.dtype)}. "
                f"{'Write' if spec.is_labels else quantise} a .tif."
            )
        if spec.channels not in self.channel_counts:
            raise SinkError(
                f"A {name} holds {' or '.join(map(str, self.channel_counts))} channels, but the output has "
                f'{spec.channels}. Pass output="labels" or output="confidence", or write a .tif.'
            )
        if max(spec.shape[:2]) > self.max_side:
            raise SinkError(f"A {name} has at most {self.max_side:,} pixels a side, not {spec}. Write a .tif.")

    def _as_staged(self, spec: OutputSpec) -> OutputSpec:
        return spec

    def _tile_files(self, partial: Path) -> list[tuple[Path, bytes, int]]:
        return [self._staging(self._staged_spec)]

    def _complete(self, partial: Path) -> None:
        with self._converting(self._cache_bytes) as staged:
            self._encode(staged, partial)
        write_auxiliary(partial, self.spec, self._where, describes_bands=True)
        if self._where.transform:
            write_world_file(partial, self._where.transform)

    @abstractmethod
    def _encode(self, staged: Any, partial: Path) -> None: ...


class PngSink(PictureSink):
    """A mask becomes alpha."""

    format_name, dtypes, channel_counts, max_side = "PNG", ("uint8", "uint16"), (1, 2, 3, 4), 1_000_000

    def __init__(self, path: Path, spec: OutputSpec, options: PathOptions) -> None:
        super().__init__(path, spec, options)
        if spec.channels in (2, 4):
            if spec.has_mask:
                raise SinkError(f"A PNG of {spec.channels} channels has none left for missing pixels. Write a .tif.")
            self.notes += (f"Viewers take the last of the {spec.channels} channels of {path.name} for alpha.",)

    def _as_staged(self, spec: OutputSpec) -> OutputSpec:
        shape = (*spec.shape[:2], spec.channels + self.spec.has_mask)
        has_palette = spec.is_labels and spec.dtype == np.uint8  # a PNG's has at most 256 colours
        return replace(spec, shape=shape, channel_names=None, is_labels=has_palette)

    def _store(self, box: Box, pixels: np.ndarray, valid: np.ndarray | None) -> None:
        if self.spec.has_mask:
            pixels = np.dstack([pixels, _opacity(box, valid, self.spec.dtype)])
        self._files[0].write(box, pixels)

    def _encode(self, staged: Any, partial: Path) -> None:
        convert(staged, partial, _ends_as_png, driver="PNG")


class JpegSink(PictureSink):
    """A mask goes in the `.msk` file that GDAL reads."""

    format_name, dtypes, channel_counts, max_side = "JPEG", ("uint8",), (1, 3), 65_500

    def _check(self, spec: OutputSpec) -> None:
        if spec.is_labels:
            raise SinkError(
                "JPEG is lossy, and would turn labels into other labels. "
                'Write a .png or .tif, or pass returns="values" if the model gives a grey image.'
            )
        super()._check(spec)

    def _as_staged(self, spec: OutputSpec) -> OutputSpec:
        return replace(spec, nodata=None)

    def _tile_files(self, partial: Path) -> list[tuple[Path, bytes, int]]:
        files = super()._tile_files(partial)
        if self.spec.has_mask:
            shared_by_bands = {f"INTERNAL_MASK_FLAGS_{band + 1}": "2" for band in range(self.spec.channels)}
            header = tiff_header(OutputSpec(self.spec.shape[:2], np.dtype(np.uint8)), TILE, "deflate", shared_by_bands)
            files.append((beside(partial, MASK), header, 6))
        return files

    def _store(self, box: Box, pixels: np.ndarray, valid: np.ndarray | None) -> None:
        self._files[0].write(box, pixels)
        if self.spec.has_mask:
            self._files[1].write(box, _opacity(box, valid, np.dtype(np.uint8)))

    def _encode(self, staged: Any, partial: Path) -> None:
        whole = Box.of(self.spec.shape)
        strips = (staged.read(window=(rows, whole.columns)) for rows in whole.rows.cut(STRIP_ROWS))
        write_jpeg(partial, (np.moveaxis(strip, 0, -1) for strip in strips), whole.rows.size)


def _ends_as_png(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(PNG_END), 0))
        return file.read() == PNG_END


def _opacity(box: Box, valid: np.ndarray | None, dtype: np.dtype[Any]) -> np.ndarray:
    opaque = np.array(np.iinfo(dtype).max, dtype)
    return np.broadcast_to(opaque, box.shape) if valid is None else valid * opaque
