"""Real input: the ukis-csmask cloud U-Net, as published, through tiler on a labelled Sentinel-2 scene.

Prints the error against whole-image ONNX Runtime, and Cohen's kappa against the labels.
Exits with 1 if the error is outside the tolerance.
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import tiler
from bench import arguments
from bench.compare import TOLERANCE, compare
from bench.contenders import onnxruntime
from bench.networks import adapt_for_peers
from bench.report import describe_shape, write_json
from bench.workloads import WORKLOADS

# From ukis-csmask 0.2.1, for blue, green, red, near infrared and the two short-wave infrared bands.
MEAN = np.array([0.19312, 0.18659, 0.18899, 0.30362, 0.23085, 0.16216], np.float32)
STD = np.array([0.16431, 0.16762, 0.18230, 0.17409, 0.16020, 0.14164], np.float32)
CLEAR, CLOUD, SHADOW = range(3)
MERGED_CLASSES = np.array([SHADOW, CLEAR, CLEAR, CLEAR, CLOUD])  # for the network's classes and the labels alike


def cohen_kappa(predicted: np.ndarray, truth: np.ndarray) -> float:
    observed = np.mean(predicted == truth)
    by_chance = sum(np.mean(predicted == label) * np.mean(truth == label) for label in np.unique(truth))
    return float((observed - by_chance) / (1 - by_chance))


def main(argv: Sequence[str] | None = None) -> int:
    unet = WORKLOADS["unet"]
    parser = arguments.new_parser(__doc__)
    parser.add_argument("scene", type=Path, help="an .npz with `img`, HxWx6 reflectance, and `msk`, classes 0 to 4")
    options = parser.parse_args(argv)
    with np.load(options.scene) as scene:
        image, truth = scene["img"], MERGED_CLASSES[scene["msk"].squeeze()]
    if any(side % unet.alignment for side in truth.shape):
        parser.error(f"ONNX Runtime needs the scene's sides in multiples of {unet.alignment}, not {truth.shape}")

    with tempfile.TemporaryDirectory() as scratch:
        model = unet.network(Path(scratch))
        ours = np.asarray(tiler.run(model, image, mean=MEAN, std=STD, progress=False))
        infer = onnxruntime.load(str(adapt_for_peers(model, unet.layout, Path(scratch))), unet.threads)
        theirs = infer(((image.astype(np.float32) - MEAN) / STD)[None])[0]

    difference = compare(ours, theirs)
    outputs = {"tiler": ours, "onnxruntime": theirs}
    kappa = {name: cohen_kappa(MERGED_CLASSES[output.argmax(-1)], truth) for name, output in outputs.items()}
    print(f"{options.scene.name}, {describe_shape(image.shape)}")
    print(f"Error against ONNX Runtime: {difference.relative_error:.1e} of the largest output (at most {TOLERANCE})")
    print(f"Labels that differ: {difference.label_disagreement:.4%}")
    print(f"Cohen's kappa for clear, cloud and shadow: {kappa['tiler']:.3f} (ONNX Runtime: {kappa['onnxruntime']:.3f})")
    write_json(options.json, {"difference": vars(difference), "tolerance": TOLERANCE, "kappa": kappa})
    return int(not difference.within_tolerance)


if __name__ == "__main__":
    sys.exit(main())
