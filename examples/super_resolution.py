"""A photograph at twice its size, with no seams, written as it is computed.

Without --model, a small network is trained here for a few seconds on three other photographs. It is a little sharper
than bicubic interpolation, and far from a published upscaler.
"""

import argparse

import numpy as np
import samples
import torch
from PIL import Image
from torch import nn

import tiler

STEPS, CROP = 300, 48


class Upscaler(nn.Module):
    """Bicubic interpolation, and a learnt correction to it."""

    def __init__(self) -> None:
        super().__init__()
        self.detail = nn.Sequential(
            nn.Conv2d(3, 16, 5, padding=2, padding_mode="replicate", bias=False),
            nn.PReLU(16, init=0.8),
            nn.Conv2d(16, 12, 3, padding=1, padding_mode="replicate", bias=False),
            nn.PixelShuffle(2),
        )
        nn.init.zeros_(self.detail[2].weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        smooth = nn.functional.interpolate(x, scale_factor=2, mode="bicubic")
        return smooth + self.detail(x - nn.functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False))


def trained_upscaler() -> nn.Module:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # more are no faster on a network this small
    photos = [np.array(Image.open(samples.picture(name))) for name in ("astronaut.png", "coffee.png", "rocket.jpg")]
    tiles = [torch.tensor(photo / np.float32(255)).unfold(0, CROP, CROP).unfold(1, CROP, CROP) for photo in photos]
    sharp = torch.cat([some.flatten(0, 1) for some in tiles])
    small = nn.functional.interpolate(sharp, scale_factor=0.5, mode="bicubic", antialias=True)
    network = Upscaler()
    optimiser = torch.optim.Adam(network.parameters(), 0.003)
    for batch in torch.randint(len(sharp), (STEPS, 8)):
        optimiser.zero_grad()
        nn.functional.l1_loss(network(small[batch]), sharp[batch]).backward()
        optimiser.step()
    return network.eval()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photo", nargs="?", help="an 8-bit colour PNG, JPEG or TIFF")
parser.add_argument("--model", help="an ONNX upscaler that takes and gives red, green and blue from 0 to 1")
options = parser.parse_args()
if not options.photo:
    options.photo = samples.OUT / "small.png"
    Image.open(samples.picture("chelsea.png")).crop((0, 0, 450, 300)).resize((225, 150)).save(options.photo)

plan = tiler.plan(
    options.model or trained_upscaler(),
    options.photo,
    samples.OUT / "upscaled.png",
    bands=[0, 1, 2],
    std=255,
    returns="values",
    dtype="uint8",
    value_range=(0, 1),
    overwrite=True,
)
print(plan)
plan.preview(plan.run().output).save(samples.OUT / "super_resolution.png")
print(f"Wrote upscaled.png and super_resolution.png in {samples.OUT}")
