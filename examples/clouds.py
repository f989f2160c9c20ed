"""Clouds and their shadows in a Sentinel-2 scene, as a Cloud Optimized GeoTIFF.

The U-Net is that of ukis-csmask 0.2.1 (DLR, Wieland et al., Apache-2.0), as published. It was trained on
top-of-atmosphere reflectance, so give it a level 1C product.
"""

import argparse

import samples

import tiler
from tiler.demo.published import published_file

MEAN = [0.19312, 0.18659, 0.18899, 0.30362, 0.23085, 0.16216]
STD = [0.16431, 0.16762, 0.18230, 0.17409, 0.16020, 0.14164]
CLEAR, CLOUD, SHADOW = (0, "Clear", "#5a9e4b"), (1, "Cloud", "#ffffff"), (2, "Shadow", "#30304a")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("files", nargs="*", help="B02 B03 B04 B08 and perhaps B11 B12, or one file with those bands")
parser.add_argument("--resolution", type=float, default=10, help="in metres (default: 10; the authors advise 30)")
parser.add_argument("--offset", type=float, default=-0.1, help="0 for products made before 25 January 2022")
options = parser.parse_args()
files = options.files or [samples.cloudy_sentinel2()]

scene = tiler.open(
    files if len(files) > 1 else files[0],
    nodata=0,
    scale=1e-4,
    offset=options.offset,
    resolution=options.resolution,
    resampling="average",
)
bands = 6 if scene.shape[2] >= 6 else 4
plan = tiler.plan(
    published_file("ukis-csmask", "0.2.1", f"ukis_csmask/model_{bands}b.onnx"),
    scene,
    samples.OUT / "clouds.tif",
    mean=MEAN[:bands],
    std=STD[:bands],
    output="labels",
    classes=[SHADOW, CLEAR, CLEAR, CLEAR, CLOUD],  # one for each channel: three kinds of ground are merged
    cog=True,
    overwrite=True,
)
print(plan)
plan.preview(plan.run().output).save(samples.OUT / "clouds.png")
print(f"Wrote clouds.tif and clouds.png in {samples.OUT}")
