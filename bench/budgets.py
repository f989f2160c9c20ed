"""Holds `memory=` to its promise over models, formats and budgets, each run in a fresh process. Needs Linux.

Exits with 1 unless growth of VmHWM after imports <= plan.projected_bytes <= budget in every run. Each case also runs
at the smallest budget that a refusal names, and with none.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tiler
from bench import arguments, scenes
from bench.contenders.budgeted import BANDS
from bench.formats import write_disc
from bench.memory import MIB
from bench.networks import deep_network, normalised_network, reference_network
from bench.report import print_table, write_json
from bench.runner import Job, measure

BUDGETS_MIB = (64, 128, 256, 512, 2048)
NETWORKS: dict[str, Callable[[Path, int], Path]] = {
    "reference": reference_network,
    "normalised": normalised_network,
    "deep": deep_network,
}
_GEO = ("rasterio", "rasterio.warp", "rasterio.shutil", "tifffile", "imagecodecs")
LIBRARIES = {
    **dict.fromkeys((".tif", ".png", ".jpg", ".jp2", ".img"), _GEO),
    ".zarr": ("zarr",),
    ".h5": ("h5py",),
    ".nc": ("h5py", "netCDF4"),
    ".mat": ("scipy.io",),
}


def _pixels(shape: scenes.Shape, dtype: str = "int16") -> np.ndarray:
    return np.concatenate([rows for _, rows in scenes.rows_of(shape, scenes.ROWS_AT_ONCE)]).astype(dtype)


def _with_gdal(path: Path, shape: scenes.Shape, dtype: str = "int16", **profile: Any) -> None:
    import rasterio

    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(10, 0, 500000, 0, -10, 4000000)}
    with rasterio.open(path, "w", None, *shape[1::-1], shape[2], dtype=dtype, **place, **profile) as file:
        file.write(_pixels(shape, dtype).transpose(2, 0, 1))


def _with_tifffile(path: Path, shape: scenes.Shape, **options: Any) -> None:
    import tifffile

    tifffile.imwrite(path, _pixels(shape, "uint16"), photometric="rgb", compression="zlib", **options)


def _hdf5(path: Path, shape: scenes.Shape) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file.create_dataset("cube", data=_pixels(shape), chunks=(256, 256, shape[2]), compression="lzf")


def _netcdf(path: Path, shape: scenes.Shape) -> None:
    import xarray

    xarray.DataArray(_pixels(shape), dims=("y", "x", "band"), name="cube").to_netcdf(path)


def _matlab(path: Path, shape: scenes.Shape) -> None:
    import scipy.io

    scipy.io.savemat(path, {"cube": _pixels(shape)})


SOURCES: dict[str, Callable[[Path, scenes.Shape], None]] = {
    "plain.npy": lambda path, shape: np.save(path, _pixels(shape)),
    "deflated.npz": lambda path, shape: np.savez_compressed(path, _pixels(shape)),
    "bsq.img": scenes.LAYOUTS["envi-bsq"].write,
    "tiles.tif": scenes.LAYOUTS["tiff-tiles"].write,
    "strips.tif": scenes.LAYOUTS["tiff-strips"].write,
    "nodata.tif": partial(_with_gdal, tiled=True, compress="lzw", nodata=7),
    "slide.ome.tif": partial(_with_tifffile, tile=(256, 256)),
    "strip.ome.tif": partial(_with_tifffile, rowsperstrip=2**30),
    "small.zarr": scenes.LAYOUTS["zarr-small"].write,
    "large.zarr": scenes.LAYOUTS["zarr-large"].write,
    "chunks.h5": _hdf5,
    "plain.nc": _netcdf,
    "whole.mat": _matlab,
    "picture.png": partial(_with_gdal, dtype="uint8", zlevel=1),
    "picture.jpg": partial(_with_gdal, dtype="uint8"),
    "tiles.jp2": partial(_with_gdal, dtype="uint8"),
}


@dataclass(frozen=True)
class Case:
    model: str  # of NETWORKS, or of the contender's MADE
    source: str = "plain.npy"
    out: str = "out.npy"
    options: Mapping[str, Any] = field(default_factory=dict)
    loading: Mapping[str, Any] = field(default_factory=dict)
    imports: Sequence[str] = ()
    share: int = 1  # a slow model gets a scene whose sides are that many times shorter


_LABELS, _HALO, _BLEND = {"output": "labels"}, {"halo": 2}, {"blend": "gaussian", "window": 256}
_ORT: dict[str, Any] = {"loading": {"executor": "onnxruntime"}, "imports": ("onnx", "onnxruntime")}
_SKLEARN: dict[str, Any] = {"options": _LABELS, "share": 8}
CASES = {
    "native": Case("reference"),
    "native-deep": Case("deep", share=3),
    "native-passes": Case("normalised", "tiles.tif"),
    "native-cores": Case("reference", options={"core": 512, "output": "probabilities", "dtype": "uint8"}),
    "native-threads": Case("reference", "tiles.tif", "out.zarr", {"threads": 8}),
    "onnxruntime": Case("reference", options=_LABELS, **_ORT),
    "onnxruntime-deep": Case("deep", share=4, **_ORT),
    "torch": Case("module", loading={"executor": "torch"}, share=4),
    "torch-batches": Case("module", loading={"executor": "torch", "batch": 4}, options=_LABELS, share=4),
    "function": Case("hungry", options=_HALO, share=2),
    "function-torch": Case("calling-torch", options=_HALO, share=2),
    "forest": Case("forest", **_SKLEARN),
    "kernel": Case("kernel", **_SKLEARN),
    "patches": Case("patch-scores", loading={"patch": 15, "step": 8, "layout": "NHWC"}, share=4),
    "blend": Case("reference", options=_BLEND),
    "blend-function": Case("hungry", options=_BLEND, share=2),
    "blend-onnxruntime": Case("reference", options=_BLEND, **_ORT),
    "crop": Case("normalised", options={"blend": "crop", "halo": 16}),
    "preprocess": Case("reference", options={"preprocess": "hungry", "mean": 100}, share=2),
    "two-inputs": Case("difference", "tiles.tif", "out.tif", _HALO),
    "mask": Case("reference", "tiles.tif", "out.tif", {"mask": True, "output": "probabilities", "dtype": "uint8"}),
    "resolution": Case("copy", "tiles.tif", options={**_HALO, "resolution": 15, "resampling": "bilinear"}),
    **{f"from-{name}": Case("copy", name, options=_HALO) for name in SOURCES},
    **{f"to-{end}": Case("copy", "tiles.tif", f"out.{end}", _HALO) for end in ("zarr", "tif")},
    "to-ome.zarr": Case("reference", out="out.ome.zarr"),
    "to-cog": Case("reference", out="out.tif", options={"cog": True}),
    "to-png": Case("reference", out="out.png", options=_LABELS),
    "to-jpg": Case("copy", "picture.jpg", "out.jpg", _HALO),
}


def job_for(case: Case, folder: Path, size: tuple[int, int]) -> dict[str, Any]:
    """The contender's options. It makes the files that are still missing."""
    shape = (size[0] // case.share, size[1] // case.share, BANDS)
    source: Any = folder / f"{case.share}-{case.source}"
    if not source.exists():
        SOURCES[case.source](source, shape)
    model = NETWORKS[case.model](folder, BANDS) if case.model in NETWORKS else case.model
    if case.model in NETWORKS:
        tiler.load(model, **case.loading)  # fills the cache
    options = {"threads": 2, **case.options}
    if options.get("mask"):
        options["mask"] = write_disc(folder / "mask.npy")
    if opening := {name: options.pop(name) for name in ("resolution", "resampling") if name in options}:
        options["opening"] = opening
    imports = [
        *case.imports,
        *(name for file in (case.source, case.out) for name in LIBRARIES.get(Path(file).suffix, ())),
    ]
    source = {"before": source, "after": source} if case.model == "difference" else source
    return {
        **options,
        "model": model,
        "source": source,
        "out": folder / case.out,
        "imports": imports,
        "loading": case.loading,
    }


def runs(job: Mapping[str, Any], budgets: Sequence[int | None]) -> Iterator[dict[str, Any]]:
    """At the smallest budget and at each of these, which may be refused only if it is smaller."""

    def under(budget: int | None) -> dict[str, Any]:
        return measure(Job("budgeted", {**job, "memory": budget and budget * MIB})).stats

    smallest = under(1)["named_mib"]
    for budget in (smallest, *budgets):
        stats = under(budget)
        if "named_mib" in stats:
            holds = budget is not None and budget < smallest
        else:
            holds = stats["growth_mib"] <= stats["projected_mib"] <= (budget or np.inf)
        yield {"budget_mib": budget, "holds": holds, **stats}


def cell(run: Mapping[str, Any]) -> str:
    text = "refused" if "named_mib" in run else f"{run['growth_mib']:.0f} / {run['projected_mib']:.0f}"
    return text + " BROKEN" * (not run["holds"])


def main(argv: Sequence[str] | None = None) -> int:
    parser = arguments.new_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES), metavar="CASE")
    parser.add_argument("--budgets", nargs="*", type=arguments.positive, default=BUDGETS_MIB, metavar="MIB")
    parser.add_argument("--shape", type=arguments.size, default=(2001, 5403), metavar="ROWSxCOLUMNS")
    options = parser.parse_args(argv)
    titles, results = ["Smallest", *(f"{budget} MiB" for budget in options.budgets), "Default"], {}
    with tempfile.TemporaryDirectory(prefix="tiler-bench-") as folder:
        for name in options.only:
            results[name] = list(runs(job_for(CASES[name], Path(folder), options.shape), [*options.budgets, None]))
            print(name, *map(cell, results[name]), sep=" | ", file=sys.stderr, flush=True)
    print("Growth / projection, in MiB\n")
    print_table([{"Case": name, **dict(zip(titles, map(cell, some), strict=True))} for name, some in results.items()])
    write_json(options.json, {"shape": options.shape, "cases": results})
    return int(not all(run["holds"] for some in results.values() for run in some))


if __name__ == "__main__":
    sys.exit(main())
