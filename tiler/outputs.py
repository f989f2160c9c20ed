"""Pairs each product of a run with the sink that stores it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from tiler.errors import SinkError
from tiler.geometry import AXES, Size
from tiler.io.protocols import OutputSpec, Sink
from tiler.io.raster import Raster
from tiler.io.sinks import make_sink
from tiler.postprocessing import Product

_LARGEST_CHUNK_SIDE = 1024


@dataclass(frozen=True)
class Output:
    product: Product
    spec: OutputSpec
    sink: Sink


class Outputs:
    def __init__(
        self, products: Sequence[Product], out: Any, source: Raster, core: Size | None, overwrite: bool
    ) -> None:
        self._products, self._source, self._core, self._overwrite = products, source, core, overwrite
        self._is_dict = len(products) > 1 or isinstance(out, Mapping)
        self._targets = _targets([product.head.name for product in products], out)
        self.planned = self._checked()

    @property
    def folder(self) -> Path | None:
        """Where the first file goes."""
        return next((_path(out).parent for out in self._targets if _is_path(out)), None)

    def grid(self, alignment: Size) -> Size:
        """Regions that end on multiples of this, in image pixels, hold whole chunks of every sink."""
        sides = (
            math.lcm(
                alignment[a], *((o.sink.chunks[a] * o.product.head.geometry[a].stride).numerator for o in self.planned)
            )
            for a in AXES
        )
        return next(sides), next(sides)

    @contextmanager
    def opened(self) -> Iterator[list[Output]]:
        """New sinks for each run, since the disk may have changed since the plan was made."""
        outputs = self._checked()
        try:
            for output in outputs:
                output.sink.open()
            yield outputs
        except BaseException:
            for output in outputs:
                output.sink.abort()
            raise

    def commit(self, outputs: list[Output]) -> Any:
        results = {output.product.head.name: output.sink.commit() for output in outputs}
        return results if self._is_dict else results.popitem()[1]

    def _checked(self) -> list[Output]:
        specs = [OutputSpec(product.shape, product.dtype, self._chunk_grid(product)) for product in self._products]
        return [
            Output(product, spec, make_sink(out, spec, overwrite=self._overwrite, source=self._source))
            for product, spec, out in zip(self._products, specs, self._targets, strict=True)
        ]

    def _chunk_grid(self, product: Product) -> Size:
        """Chunks of whole cores, where the caller's core is small enough to be one."""
        sides = []
        for axis, geometry in enumerate(product.head.geometry):
            fits = self._core and self._core[axis] / geometry.stride <= min(_LARGEST_CHUNK_SIDE, product.shape[axis])
            sides.append(math.ceil((self._core[axis] if self._core and fits else geometry.alignment) / geometry.stride))
        return sides[0], sides[1]


def _targets(names: list[str], out: Any) -> list[Any]:
    if out is None or (len(names) == 1 and not isinstance(out, Mapping)):
        return [out] * len(names)
    if not isinstance(out, Mapping) or set(out) != set(names):
        raise SinkError(f"The model has the outputs {names}. Pass out as a dict with those keys, or choose with head=.")
    places = [
        _path(target).resolve() if _is_path(target) else id(target) for target in out.values() if target is not None
    ]
    if len(set(places)) < len(places):
        raise SinkError("Two entries of out are the same. Give each output a place of its own.")
    return [out[name] for name in names]


def _is_path(out: Any) -> bool:
    return isinstance(out, str | PathLike)


def _path(out: Any) -> Path:
    return Path(out).expanduser()
