"""Train the demo's network, and write it over the one that the package ships.

    pip install torch onnxscript
    python examples/train_indian_pines.py

Seeded, on one thread, in about a minute. The last bits of the weights depend on the CPU and on torch's version.
Neither the labels nor the spectra of the test pixels take any part.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional

from tiler.demo import indian_pines

SEED = 0
STEPS = 400
WIDTH = 32
SPECTRAL_NOISE = 0.2  # in standard deviations of a band


def layer(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    if kernel > 1:
        # Starting from the identity, the network leans on a pixel's spectrum before it learns the shapes of fields.
        nn.init.dirac_(convolution.weight)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def standardiser(spectra: torch.Tensor) -> nn.BatchNorm2d:
    """A frozen layer that standardises each band, so that the exported network takes the raw cube."""
    norm = nn.BatchNorm2d(spectra.shape[1], momentum=1.0).requires_grad_(False)
    norm(spectra[:, :, None, None])
    return norm.eval()


def train(cube: np.ndarray, truth: np.ndarray) -> nn.Module:
    training = indian_pines.split(truth).train
    classes = len(indian_pines.CLASSES)
    standardise = standardiser(torch.from_numpy(cube[training]))
    spectral = nn.Sequential(layer(cube.shape[2], 2 * WIDTH, 1), layer(2 * WIDTH, WIDTH, 1))
    spatial = nn.Sequential(*(layer(WIDTH, WIDTH, 3) for _ in range(indian_pines.HALO)), nn.Conv2d(WIDTH, classes, 1))
    spectral_head = nn.Conv2d(WIDTH, classes, 1)  # a second loss, from the spectrum alone; not exported

    # Pixels that no training pixel sees are blanked, or BatchNorm would learn from the test pixels.
    seen = torch.from_numpy(indian_pines.within_halo(training))
    scene = standardise(torch.from_numpy(cube).permute(2, 0, 1)[None]) * seen
    labels = torch.from_numpy(np.where(training, truth, indian_pines.UNLABELLED)).long()[None]
    noise = SPECTRAL_NOISE * torch.randn_like(scene)

    optimiser = torch.optim.AdamW(nn.ModuleList([spectral, spatial, spectral_head]).parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_lr=0.01, total_steps=STEPS)
    for step in range(STEPS):
        features = spectral(scene + noise.roll(torch.randint(len(cube), (2,)).tolist(), (2, 3)))
        turns = step % 4
        logits = spatial(features.rot90(turns, (2, 3))).rot90(-turns, (2, 3))
        loss = torch.stack(
            [
                functional.cross_entropy(guess, labels, ignore_index=indian_pines.UNLABELLED, label_smoothing=0.1)
                for guess in (logits, spectral_head(features))
            ]
        ).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if (step + 1) % 50 == 0:
            print(f"step {step + 1}: loss {loss.item():.3f}")
    return nn.Sequential(standardise, spectral, spatial).eval()


def export(network: nn.Module, bands: int, path: Path) -> None:
    torch.onnx.export(
        network,
        (torch.zeros(1, bands, 16, 16),),
        path,
        input_names=["cube"],
        output_names=["logits"],
        dynamic_shapes=({2: "rows", 3: "columns"},),
        opset_version=18,
        external_data=False,
        verbose=False,
    )
    model = onnx.load(path)
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")  # stack traces, with the paths of whoever ran this
    model.doc_string = f"Trained on {indian_pines.CREDIT}"
    onnx.save(model, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=indian_pines.NETWORK, help="where to write the ONNX file")
    out = parser.parse_args().out
    torch.manual_seed(SEED)
    torch.set_num_threads(1)
    cube = np.load(indian_pines.cube_path()).astype(np.float32, order="C")
    export(train(cube, indian_pines.ground_truth()), cube.shape[2], out)
    print(f"Wrote {out}, {out.stat().st_size} bytes")


if __name__ == "__main__":
    main()
