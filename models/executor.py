"""What the run loop asks of any model."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from tiler.geometry import AxisGeometry, Box, Geometry, Size, Span
from tiler.models.graph import Graph
from tiler.models.inputs import Inputs

Read = Callable[[Box, np.ndarray], None]  # fills the array with that box of the image, as the model takes it
Write = Callable[[str, Box, np.ndarray], None]  # takes that box of the named head; the array is then reused
Wanted = Callable[[str, Box], np.ndarray]  # for each pixel in that box of the named head, whether it will be kept


class Worker(Protocol):
    def __call__(self, cores: Sequence[Box], read: Read, write: Write, wanted: Wanted | None = None) -> float:
        """Computes the cores of a region, and returns their work. It may write anything for what is not wanted."""


@dataclass(frozen=True)
class Job:
    """What an executor is asked to run on."""

    shape: tuple[int, int, int]
    dtype: np.dtype[Any]
    halo: Size | None = None  # the caller's, if given
    core: Size | None = None  # likewise
    threads: int = 1
    is_chip: bool = False  # the model is only ever called on this size, which may be the only one that it takes
    padded: Size | None = None  # the least that the image is padded to, where the graph alone would take less
    wants_labels: bool = False  # and nothing else, so an executor may reduce its heads
    outputs: tuple[str, ...] = ("logits",)  # what `output=` asks for

    @property
    def is_one_window(self) -> bool:
        return self.core is not None and all(side >= size for side, size in zip(self.core, self.shape, strict=False))


@dataclass(frozen=True)
class Head:
    """One output of the model, on one image."""

    name: str
    shape: tuple[int, ...]  # HxW or HxWxC
    dtype: np.dtype[Any]
    geometry: Geometry
    returns: str
    is_reduced: bool = False  # the executor has already turned its scores into labels
    serves: str | None = None  # the one of the job's outputs that it is for, if not all
    classes: tuple[Any, ...] | None = None  # the model's own, by channel; its labels are positions among them


class Style(NamedTuple):
    """How an executor departs from exact windows of any size."""

    description: str = ""  # for the plan
    core: Size | None = None  # the only one that it takes
    overlapping_window: Size | None = None  # its cores are stripes of these, and its work is their area


class Pass(Protocol):
    """One sweep over the image. Only the last one writes heads."""

    @property
    def extent(self) -> Size:
        """The image pixels that its cores cover."""

    @property
    def alignment(self) -> Size: ...

    @property
    def preferred_core(self) -> Size:
        """A larger one is no faster."""

    @property
    def smallest_share(self) -> int:
        """How many pixels are worth a thread."""

    @property
    def batch(self) -> int:
        """How many cores it would like at once."""

    def reads(self, axis: int, core: Span) -> list[Span]:
        """A core's reads of the image are every pair of a row span and a column span."""

    def work(self, axis: int, core: Span) -> np.ndarray:
        """A core's work is the dot product of these for its rows and its columns."""

    def worker_bytes(self, core: Box) -> int: ...

    def write_rows(self, core: Size) -> int:
        """The most image rows whose results are written at once."""


class Session(Protocol):
    """What one run keeps between passes."""

    def worker(self, index: int) -> Worker:
        """For one thread in that pass."""

    def finish(self, index: int) -> None: ...


class Executor(Protocol):
    """A model, made ready for one job."""

    @property
    def size(self) -> Size:
        """Of the image once it is padded to a size that the model takes."""

    @property
    def input_dtype(self) -> np.dtype[Any]: ...

    @property
    def heads(self) -> Sequence[Head]: ...

    @property
    def passes(self) -> Sequence[Pass]: ...

    @property
    def weight_bytes(self) -> int: ...

    @property
    def scratch_bytes(self) -> int:
        """Of disk."""

    @property
    def style(self) -> Style: ...

    def trial_bytes(self, core: Size | None) -> int:
        """The memory of its probes and, with a core, of `check_seams`."""

    def check_seams(self, core: Size, read: Read) -> float | None:
        """Where the geometry is only declared, tests it on the image and returns the largest error."""

    def session(self, scratch: Path | None) -> AbstractContextManager[Session]: ...


@runtime_checkable
class StagedSession(Session, Protocol):
    """One whose passes leave results for the later ones."""

    def state(self) -> dict[str, Any]:
        """After a pass, in values that JSON holds."""

    def restore(self, state: Mapping[str, Any]) -> bool:
        """Whether that state and the scratch files still hold."""

    def release(self) -> None:
        """After a pass, frees the memory of its workers, which the next would else reuse."""

    def stop(self) -> None:
        """Makes its workers raise soon, since in a later pass they may never call `read` or `write`."""


@runtime_checkable
class StagedExecutor(Protocol):
    def lasting_session(self, folder: Path) -> AbstractContextManager[StagedSession]:
        """Its scratch files stay in that folder."""


class Model:
    """What `tiler.load` returns."""

    executor: str
    geometry: Geometry | None  # None where it is known only once the model has seen data
    graph: Graph | None = None  # where the geometry is derived from one
    halo: Size | None = None  # as declared to `load`
    returns: str | None = None  # likewise
    declared_size: Size | None = None  # the height and width that its file fixes
    notes: tuple[str, ...] = ()
    file_bytes = 0  # of the ONNX file that it keeps, to be loaded in another way
    is_serial = False  # one thread calls it, and each call uses all of the job's
    layouts: Mapping[str, str] = MappingProxyType({})  # of each head as its framework gives it, where known
    takes_time = False  # its layout has a time axis
    variants: Callable[[Model, Inputs], Model] | None = None
    adapter: Any = None  # what it was loaded from, with which options
    on_own_framework: Callable[[], Model]  # loads it again, on ONNX Runtime or PyTorch

    def prepare(self, job: Job) -> Executor:
        raise NotImplementedError

    def trace(self, size: Size) -> Any:
        """Of a module: the OnnxFile that was exported to run on that size, if it could be."""
        return None

    def taking(self, inputs: Inputs) -> Model:
        """The same model, given those inputs as one stacked image."""
        return self.variants(self, inputs) if self.variants else self

    def __repr__(self) -> str:
        return f"<Model on the {self.executor} executor: {self.geometry or 'geometry not yet probed'}>"


def extent_of(geometry: AxisGeometry, size: int) -> int:
    """How many image pixels the cores of `size` outputs cover."""
    return math.floor(size * geometry.stride) or 1


def owned(geometry: AxisGeometry, core: Span, extent: int, size: int) -> Span:
    """The outputs, of `size`, that a core gives. The last core takes whatever is left."""
    start, stop = geometry.outputs(core)
    return Span(start, size if core.stop >= extent else stop)


def work_of(sweep: Pass, core: Box) -> float:
    return float(sweep.work(0, core.rows) @ sweep.work(1, core.columns))


def cropped(outputs: int, stride: Fraction, size: int, padded: int) -> int:
    """How many of the outputs for a padded image belong to the image itself."""
    if padded == size:
        return outputs
    own_border = max(outputs - math.ceil(padded / stride), 0)  # of a model that pads more than it trims
    return min(outputs - math.floor((padded - size) / stride), math.ceil(size / stride) + own_border)
