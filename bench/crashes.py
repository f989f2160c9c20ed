"""Kills runs with SIGKILL at random moments, and repeats each until it ends. Exits with 1 on any fault.

A fault is a finished output that differs from an uninterrupted run's, anything else under the final name after a kill,
or a file left behind. Every other run replaces an older output, which must stay whole until the new one is.
"""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import tiler
from bench import arguments
from bench.networks import normalised_network, reference_network
from bench.report import print_table, write_json
from bench.runner import CHECKOUT
from bench.workloads import write_scene

SINKS: dict[str, tuple[str, dict[str, Any]]] = {
    "npy": ("a.npy", {}),
    "zarr": ("a.zarr", {}),
    "ome-zarr": ("a.ome.zarr", {}),
    "tif": ("a.tif", {}),
    "cog": ("a.tif", {"cog": True}),
    "png": ("a.png", {}),
    "jpg": ("a.jpg", {}),
}
BANDS = 3
_RUN = """
import json, sys, tiler
plan = tiler.plan(*sys.argv[1:4], **json.loads(sys.argv[4]))
print(plan.finished_regions, flush=True)
plan.run()
print("done", flush=True)
"""


@dataclass
class Outcome:
    kills: int = 0
    resumes: int = 0  # runs that found regions done
    finished: int = 0
    faults: list[str] = field(default_factory=list)


def contents(path: Path) -> str | None:
    """A digest of its pixels, and of which are valid."""
    if not path.exists():
        return None
    raster = tiler.open(path)
    valid = tiler.Raster(raster.validity)[:] if raster.validity else np.empty(0)
    return hashlib.sha256(raster[:].tobytes() + valid.tobytes()).hexdigest()


def survives_kills(sink: str, model: Path, kills: int, side: int, random: np.random.Generator, folder: Path) -> Outcome:
    (name, options), scene, outcome = SINKS[sink], folder / "scene.npy", Outcome()
    write_scene(scene, side, side, BANDS)
    np.save(folder / "mask.npy", random.random((9, 9)) < 0.9)
    options = options | {"output": "confidence", "dtype": "uint8", "core": 256, "mask": str(folder / "mask.npy")}
    out = folder / "out" / name

    def attempt(delay: float | None) -> float:
        """Returns how long the run took, from its plan on."""
        command = [sys.executable, "-c", _RUN, model, scene, out, json.dumps(options | {"overwrite": True})]
        with subprocess.Popen(list(map(str, command)), cwd=CHECKOUT, stdout=subprocess.PIPE) as child:
            assert child.stdout
            outcome.resumes += bool(int(child.stdout.readline()))
            start = time.perf_counter()
            if delay is not None:
                time.sleep(delay)
                child.kill()
            outcome.kills += not child.stdout.readline()
            seconds = time.perf_counter() - start
        if child.returncode > 0:
            outcome.faults.append(f"A run ended with status {child.returncode}.")
        return seconds

    out.parent.mkdir()
    seconds = attempt(None)
    expected, files = contents(out), sorted(out.parent.iterdir())
    while outcome.kills < kills and not outcome.faults:
        shutil.rmtree(out.parent)
        out.parent.mkdir()
        if outcome.finished % 2:
            tiler.run(model, scene, out, std=3, **options)
        older = contents(out)
        while outcome.kills < kills and contents(out) != expected:
            attempt(random.uniform(0, 0.7 * seconds))
            is_between_renames = not out.exists() and any(out.parent.glob("*.partial/*.replaced"))
            if contents(out) not in (older, expected) and not is_between_renames:
                outcome.faults.append("After a kill, the final name held neither the old output nor the new.")
                break
        if contents(out) != expected or sorted(out.parent.iterdir()) != files:
            attempt(None)
        outcome.finished += 1
        if contents(out) != expected or sorted(out.parent.iterdir()) != files:
            outcome.faults.append("The resumed run left other pixels or other files than an uninterrupted one.")
    return outcome


def main(argv: Sequence[str] | None = None) -> int:
    parser = arguments.new_parser(__doc__)
    parser.add_argument("--kills", type=arguments.positive, default=112, help="in all (default: %(default)s)")
    parser.add_argument("--side", type=arguments.positive, default=4096, help="of the scene (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(argv)
    random, rows = np.random.default_rng(options.seed), []
    networks = {"reference": reference_network, "with statistics": normalised_network}
    for sink in SINKS:
        for network, make in networks.items():
            with tempfile.TemporaryDirectory(prefix="tiler-bench-") as name:
                kills = -(-options.kills // (len(SINKS) * len(networks)))
                outcome = survives_kills(sink, make(Path(name), BANDS), kills, options.side, random, Path(name))
            counts = {"Kills": outcome.kills, "Resumes": outcome.resumes, "Outputs": outcome.finished}
            rows.append({"Sink": sink, "Network": network, **counts, "Faults": " ".join(outcome.faults) or "none"})
    print_table(rows)
    write_json(options.json, {"seed": options.seed, "runs": rows})
    return int(any(row["Faults"] != "none" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
