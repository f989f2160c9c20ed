"""Pairs each product of a run with the sink that stores it."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from tiler.errors import OptionError, OutputExistsError, SinkError
from tiler.geometry import AXES, Size
from tiler.io.overlap import check_path_apart
from tiler.io.path_sink import PathSink
from tiler.io.protocols import ResumableSink, Sink
from tiler.io.raster import Raster
from tiler.io.sinks import is_geotiff, is_url, local_path, make_sink
from tiler.options import Settings
from tiler.postprocessing import Product

NAME = "{output}"  # in a path, stands for each output's name
_LARGEST_CHUNK_SIDE = 1024
_LARGEST_CHUNK_SPAN = 2048  # in input pixels


class Output(NamedTuple):
    product: Product
    sink: Sink


class Outputs:
    def __init__(
        self, products: Sequence[Product], out: Any, gives_dict: bool, sources: Sequence[Raster], settings: Settings
    ) -> None:
        """`sources` are the image, and then whatever else is read."""
        self._source = replace(sources[0], files=tuple(path for raster in sources for path in raster.files))
        self._settings = settings
        self._products = [self._placed(product) for product in products]
        self._is_dict = gives_dict or len(products) > 1 or isinstance(out, Mapping)
        self._targets = _targets([product.spec.name for product in products], out, self._is_dict)
        if settings.cog and not any(map(is_geotiff, self._targets)):
            raise OptionError("cog=True writes a Cloud Optimized GeoTIFF. Pass a .tif path as out, or omit it.")
        self.planned = self._checked()

    @property
    def scratch_folder(self) -> Path | None:
        """The caller's, or where the first file goes."""
        return self._settings.scratch or next((_place(out).parent for out in self._targets if _is_path(out)), None)

    def require_apart(self, path: Path) -> None:
        check_path_apart(path.absolute(), self._source)
        if any(path.resolve().is_relative_to(_place(out)) for out in self._targets if _is_path(out)):
            raise SinkError(f"{path} is an output of the run, or lies within one. Choose another name.")

    def grid(self, alignment: Size) -> Size:
        """Regions that end on multiples of this, in image pixels, hold whole chunks of every sink."""
        chunks = [[sink.chunks[a] * product.head.geometry[a].stride for product, sink in self.planned] for a in AXES]
        rows, columns = (math.lcm(alignment[a], *(side.numerator for side in chunks[a])) for a in AXES)
        return rows, columns

    @contextmanager
    def claimed(self) -> Iterator[list[Output]]:
        """New sinks for each run, since the disk may have changed since the plan was made. They are not yet open."""
        outputs = self._checked()
        try:
            for _, sink in outputs:
                if isinstance(sink, ResumableSink):
                    sink.claim()
            yield outputs
        except BaseException:
            for output in outputs:
                output.sink.abort()
            raise

    def commit(self, outputs: list[Output]) -> Any:
        for _, sink in outputs:  # all first, so that none is published unless all can be
            if isinstance(sink, ResumableSink):
                sink.finish()
        at_paths = [sink for _, sink in outputs if isinstance(sink, PathSink)]
        with ExitStack() as undo:  # what can be taken back goes first, and deleting old outputs, which is slow, last
            for sink in at_paths:
                sink.publish(undo, is_alone=len(outputs) == 1)
            others = {id(sink): sink.commit() for _, sink in outputs if not isinstance(sink, PathSink)}
            undo.pop_all()
        results = {
            product.spec.name: sink.commit() if isinstance(sink, PathSink) else others[id(sink)]
            for product, sink in outputs
        }
        return results if self._is_dict else results.popitem()[1]

    def _checked(self) -> list[Output]:
        settings = self._settings
        options: dict[str, Any] = {"overwrite": settings.overwrite, "source": self._source, "scratch": settings.scratch}
        outputs, existing = [], []
        for product, out in zip(self._products, self._targets, strict=True):
            try:
                outputs.append(Output(product, make_sink(out, product.spec, cog=settings.cog, **options)))
            except OutputExistsError as error:
                existing.append(error)
        if existing:  # the run counts as finished only if all of them do
            raise SinkError(str(existing[0])) if outputs else existing[0]
        return outputs

    def _placed(self, product: Product) -> Product:
        """With where it lies in the world, and the axes that the model does not take."""
        geometry, part, known = product.head.geometry, product.part, self._source.georeferencing
        top, left = (geometry[axis].offset + part[axis].start * geometry[axis].stride for axis in AXES)
        spec = replace(
            product.spec,
            grid=self._chunk_grid(product),
            largest_chunk=math.ceil(_LARGEST_CHUNK_SPAN / max(geometry.stride)),
            georeferencing=known and known.resampled(geometry.stride, (top, left), part.shape),
            further_axes=self._source.further_axes,
        )
        return replace(product, spec=spec)

    def _chunk_grid(self, product: Product) -> Size:
        """Chunks of whole cores, where the caller's core is small enough to be one."""
        sides, core = [], self._settings.core
        for axis, geometry in enumerate(product.head.geometry):
            fits = core and core[axis] / geometry.stride <= min(_LARGEST_CHUNK_SIDE, product.part.shape[axis])
            sides.append(math.ceil((core[axis] if core and fits else geometry.alignment) / geometry.stride))
        return sides[0], sides[1]


def _targets(names: list[str], out: Any, is_dict: bool) -> list[Any]:
    if isinstance(out, str | PathLike) and NAME in os.fsdecode(out):
        out = {name: os.fsdecode(out).replace(NAME, re.sub(r"[^\w.-]|^\.", "_", name)) for name in names}
        is_dict = True
    if out is None or not is_dict:
        return [out] * len(names)
    if not isinstance(out, Mapping) or set(out) != set(names):
        raise SinkError(
            f"The run has the outputs {names}. Put {NAME} in the path, pass a dict with those keys, "
            "or choose with head=."
        )
    places = [_place(target) for target in out.values() if target is not None]
    if len(set(places)) < len(places):
        raise SinkError("Two entries of out are the same. Give each output a place of its own.")
    paths = [place for place in places if isinstance(place, Path)]
    if inner := next((path for path in paths if any(other in path.parents for other in paths)), None):
        raise SinkError(f"{inner} lies within another entry of out. Give each output a place of its own.")
    return [out[name] for name in names]


def _is_path(out: Any) -> bool:
    return isinstance(out, str | PathLike) and not is_url(out)


def _place(out: Any) -> Any:
    return local_path(out).resolve() if _is_path(out) else out.rstrip("/") if is_url(out) else id(out)
