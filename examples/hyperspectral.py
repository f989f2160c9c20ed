"""Hyperspectral classes: PCA, then a patch classifier that is trained here in a few seconds.

tiler applies the PCA as it reads, and rewrites the classifier so that neighbouring patches share their work.
"""

import argparse

import numpy as np
import samples
import torch
from sklearn.decomposition import PCA
from torch import nn

import tiler

COMPONENTS, PATCH, STEPS = 16, 5, 400

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", nargs=2, metavar=("CUBE", "LABELS"), help="classes count from 1; 0 is unlabelled")
data = parser.parse_args().data
if data:
    cube, train, test, classes = data[0], tiler.open(data[1])[..., 0], None, None
else:
    cube, train, test, classes = samples.labelled_cube()

scene = tiler.open(cube)
pca = PCA(COMPONENTS, whiten=True, random_state=0).fit(scene.sample(20_000).astype(np.float64))


def patch_around(row: int, column: int) -> np.ndarray:
    """As tiler gives it to the network: after the PCA, with zeros past the scene's edge."""
    half = PATCH // 2
    top, left = max(row - half, 0), max(column - half, 0)
    pixels = scene[top : row + half + 1, left : column + half + 1]
    rows, columns, bands = pixels.shape
    reduced = pca.transform(pixels.reshape(-1, bands)).reshape(rows, columns, COMPONENTS)
    return np.pad(reduced, ((half, half), (half, half), (0, 0)))[row - top :, column - left :][:PATCH, :PATCH]


places = np.random.default_rng(0).permutation(np.argwhere(train > 0))[:5000]
patches = torch.tensor(np.array([patch_around(*place) for place in places]), dtype=torch.float32).permute(0, 3, 1, 2)
values, targets = np.unique(train[tuple(places.T)], return_inverse=True)

torch.manual_seed(0)
torch.set_num_threads(1)  # more are no faster on a network this small
network = nn.Sequential(
    *(nn.Conv2d(COMPONENTS, 64, 1), nn.ReLU(), nn.Conv2d(64, 32, 3), nn.ReLU()),
    *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(32, len(values))),
)
optimiser = torch.optim.AdamW(network.parameters(), 0.005, weight_decay=0.1)
for step in range(STEPS):
    batch = torch.randint(len(patches), (64,))
    scores = network(patches[batch].rot90(step, (2, 3)))
    optimiser.zero_grad()
    nn.functional.cross_entropy(scores, torch.from_numpy(targets)[batch], label_smoothing=0.1).backward()
    optimiser.step()

plan = tiler.plan(
    network.eval(),
    scene,
    samples.OUT / "hyperspectral.tif",
    preprocess=pca,
    patch=PATCH,
    output="labels",
    classes={value: classes[value] for value in values.tolist()} if classes else values.tolist(),
    overwrite=True,
)
print(plan)
labels = plan.run().output
plan.preview(labels).save(samples.OUT / "hyperspectral.png")
if test is not None:
    print(f"Accuracy on pixels away from the training ones: {(labels[..., 0] == test)[test > 0].mean():.1%}")
print(f"Wrote hyperspectral.tif and hyperspectral.png in {samples.OUT}")
