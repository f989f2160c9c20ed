"""Another git revision of tiler, under this one's benchmarks."""

import io
import subprocess
import tarfile
from pathlib import Path

from bench.runner import CHECKOUT


def checked_out(revision: str, folder: Path) -> Path:
    command = ["git", "archive", "--end-of-options", revision, "tiler", "io", "models"]
    archive = subprocess.run(command, cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        raise SystemExit(archive.stderr.decode().strip())
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    (folder / "bench").symlink_to(CHECKOUT / "bench")
    return folder
