"""One scene, shared out over the workers of a Dask cluster. The result is that of a run on one machine.

By default, the demo's network classifies Indian Pines, repeated 4x4 times, on two local worker processes.
"""

import argparse

import numpy as np
import samples
import zarr
from dask.distributed import Client

import tiler
from tiler.demo import indian_pines


def mosaic() -> str:
    path = str(samples.OUT / "mosaic.zarr")
    pixels = np.tile(np.load(samples.hyperspectral_cube()), (4, 4, 1))
    zarr.create_array(path, data=pixels, chunks=(145, 145, 200), dimension_names=("y", "x", "band"), overwrite=True)
    return path


if __name__ == "__main__":  # local workers import this file
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs=2, metavar=("MODEL", "SCENE"), help="an ONNX file and a raster")
    parser.add_argument("--scheduler", help="of your own cluster, whose workers see the scene and the output's folder")
    options = parser.parse_args()
    model, scene = options.data or (indian_pines.NETWORK, mosaic())
    classes = None if options.data else list(indian_pines.CLASSES.items())
    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # or it serves its health on every interface

    with Client(options.scheduler) if options.scheduler else Client(**local) as client:
        out = samples.OUT / "cluster.zarr"
        plan = tiler.plan(model, scene, out, output="labels", classes=classes, client=client, overwrite=True)
        print(plan)
        report = plan.run()

    print(report)
    plan.preview(report.output).save(samples.OUT / "cluster.png")
    print(f"Wrote cluster.zarr and cluster.png in {samples.OUT}")
