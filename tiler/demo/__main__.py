"""Classify the Indian Pines hyperspectral scene in windows, and draw the result beside the ground truth."""

import argparse
import importlib.util
import sys
from pathlib import Path

from tiler.errors import TilerError


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tiler.demo", description=__doc__)
    parser.add_argument("--out", type=Path, default="demo-output", help="the folder to write in (default: %(default)s)")
    folder = parser.parse_args().out
    if importlib.util.find_spec("PIL") is None:
        sys.exit("The demo draws with Pillow. Install tiler's `demo` extra, or run `pip install pillow`.")
    from tiler.demo.classify import run_demo

    try:
        if not run_demo(folder):
            sys.exit("MISMATCH: the tiled output is not the eager one.")
    except TilerError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
