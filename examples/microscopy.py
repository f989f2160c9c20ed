"""Stained tissue from OME-Zarr or a slide, to a label image in OME-Zarr that keeps its pixel size.

The model is a plain function, with nothing trained: it separates haematoxylin from DAB, smooths, and thresholds.
"""

import argparse

import numpy as np
import samples
from scipy import ndimage

import tiler

# The optical densities in red, green and blue of haematoxylin and DAB, after Ruifrok and Johnston (2001).
UNMIXING = np.linalg.pinv([[0.65, 0.70, 0.29], [0.27, 0.57, 0.78]])
RADIUS = 6


def stains(rgb: np.ndarray) -> np.ndarray:
    density = -np.log10(np.maximum(rgb, 1) / 255) @ UNMIXING
    haematoxylin, dab = np.moveaxis(ndimage.gaussian_filter(density, 1.5, radius=RADIUS, axes=(0, 1)), 2, 0)
    return np.select([dab > 0.3, haematoxylin > 0.2], [2, 1]).astype(np.uint8)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("image", nargs="?", help="8-bit colour, stained with haematoxylin and DAB: OME-Zarr, SVS or TIFF")
image = parser.parse_args().image or samples.stained_tissue()

plan = tiler.plan(
    stains,
    image,
    samples.OUT / "stains.ome.zarr",
    halo=RADIUS,  # tiler cannot see into a function, so it is declared, and then checked for seams
    bands=[0, 1, 2],
    output="labels",
    classes=[("Unstained", "#f4efe6"), ("Haematoxylin", "#4363d8"), ("DAB", "#9a6324")],
    overwrite=True,
)
print(plan)
plan.preview(plan.run().output).save(samples.OUT / "microscopy.png")
print(f"Wrote stains.ome.zarr and microscopy.png in {samples.OUT}")
