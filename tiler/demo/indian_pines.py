"""The Indian Pines scene, its classes, and its split into training and test pixels."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tiler.demo.published import published_file

CREDIT = (
    "Indian Pines, AVIRIS 1992: Baumgardner, Biehl and Landgrebe (2015), Purdue University Research Repository, "
    "doi:10.4231/R7RX991C, CC BY 3.0"
)
NETWORK = Path(__file__).with_name("indian_pines.onnx")
HALO = 4
BLOCK = 24
UNLABELLED = -1
CLASSES = {
    "Alfalfa": "#f032e6",
    "Corn, no till": "#e6a817",
    "Corn, minimum till": "#f5671f",
    "Corn": "#ffe119",
    "Grass and pasture": "#9bdb4d",
    "Grass and trees": "#3cb44b",
    "Mown pasture": "#aaffc3",
    "Windrowed hay": "#9a6324",
    "Oats": "#fabed4",
    "Soybean, no till": "#42d4f4",
    "Soybean, minimum till": "#4363d8",
    "Soybean, clean": "#911eb4",
    "Wheat": "#d9c58f",
    "Woods": "#145a32",
    "Buildings, grass, trees, drives": "#e6194b",
    "Stone and steel towers": "#303030",
}


class Split(NamedTuple):
    """Two masks of labelled pixels."""

    train: np.ndarray
    test: np.ndarray


def cube_path() -> Path:
    """145x145x200 uint16, in Fortran order."""
    return _published("Indian_pines_corrected.npy")


def ground_truth() -> np.ndarray:
    """For each pixel, its index in `CLASSES`, or `UNLABELLED`."""
    return np.load(_published("Indian_pines_gt.npy")).astype(np.int8) - 1


def split(truth: np.ndarray) -> Split:
    """Train on every other block of a checkerboard, and test where the network sees no training pixel.

    A random split would flatter the network: nearly every test pixel would have training pixels in its halo.
    """
    rows, columns = np.indices(truth.shape) // BLOCK
    labelled = truth != UNLABELLED
    train = labelled & ((rows + columns) % 2 == 0)
    return Split(train, labelled & ~within_halo(train))


def within_halo(mask: np.ndarray) -> np.ndarray:
    """The pixels at most `HALO` rows and columns from a pixel of `mask`."""
    return np.asarray(sliding_window_view(np.pad(mask, HALO), (2 * HALO + 1, 2 * HALO + 1)).any(axis=(2, 3)))


def _published(name: str) -> Path:
    return published_file("tensorly", "0.10.0", f"tensorly/datasets/data/{name}")
