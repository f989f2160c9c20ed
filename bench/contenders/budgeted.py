"""tiler under a budget. Its stats hold the plan's projection, and how far the process grew beyond its imports."""

import importlib
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tiler
from bench.contenders import Stats, Timed
from bench.memory import MIB, peak_meter, reset_peak
from tiler.errors import BudgetError

BANDS = 3


def _hungry(pixels: np.ndarray) -> np.ndarray:
    """Takes far more inside than it is given or gives."""
    features = np.tanh(pixels.astype(np.float32)[..., None] * np.linspace(0, 0.01, 48, dtype=np.float32))
    return features.max(axis=3)


def _estimator(kind: str) -> Any:
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.kernel_approximation import RBFSampler
    from sklearn.linear_model import RidgeClassifier
    from sklearn.pipeline import make_pipeline

    pixels = np.random.default_rng(0).uniform(0, 255, (500, BANDS))
    made = (
        RandomForestClassifier(10)
        if kind == "forest"
        else make_pipeline(RBFSampler(n_components=400), RidgeClassifier())
    )
    return made.fit(pixels, pixels.argmax(axis=1))


def _module() -> Any:
    from bench.modules import UNet, _conv

    return UNet(_conv, (16, 32), align_corners=False).eval()


def _calling_torch() -> Callable[[np.ndarray], np.ndarray]:
    """Whose memory tracemalloc does not see."""
    import torch

    torch.set_num_threads(1)
    layers = torch.nn.Sequential(torch.nn.Conv2d(BANDS, 96, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(96, 2, 1))
    return torch.no_grad()(
        lambda pixels: layers(torch.tensor(pixels).float().permute(2, 0, 1)).permute(1, 2, 0).numpy()
    )


def _patch_scores(patches: np.ndarray) -> np.ndarray:
    return np.asarray(_hungry(patches.reshape(len(patches), -1, BANDS)).max(axis=1))


MADE: dict[str, Callable[[], Any]] = {
    "copy": lambda: np.copy,
    "difference": lambda: lambda before, after: np.subtract(after, before, dtype=np.float32),
    "hungry": lambda: _hungry,
    "calling-torch": _calling_torch,
    "patch-scores": lambda: _patch_scores,
    "forest": lambda: _estimator("forest"),
    "kernel": lambda: _estimator("kernel"),
    "module": _module,
}


def prepare(model: str, source: Any, out: str, imports: Sequence[str], loading: Any, **options: Any) -> Timed:
    """A model's file is loaded within the measure. A model that is made in Python is the caller's, as is its export."""
    for name in imports:
        importlib.import_module(name)
    loaded = tiler.load(MADE[model](), **loading) if model in MADE else None
    if options.get("preprocess"):
        options["preprocess"] = MADE[options["preprocess"]]()
    opening = options.pop("opening", None)
    if model == "module":
        tiler.plan(loaded, source, core=64)

    def run() -> Stats:
        before, known = reset_peak(), set(sys.modules)
        scene = tiler.open(source, **opening) if opening else source
        try:
            plan = tiler.plan(loaded or tiler.load(Path(model), **loading), scene, out, progress=False, **options)
        except BudgetError as refusal:
            return {"named_mib": int(re.findall(r'memory="(\d+)MiB"', str(refusal))[0])}
        stats = plan.run().stats
        return {
            "growth_mib": peak_meter()() - before,
            "projected_mib": plan.projected_bytes / MIB,
            "imported": sorted(name for name in sys.modules.keys() - known if "." not in name),  # within the growth
            "core": plan.core,
            "threads": plan.threads,
            "decode_amplification": stats.decode_amplification,
        }

    return run
