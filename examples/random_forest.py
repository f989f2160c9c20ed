"""A random forest on the spectrum of each pixel, to a map of classes and one of confidence."""

import argparse

import numpy as np
import samples
from sklearn.ensemble import RandomForestClassifier

import tiler

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", nargs=2, metavar=("SCENE", "LABELS"), help="classes count from 1; 0 is unlabelled")
data = parser.parse_args().data
if data:
    path, train, test, classes = data[0], tiler.open(data[1])[..., 0], None, None
else:
    path, train, test, classes = samples.labelled_cube()

scene = tiler.open(path)
pixels = np.concatenate([scene[row][train[row] > 0] for row in np.flatnonzero((train > 0).any(axis=1))])
forest = RandomForestClassifier(50, random_state=0, n_jobs=-1).fit(pixels, train[train > 0])

plan = tiler.plan(
    forest,
    scene,
    {"labels": samples.OUT / "forest_labels.tif", "confidence": samples.OUT / "forest_confidence.tif"},
    output=("labels", "confidence"),
    classes=classes and {value: classes[value] for value in forest.classes_.tolist()},
    dtype="uint8",
    overwrite=True,
)
maps = plan.run().output
plan.preview(maps).save(samples.OUT / "forest.png")
if test is not None:
    print(f"Accuracy on pixels away from the training ones: {(maps['labels'][..., 0] == test)[test > 0].mean():.1%}")
print(f"Wrote forest_labels.tif, forest_confidence.tif and forest.png in {samples.OUT}")
