"""Classify Indian Pines in windows, check the result against eager, and score and draw it."""

from pathlib import Path

import numpy as np

import tiler
from tiler.demo import indian_pines
from tiler.demo.picture import draw_maps

CORE = 48


def run_demo(folder: Path) -> bool:
    """Write the class map and its picture into `folder`. True if tiled equals eager."""
    cube, truth = indian_pines.cube_path(), indian_pines.ground_truth()
    folder.mkdir(parents=True, exist_ok=True)
    map_path, picture_path = folder / "indian_pines_classes.npy", folder / "indian_pines.png"
    print(indian_pines.CREDIT)

    model = tiler.load(indian_pines.NETWORK)
    print(f"Network: {model.geometry}")
    tiler.run(model, cube, map_path, core=CORE, output="labels", overwrite=True)
    labels = np.load(map_path)

    tiled = tiler.plan(model, cube, core=CORE).run()
    eager = tiler.eager(model, np.load(cube))
    error = np.abs(tiled.output - eager).max()
    relabelled = np.count_nonzero(labels != eager.argmax(-1))
    print(f"Tiled, in {tiled.stats.tiles} windows of core {CORE}, against eager:")
    print(f"  largest logit error {error}; {relabelled} of {labels.size:,} labels differ")
    print(describe_accuracy(labels, truth))

    test_truth = np.where(indian_pines.split(truth).test, truth, indian_pines.UNLABELLED)
    maps = {"Classified by tiler": labels, "Ground truth": truth, "Ground truth of the test pixels": test_truth}
    draw_maps(maps, indian_pines.CLASSES, indian_pines.CREDIT).save(picture_path)
    print(f"Wrote {map_path} and {picture_path}")
    return bool(error == 0 and relabelled == 0)


def describe_accuracy(labels: np.ndarray, truth: np.ndarray) -> str:
    train, test = indian_pines.split(truth)
    names = np.array(list(indian_pines.CLASSES))
    expected = truth[test]
    correct = labels[test] == expected
    recalls = [correct[expected == label].mean() for label in np.unique(expected)]
    untrained, untested = np.setdiff1d(expected, truth[train]), np.setdiff1d(truth[train], expected)
    return (
        f"Accuracy on {correct.size:,} test pixels, none within {indian_pines.HALO} pixels of a training pixel:\n"
        f"  {correct.mean():.1%} overall; {np.mean(recalls):.1%} as the mean over their {len(recalls)} classes\n"
        f"  absent from training, and counted in both like any other: {'; '.join(names[untrained]) or 'none'}\n"
        f"  absent from the test pixels: {'; '.join(names[untested]) or 'none'}"
    )
