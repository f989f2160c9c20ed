"""Each workload's model, as published and with no halo given, against its own framework on the whole image.

Each runs at an odd size: by default, under a budget that forces many stripes, and in small cores. An error above the
tolerance passes only if ours is smaller than the framework's against the model in float64. Exits with 1 otherwise.
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

import tiler
from bench import arguments
from bench.compare import TOLERANCE, compare
from bench.contenders import onnxruntime
from bench.float64 import run_in_float64
from bench.networks import adapt_for_peers, given_file
from bench.report import print_table, write_json
from bench.workloads import WORKLOADS, write_scene
from tiler.errors import BudgetError, TilerError
from tiler.geometry import AXES, Size

SIZE = (203, 661)
EXTRA_WINDOWS = 5
SMALL_CORE = 96
Framework = Callable[[np.ndarray], np.ndarray]


def torch_framework(module: Any, dtype: Any) -> Framework:
    import copy

    import torch

    def infer(image: np.ndarray) -> np.ndarray:
        batch = torch.from_numpy(image.astype(dtype)).permute(2, 0, 1)[None]
        with torch.no_grad():
            return copy.deepcopy(module).to(batch.dtype)(batch)[0].permute(1, 2, 0).numpy()

    return infer


def on_whole_image(framework: Framework, image: np.ndarray, size: Size, shape: tuple[int, ...]) -> np.ndarray:
    """Mirrored out to `size`, the next that the model takes, and cropped."""
    margins = [(0, size[axis] - image.shape[axis]) for axis in AXES]
    result = framework(np.pad(image, [*margins, (0, 0)], mode="reflect"))
    return result if size == image.shape[:2] else result[: shape[0], : shape[1]]


def under_a_budget(model: tiler.Model, image: np.ndarray) -> tiler.Plan:
    """The plan for about the largest budget that cuts the image into many parts."""
    plan = tiler.plan(model, image, threads=1)
    with suppress(BudgetError):  # the smallest budget has been reached
        while plan.stats.tiles < plan.stats.passes + EXTRA_WINDOWS:
            plan = tiler.plan(model, image, threads=1, memory=plan.projected_bytes * 99 // 100)
    return plan


def check(name: str, model: Any, frameworks: tuple[Framework, Framework], image: np.ndarray) -> dict[str, Any]:
    loaded = tiler.load(model)
    plan = under_a_budget(loaded, image)
    striped = plan.run()
    outputs = [tiler.run(loaded, image), striped.output, tiler.run(loaded, image, core=SMALL_CORE)]
    theirs = on_whole_image(frameworks[0], image, plan.padded_size, striped.output.shape)
    error = max(compare(output, theirs).relative_error for output in outputs)
    row = {"Model": name, "Executor": loaded.executor, "Passes": striped.stats.passes, "Windows": striped.stats.tiles}
    row |= {"Same bytes": all(np.array_equal(output, outputs[0]) for output in outputs), "Error": error}
    is_right = error <= TOLERANCE
    if not is_right:
        exact = on_whole_image(frameworks[1], image, plan.padded_size, theirs.shape)
        ours, own = (
            max(compare(output, exact).relative_error for output in outputs),
            compare(theirs, exact).relative_error,
        )
        row |= {"Ours against float64": ours, "Theirs against float64": own}
        is_right = ours <= own
    is_repeatable = row["Same bytes"] or striped.stats.passes > 1
    return row | {"Status": "ok" if is_right and is_repeatable and loaded.executor == "native" else "FAILED"}


def page_of_text() -> np.ndarray:
    """On anything else a text detector gives zeros, which prove nothing."""
    page = Image.new("RGB", SIZE[::-1], "white")
    lines = "Tiles leave no seams in\nthis line of text, which crosses them all.\n\n0123456789"
    ImageDraw.Draw(page).multiline_text((20, 20), lines, "black", font_size=32)
    return np.asarray(page, np.float32) / 64 - 2


def check_workload(name: str, folder: Path) -> list[dict[str, Any]]:
    workload = WORKLOADS[name]
    write_scene(folder / "scene.npy", *SIZE, workload.bands)
    image = page_of_text() if name == "text-detector" else np.load(folder / "scene.npy")
    if workload.module:
        from bench.modules import make_module

        module = make_module(workload.module)
        frameworks = torch_framework(module, np.float32), torch_framework(module, np.float64)
        return [check(name, module, frameworks, image)]
    models = {name: workload.network(folder)}
    any_size = adapt_for_peers(models[name], workload.layout, folder)
    session = onnxruntime.load(str(any_size), workload.threads)
    frameworks = (lambda image: session(image[None])[0], lambda image: run_in_float64(any_size, image[None])[0])
    if name == "super-resolution":  # this one holds 224 in its constants, so the other is its oracle
        models["super-resolution-10"] = given_file("super-resolution-10.onnx", folder)
    return [check(label, model, frameworks, image) for label, model in models.items()]


def check_vit() -> dict[str, Any]:
    """Refused by default. Blended without overlap, each chip is the module's own result."""
    from bench.modules import make_module

    module = make_module("vit")
    loaded, image = tiler.load(module), np.random.default_rng(0).standard_normal((128, 192, 3), np.float32)
    row: dict[str, Any] = {"Model": "vit", "Executor": loaded.executor, "Status": "FAILED"}
    try:
        tiler.run(loaded, image)
    except TilerError as refusal:
        print(f"vit: {refusal}", file=sys.stderr)
        blended = tiler.run(loaded, image, blend="gaussian", window=64, overlap=0)
        row["Error"] = compare(blended[64:, 128:], torch_framework(module, np.float32)(image[64:, 128:])).relative_error
        row["Status"] = "ok: refused, then blended" if row["Error"] <= TOLERANCE else "FAILED"
    return row


def main(argv: Sequence[str] | None = None) -> int:
    parser = arguments.new_parser(__doc__)
    names = [*WORKLOADS, "vit"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    options = parser.parse_args(argv)
    rows = []
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            rows += [check_vit()] if name == "vit" else check_workload(name, Path(folder))
    print_table(
        [
            {key: f"{value:.1e}" if isinstance(value, float) else str(value) for key, value in row.items()}
            for row in rows
        ]
    )
    write_json(options.json, {"size": SIZE, "tolerance": TOLERANCE, "models": rows})
    return int(any(row["Status"] == "FAILED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
