"""Runs a model on a small array, outside the run loop."""

import numpy as np

from tiler.geometry import Box
from tiler.models.executor import Job, Model


def run_one_window(model: Model, pixels: np.ndarray) -> dict[str, np.ndarray]:
    """By head."""
    rows, columns, bands = pixels.shape
    executor = model.prepare(Job((rows, columns, bands), pixels.dtype, core=(rows, columns)))
    padded = np.pad(pixels, [(0, executor.size[0] - rows), (0, executor.size[1] - columns), (0, 0)], "reflect")
    outputs = {head.name: np.empty(head.shape, head.dtype) for head in executor.heads}

    def read(box: Box, out: np.ndarray) -> None:
        out[...] = padded[box.slices]

    def write(name: str, box: Box, result: np.ndarray) -> None:
        outputs[name][box.slices] = result

    with executor.session(None) as session:
        for index, sweep in enumerate(executor.passes):
            session.worker(index)([Box.of(sweep.extent)], read, write)
            session.finish(index)
    return outputs
