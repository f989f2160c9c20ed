"""Installs the last commit as a user would, in clean environments outside the checkout, and runs the command line.

On each Python, the wheel that is built from the sdist and `git+file://` are installed with no extras and no compiler.
Each runs an ONNX file on a .npy, from an empty cache, with a C compiler on the PATH and without. Then it runs
`tiler demo` with its extra. Times are medians of whole processes. Exits with 1 if a step fails or a result is wrong.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bench import arguments
from bench.compare import compare
from bench.contenders import onnxruntime
from bench.networks import NCHW, adapt_for_peers, reference_network
from bench.report import cpu_name, describe_shape, print_table, write_json
from bench.runner import CHECKOUT

SCENE = (256, 256, 32)
HELP_GOAL, RUN_GOAL = 0.2, 0.5  # seconds
RUN = ("tiler", "run", "../reference.onnx", "../scene.npy", "out.npy", "--overwrite")


def call(folder: Path, command: Sequence[str | Path], settings: Mapping[str, object] | None = None) -> float:
    """The seconds that it took. Python's own variables are dropped, so that nothing leads back to the checkout."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "TILER"))}
    environment |= {name: str(value) for name, value in (settings or {}).items()}
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed in {folder}:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start


def requirements(folder: Path) -> dict[str, str]:
    """Both come from one clone, so a commit made meanwhile changes neither."""
    call(folder, ["git", "clone", "--quiet", CHECKOUT, "clone"])
    call(folder, [sys.executable, "-m", "build", "--outdir", "dist", "clone"])  # the sdist, and from it the wheel
    return {"wheel": next(folder.glob("dist/*.whl")).as_uri(), "git": f"git+{(folder / 'clone').as_uri()}"}


def expected_output(folder: Path) -> np.ndarray:
    scene = np.random.default_rng(0).standard_normal(SCENE, np.float32)
    np.save(folder / "scene.npy", scene)
    return onnxruntime.load(str(adapt_for_peers(reference_network(folder), NCHW, folder)), 1)(scene[None])[0]


def try_install(folder: Path, python: Path, url: str, expected: np.ndarray, repeats: int) -> dict[str, str]:
    programs = folder / "venv" / "bin"
    call(folder, [python, "-m", "venv", "venv"])
    (programs / "git").symlink_to(shutil.which("git") or "git")
    with_cc: dict[str, object] = {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "TILER_CACHE_DIR": folder / "linked",
    }
    without_cc: dict[str, object] = {"PATH": programs, "TILER_CACHE_DIR": folder / "loaded"}
    call(folder, ["pip", "install", url], without_cc)

    def median(command: Sequence[str], settings: Mapping[str, object]) -> str:
        return f"{statistics.median(call(folder, command, settings) for _ in range(repeats)):.3f}"

    row = {"Help s": median(["tiler", "--help"], with_cc)}
    for name, settings in {"cc": with_cc, "no cc": without_cc}.items():
        row[f"First run s, {name}"] = f"{call(folder, RUN, settings):.1f}"
        row[f"Warm run s, {name}"] = median(RUN, settings)
        difference = compare(np.load(folder / "out.npy"), expected)
        if not difference.within_tolerance:
            sys.exit(f"{url} on {python} with {name} differs from ONNX Runtime by {difference.relative_error:.1e}.")
        row[f"Error, {name}"] = f"{difference.relative_error:.1e}"

    call(folder, ["pip", "install", "halo-tiler[demo]"], without_cc)  # it is installed, so this adds only the extra
    demo_seconds = call(folder, ["tiler", "demo"], without_cc | {"XDG_CACHE_HOME": folder / "downloads"})
    return row | {"First demo s": f"{demo_seconds:.1f}"}


def main(argv: Sequence[str] | None = None) -> int:
    parser = arguments.new_parser(__doc__)
    parser.add_argument("pythons", nargs="*", default=["python3.11", "python3.13"], help="default: %(default)s")
    arguments.add_repeats(parser, default=7)
    options = parser.parse_args(argv)
    if missing := [name for name in options.pythons if not shutil.which(name)]:
        parser.error(f"{missing[0]} is not on the PATH. Pass the path of each Python.")
    pythons = {name: Path(shutil.which(name) or name).absolute() for name in options.pythons}
    rows = []
    with tempfile.TemporaryDirectory(prefix="tiler-installs-") as scratch:
        root = Path(scratch)
        urls, expected = requirements(root), expected_output(root)
        for name, python in pythons.items():
            for kind, url in urls.items():
                print(f"Trying the {kind} install on {name}", file=sys.stderr)
                with tempfile.TemporaryDirectory(dir=root) as folder:
                    found = try_install(Path(folder), python, url, expected, options.repeats)
                rows.append({"Python": name, "Install": kind} | found)
    print(f"On {cpu_name()}, with a {describe_shape(SCENE)} scene. Errors are over ONNX Runtime's largest output.")
    print(f"Goals: {HELP_GOAL} s for help, and {RUN_GOAL} s for a warm run.\n")
    print_table(rows)
    write_json(options.json, {"installs": rows})
    return 0


if __name__ == "__main__":
    sys.exit(main())
