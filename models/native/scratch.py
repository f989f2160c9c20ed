"""Tensors that wait on disk between passes. Unless the files are to last, they have no name, so none is left behind."""

import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from tiler.errors import BudgetError
from tiler.files import read_rows, write_rows
from tiler.geometry import AXES, Box
from tiler.models.native.stages import Stage
from tiler.models.operations import Pad
from tiler.models.specialise import SizedGraph


class ScratchPlan:
    """Which file holds each tensor. A file is reused once its tensor is dead: rewriting pages beats allocating them."""

    def __init__(self, graph: SizedGraph, stages: Sequence[Stage]) -> None:
        self.graph = graph
        self.files: dict[str, int] = {}
        self.file_bytes: list[int] = []
        last_use = {name: index for index, stage in enumerate(stages) for name in stage.recalled}
        for index, stage in enumerate(stages[:-1]):
            for name in stage.written:
                (rows, columns), channels = graph.sizes[name], graph.nodes[name].channels
                busy = {file for held, file in self.files.items() if last_use[held] >= index}
                self.files[name] = self._choose(4 * rows * columns * channels, busy)

    def _choose(self, needed: int, busy: set[int]) -> int:
        """The smallest free file that is large enough, or else the largest."""
        free = [file for file in range(len(self.file_bytes)) if file not in busy]
        if not free:
            self.file_bytes.append(needed)
            return len(self.file_bytes) - 1
        file = min(free, key=lambda file: (self.file_bytes[file] < needed, abs(self.file_bytes[file] - needed)))
        self.file_bytes[file] = max(self.file_bytes[file], needed)
        return file


class Scratch:
    def __init__(self, plan: ScratchPlan, folder: Path | None, closing: ExitStack, lasts: bool = False) -> None:
        self._plan, self._folder = plan, folder

        def opened(index: int) -> IO[bytes]:
            if not (lasts and folder):
                return tempfile.TemporaryFile("w+b", buffering=0, dir=folder)
            (folder / f"tensors-{index}").touch()
            return (folder / f"tensors-{index}").open("r+b", buffering=0)

        with self._explained():
            self._files = [closing.enter_context(opened(index)) for index in range(len(plan.file_bytes))]

    @property
    def sizes(self) -> list[int]:
        return [os.fstat(file.fileno()).st_size for file in self._files]

    def read(self, name: str, box: Box, pixels: np.ndarray) -> None:
        node = self._plan.graph.nodes[name]
        if not isinstance(node.operation, Pad) or node.operation.runs_a_kernel:
            self._read_stored(name, box, pixels)
            return
        size = self._plan.graph.sizes[node.inputs[0]]
        unrolled = box.shifted(-node.operation.pads[0], -node.operation.pads[1])
        for rows, columns in itertools.product(*(unrolled[axis].cut(size[axis]) for axis in AXES)):
            part = Box(rows, columns)
            source = part.shifted(*(part[axis].start % size[axis] - part[axis].start for axis in AXES))
            self._read_stored(node.inputs[0], source, pixels[part.relative_to(unrolled).slices])

    def _read_stored(self, name: str, box: Box, pixels: np.ndarray) -> None:
        with self._explained():
            read_rows(self._files[self._plan.files[name]].fileno(), pixels, *self._place(name, box))

    def write(self, name: str, box: Box, pixels: np.ndarray) -> None:
        with self._explained():
            write_rows(self._files[self._plan.files[name]].fileno(), pixels, *self._place(name, box))

    def _place(self, name: str, box: Box) -> tuple[int, int]:
        pixel_bytes = 4 * self._plan.graph.nodes[name].channels
        row_bytes = self._plan.graph.sizes[name][1] * pixel_bytes
        return box.rows.start * row_bytes + box.columns.start * pixel_bytes, row_bytes

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            folder = self._folder or tempfile.gettempdir()
            raise BudgetError(
                f"Cannot use {folder} for scratch files: {error.strerror}. Pass another as scratch=."
            ) from error
