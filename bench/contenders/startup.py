"""tiler with its import and `load` on the clock, and a run too if there is a source."""

import sys

from bench.contenders import Stats, Timed

HEAVY_MODULES = ("llvmlite", "numba", "onnx", "torch", "zarr")


def prepare(model: str, source: str | None = None, out: str | None = None) -> Timed:
    def run() -> Stats:
        import tiler

        loaded = tiler.load(model)
        if source is not None:
            tiler.run(loaded, source, out)
        return {"heavy_imports": [name for name in HEAVY_MODULES if name in sys.modules]}

    return run
