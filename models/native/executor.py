"""The native model, its executor for one image, and the state of one run."""

from __future__ import annotations

import base64
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from operator import gt
from pathlib import Path
from typing import Any

import numpy as np

from tiler.geometry import AXES, Box, Size
from tiler.machine import boot_identity
from tiler.models import cache
from tiler.models.executor import Job, Model, Read, Style, Wanted, Write, work_of
from tiler.models.graph_model import specialise
from tiler.models.native.footprints import Footprint
from tiler.models.native.library import DRIVER, load_kernels
from tiler.models.native.lowering import Lowered
from tiler.models.native.program import Program
from tiler.models.native.rings import Arena
from tiler.models.native.scratch import Scratch, ScratchPlan
from tiler.models.native.stages import split_into_stages
from tiler.models.native.statistics import ImageTotals, Partial, Totals, combine, kernel_for
from tiler.models.native.stream_pass import MAX_PROGRAMS, StreamPass
from tiler.models.native.target import Target
from tiler.models.operations import Constant, Statistic


class NativeModel(Model):
    executor = "native"

    def __init__(self, lowered: Lowered, target: Target, weight_bytes: int) -> None:
        self.lowered, self.target, self.weight_bytes = lowered, target, weight_bytes
        self.geometry = next(iter(lowered.geometries.values()))
        self.graph, self.declared_size = lowered.graph, lowered.graph.declared_size
        operations = (node.operation for node in lowered.graph.nodes)
        accumulators = [kernel_for(operation) for operation in operations if isinstance(operation, Statistic)]
        self.kernels = load_kernels(
            [DRIVER, *accumulators, *(layer.kernel for layer in lowered.layers.values())], target
        )

    def prepare(self, job: Job) -> NativeExecutor:
        return NativeExecutor(self, job)


class NativeExecutor:
    input_dtype = np.dtype(np.float32)
    style = Style()

    def __init__(self, model: NativeModel, job: Job) -> None:
        lowered = model.lowered
        self.kernels, self.weight_bytes = model.kernels, model.weight_bytes
        self.graph, self.heads = specialise(lowered.graph, lowered.geometries, job)
        self.size = self.graph.size
        stages = split_into_stages(self.graph)
        self.passes = [
            StreamPass(self.graph, lowered.layers, stage, self.heads if stage.is_last else [], job, model.target.lanes)
            for stage in stages
        ]
        self.scratch_plan = ScratchPlan(self.graph, stages)
        self.scratch_bytes = sum(self.scratch_plan.file_bytes)

    def trial_bytes(self, core: Size | None) -> int:
        return 0

    def check_seams(self, core: Size, read: Read) -> None:
        """The geometry is derived, so there is nothing to sample."""

    @contextmanager
    def session(self, scratch: Path | None) -> Iterator[NativeSession]:
        with ExitStack() as closing:
            yield NativeSession(self, Scratch(self.scratch_plan, scratch, closing))

    @contextmanager
    def lasting_session(self, folder: Path) -> Iterator[NativeSession]:
        with ExitStack() as closing:
            yield NativeSession(self, Scratch(self.scratch_plan, folder, closing, lasts=True))


