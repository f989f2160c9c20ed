"""A 3x3 box filter in NumPy: through tiler, in a hand-written loop, or by dask's `map_overlap`."""

from collections.abc import Sequence

import numpy as np

from bench.contenders import Stats, Timed, ours
from bench.contenders.window_loop import WindowLoop


def box_filter(pixels: np.ndarray) -> np.ndarray:
    down = pixels.copy()
    down[1:] += pixels[:-1]
    down[:-1] += pixels[1:]
    total = down.copy()
    total[:, 1:] += down[:, :-1]
    total[:, :-1] += down[:, 1:]
    return total


def prepare(way: str, source: str, out: str, threads: int, core: Sequence[int]) -> Timed:
    if way == "tiler":
        return ours.prepare(box_filter, source, out, halo=1, threads=threads)
    if way == "loop":
        loop = WindowLoop(source, out, core, 1, "1", np.load(source, mmap_mode="r").shape[2], threads, True)
        return lambda: loop.run(lambda window: box_filter(window[0])[None])
    import dask.array

    def run() -> Stats:
        scene = dask.array.from_array(np.load(source, mmap_mode="r"), (*core, -1), name=False)
        result = scene.map_overlap(box_filter, depth=(1, 1, 0), boundary="none", meta=np.empty((0, 0, 0), scene.dtype))
        target = np.lib.format.open_memmap(out, "w+", scene.dtype, scene.shape)
        dask.array.store(result, target, lock=False, scheduler="threads", num_workers=threads)
        return {}

    return run
