"""`tiler run` as a whole process: starting Python, imports and loading the model are on the clock."""

import subprocess
import sys

from bench.contenders import Stats, Timed


def prepare(model: str, source: str, out: str, threads: int) -> Timed:
    def run() -> Stats:
        subprocess.run([sys.executable, "-m", "tiler", "run", model, source, out, f"--threads={threads}"], check=True)
        return {}

    return run
