"""dask's overlapping blocks, around ONNX Runtime."""

from typing import Any

import dask.array
import numpy as np

from bench.contenders import Stats, Timed, onnxruntime
from bench.contenders.window_loop import Infer, Stopwatch, WindowLoop


def prepare(model: str, **options: Any) -> Timed:
    loop = WindowLoop(**options)
    infer = onnxruntime.load(model, loop.engine_threads)
    return lambda: run(loop, infer)


def run(loop: WindowLoop, infer: Infer) -> Stats:
    """This is `map_overlap`, in its three steps, since in one it cannot trim an output of another stride."""
    scene, timed = np.load(loop.source, mmap_mode="r"), Stopwatch(infer)
    chunks = dask.array.from_array(scene, (*loop.core, -1), name=False)
    windows = dask.array.overlap.overlap(chunks, (loop.halo, loop.halo, 0), "none")
    results = windows.map_blocks(
        lambda window: timed(window.astype(np.float32, copy=False)[None])[0],
        chunks=(*(tuple(map(loop.scaled, sides)) for sides in windows.chunks[:2]), (loop.channels,)),
        meta=np.empty((0, 0, 0), np.float32),
    )
    trimmed = dask.array.overlap.trim_overlap(results, (loop.scaled(loop.halo), loop.scaled(loop.halo), 0), "none")
    out = np.lib.format.open_memmap(loop.out, "w+", np.float32, trimmed.shape)
    dask.array.store(trimmed, out, lock=False, scheduler="threads", num_workers=loop.workers)
    return loop.stats(timed)
