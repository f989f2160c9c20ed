"""What a cluster adds to a plan: its workers' threads and memory, its refusals, and what the workers are sent."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tiler.cluster.execution import ClusterExecution
from tiler.cluster.packing import packed
from tiler.errors import ClusterError, OptionError, SinkError
from tiler.extras import import_extra
from tiler.io.foreign import is_instance
from tiler.io.urls import without_secrets
from tiler.io.zarr_pixels import SharedSink
from tiler.io.zarr_sink import ZarrArraySink
from tiler.machine import available_bytes
from tiler.models.executor import Model
from tiler.options import Options
from tiler.several_inputs import opened
from tiler.stats import Tally
from tiler.work import Work


class Cluster:
    def __init__(self, source: Any, options: Options) -> None:
        """Both are as the caller gave them. The weakest worker sets the defaults, since all follow one plan."""
        self._client = options["client"]
        with self._connected() as client:
            workers = client.scheduler_info(n_workers=-1)["workers"].values()
        if not workers:
            raise ClusterError("The cluster has no workers to plan for. Call client.wait_for_workers(1) first.")
        self.workers, self.options, self._source = len(workers), options.copy(), source
        if options.get("threads") is None:
            self.options["threads"] = min(worker["nthreads"] for worker in workers)
        if options.get("memory") is None:
            unlimited = available_bytes() // self.workers
            self.options["memory"] = min(worker["memory_limit"] or unlimited for worker in workers) // 2

    def prepare(self, model: Model, work: Work) -> None:
        """Refuses what workers could not read or write."""
        for product, sink in work.outputs.planned:
            is_private = isinstance(sink, ZarrArraySink) and not is_instance(
                sink.store, "zarr.storage", "LocalStore", "FsspecStore", "ObjectStore"
            )
            if is_private or not isinstance(sink, SharedSink):
                raise SinkError(
                    f"With client=, each worker stores its own part of the {product.spec.name}, which only Zarr "
                    "allows. Pass as out a .zarr path or URL, or a zarr array on a disk or in an object store."
                )
        self._job = packed(model, opened(self._source, self.options), self.options, work)
        # Of a disk that this machine sees. Copies of the input go to each worker's own.
        self.scratch_bytes = work.executor.scratch_bytes if work.outputs.scratch_folder else 0

    def lines(self) -> list[tuple[str, str]]:
        return [("workers", f"{self.workers:,} on Dask; the windows at a time and the memory are each one's")]

    def run(self, *arguments: Any) -> Tally:
        """Takes the arguments of an Execution."""
        with self._connected() as client:
            return ClusterExecution(client, self._job, *arguments).run()

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        distributed, given = import_extra("distributed", "dask"), self._client
        if isinstance(given, str):
            try:
                client = distributed.Client(given, set_as_default=False)
            except (OSError, ValueError) as error:
                raise ClusterError(f"No scheduler answers at {without_secrets(given)}. Check the address.") from error
            with client:
                yield client
        elif not isinstance(given, distributed.Client) or given.asynchronous:
            raise OptionError(
                f"client= cannot be a {type(given).__name__}, or asynchronous. "
                "Pass a dask.distributed.Client, or its scheduler's address."
            )
        elif given.status != "running":
            raise ClusterError(f"The client is {given.status}. Pass one that is connected.")
        else:
            yield given