class NativeSession:
    def __init__(self, executor: NativeExecutor, scratch: Scratch) -> None:
        self.executor, self.scratch = executor, scratch
        nodes = executor.graph.nodes.items()
        self.vectors = {name: node.operation.values for name, node in nodes if isinstance(node.operation, Constant)}
        self.is_stopped = False
        self.totals = ImageTotals()  # of the current pass
        self._lock = threading.Lock()
        self._busy: list[Arena] = []
        self._idle: list[Arena] = []  # from earlier passes: fresh pages cost a fault each

    def worker(self, index: int) -> StreamWorker:
        with self._lock:
            self._busy.append(self._idle.pop() if self._idle else Arena())
            return StreamWorker(self, self.executor.passes[index], self._busy[-1])

    def add(self, partial: Partial) -> None:
        with self._lock:
            self.totals.add(partial)

    def finish(self, index: int) -> None:
        graph, self._idle, self._busy = self.executor.graph, self._busy, []
        totals, self.totals = self.totals, ImageTotals()
        for name in self.executor.passes[index].stage.statistics:
            rows, columns = graph.sizes[graph.nodes[name].inputs[0]]
            self.vectors[name] = combine(graph.nodes[name], totals, rows * columns)

    def state(self) -> dict[str, Any]:
        nodes = self.executor.graph.nodes
        found = {name: values for name, values in self.vectors.items() if isinstance(nodes[name].operation, Statistic)}
        statistics = {name: base64.b64encode(values.astype("<f8")).decode() for name, values in found.items()}
        return {"holds_for": self._circumstances, "scratch_sizes": self.scratch.sizes, "statistics": statistics}

    def restore(self, state: Mapping[str, Any]) -> bool:
        if state.get("holds_for") != self._circumstances or any(map(gt, state["scratch_sizes"], self.scratch.sizes)):
            return False
        self.adopt(state["statistics"])
        return True

    def adopt(self, statistics: Mapping[str, str]) -> None:
        """As `state` gives them."""
        self.vectors |= {name: np.frombuffer(base64.b64decode(text), "<f8") for name, text in statistics.items()}

    def release(self) -> None:
        self._idle = []

    def stop(self) -> None:
        self.is_stopped = True

    @property
    def _circumstances(self) -> str:
        """Scratch files are too large to sync, so they hold only as long as this system's page cache does."""
        return cache.key(boot_identity(), cache.source_digest("**/*.py"))


class StreamWorker:
    def __init__(self, session: NativeSession, stream_pass: StreamPass, arena: Arena) -> None:
        self._session, self._pass, self._graph = session, stream_pass, session.executor.graph
        self._arena = arena
        self._totals = Totals(self._graph.nodes[name] for name in stream_pass.stage.statistics)
        self._programs: OrderedDict[tuple[Footprint, Footprint], tuple[Program, float]] = OrderedDict()

    def __call__(self, cores: Sequence[Box], read: Read, write: Write, wanted: Wanted | None = None) -> float:
        return sum(self._compute(core, read, write) for core in cores)

    def _compute(self, core: Box, read: Read, write: Write) -> float:
        session, graph, is_last = self._session, self._graph, self._pass.stage.is_last
        (rows, down), (columns, across) = (self._pass.footprint(axis, core[axis]) for axis in AXES)

        def moved(tensor: str, box: Box) -> Box:
            """From the coordinates of the core that the program was made for, to this core's."""
            if not (down or across):
                return box
            tall, wide = graph.strides[0][tensor], graph.strides[1][tensor]
            return box.shifted(down * tall.denominator // tall.numerator, across * wide.denominator // wide.numerator)

        def read_tensor(tensor: str, box: Box, pixels: np.ndarray) -> None:
            if session.is_stopped:
                raise InterruptedError
            if tensor == graph.image.name:
                read(moved(tensor, box), pixels)
            elif tensor in session.vectors:
                pixels[0, 0] = session.vectors[tensor]
            else:
                session.scratch.read(tensor, moved(tensor, box), pixels)

        def write_tensor(tensor: str, box: Box, pixels: np.ndarray) -> None:
            if not is_last:
                session.scratch.write(tensor, moved(tensor, box), pixels)
            for output in graph.outputs if is_last else ():
                if output.node == tensor:
                    write(output.name, moved(tensor, box), pixels if output.has_channel_axis else pixels[..., 0])

        program, work = self._program(rows, columns)
        self._totals.reset()
        program.run(read_tensor, write_tensor)
        if not is_last:
            session.add(self._totals.of_core())
        return work

    def _program(self, rows: Footprint, columns: Footprint) -> tuple[Program, float]:
        key = rows, columns
        if key not in self._programs:
            layout = self._pass.stream.lay_out(rows, columns)
            if not self._arena.holds(layout.buffer_floats, layout.zero_floats):
                self._programs.clear()  # they would keep the old memory alive
            elif len(self._programs) == MAX_PROGRAMS:
                self._programs.popitem(last=False)
            program = Program(self._pass.stream, layout, self._session.executor.kernels, self._arena, self._totals)
            self._programs[key] = program, work_of(self._pass, Box(rows.core, columns.core))
        self._programs.move_to_end(key)
        return self._programs[key]
