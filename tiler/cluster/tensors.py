"""A model of several passes on a cluster. The client adds up statistics, and tensors wait where all can reach them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from tiler.errors import ClusterError
from tiler.geometry import AXES
from tiler.io.objects import Objects, content_of
from tiler.io.urls import explained
from tiler.models.native.executor import NativeSession
from tiler.models.native.shared_scratch import SharedScratch, dead_after
from tiler.tiling import Tiling

_ROOT, _MARK = "shared-tensors", "ready"


class SharedPasses(NamedTuple):
    """What a worker needs of the passes so far."""

    objects: Objects
    folder: str
    tilings: Sequence[Tiling]
    statistics: Mapping[str, str]

    @contextmanager
    def session(self, executor: Any) -> Iterator[NativeSession]:
        with explained(self.objects.location) as name:
            if content_of(self.objects, f"{self.folder}/{_MARK}") is None:
                raise ClusterError(
                    f"The model's passes leave tensors for each other in {name}, which a worker cannot see. "
                    "Pass a folder that all workers share as scratch=."
                )
        session = NativeSession(executor, self.scratch(executor))
        session.adopt(self.statistics)
        yield session

    def scratch(self, executor: Any) -> SharedScratch:
        def cores(index: int) -> list[Any]:
            return [self.tilings[index].core_spans(axis) for axis in AXES]

        return SharedScratch(executor.scratch_plan, executor.passes, cores, _Within(self.objects, self.folder))


class _Within(NamedTuple):
    objects: Objects
    folder: str

    def get(self, keys: Sequence[str]) -> list[bytes]:
        with explained(self.objects.location):
            return self.objects.get([f"{self.folder}/{key}" for key in keys])

    def put(self, objects: Mapping[str, Any]) -> None:
        with explained(self.objects.location):
            self.objects.put({f"{self.folder}/{key}": data for key, data in objects.items()})


class ClientSession:
    """A StagedSession that computes nothing itself."""

    def __init__(self, executor: Any, objects: Objects, tilings: Sequence[Tiling]) -> None:
        self._executor = executor
        # A new name each time, so that a task which is still running somewhere cannot write into it.
        self.passes = SharedPasses(objects, f"{_ROOT}/{os.urandom(8).hex()}", tilings, {})
        self._session = NativeSession(executor, self.passes.scratch(executor))
        self._finished = 0

    def start(self) -> None:
        self.clear()
        _Within(*self.passes[:2]).put({_MARK: b"1"})

    def clear(self) -> None:
        self._remove(_ROOT)

    def drop_dead(self, index: int) -> None:
        """The tensors that no pass from this one on reads. By now the journal no longer vouches for them."""
        for name in dead_after(self._executor.passes, index - 1):
            self._remove(f"{self.passes.folder}/{name}")

    def add(self, totals: Any) -> None:
        self._session.totals.merge(totals)

    def worker(self, index: int) -> Any:
        return self._session.worker(index)

    def finish(self, index: int) -> None:
        self._session.finish(index)
        self._finished = index + 1
        self.passes = self.passes._replace(statistics=self._session.state()["statistics"])

    def state(self) -> dict[str, Any]:
        grids = [tiling.grid for tiling in self.passes.tilings[: self._finished]]
        return {"on_cluster": self._session.state(), "folder": self.passes.folder.rpartition("/")[2], "grids": grids}

    def restore(self, state: Mapping[str, Any]) -> bool:
        """The finished passes keep the cores by which their tensors were cut."""
        objects, _, tilings, _ = self.passes
        if not ("on_cluster" in state and state["folder"].isalnum()):
            return False
        folder = f"{_ROOT}/{state['folder']}"
        with explained(objects.location):
            if content_of(objects, f"{folder}/{_MARK}") is None or not self._session.restore(state["on_cluster"]):
                return False
        earlier = [
            replace(tiling, core=tuple(core), region=tuple(region), swath=swath)
            for tiling, (core, region, swath) in zip(tilings, state["grids"], strict=False)
        ]
        self._finished = len(earlier)
        statistics = state["on_cluster"]["statistics"]
        self.passes = SharedPasses(objects, folder, [*earlier, *tilings[len(earlier) :]], statistics)
        return True

    def release(self) -> None:
        self._session.release()

    def stop(self) -> None:
        self._session.stop()

    def _remove(self, key: str) -> None:
        with explained(self.passes.objects.location):
            self.passes.objects.remove_folder(key)
