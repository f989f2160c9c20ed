"""Whether the disks have room for a run."""

import shutil
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from tiler.arguments import describe_bytes
from tiler.errors import BudgetError
from tiler.io.path_sink import DiskUse, PathSink
from tiler.outputs import Outputs


def require_room(outputs: Outputs, scratch_bytes: int) -> list[str]:
    """Returns notes on what fits only if it compresses."""
    sinks = [sink for _, sink in outputs.planned]
    uses = [sink.disk for sink in sinks if isinstance(sink, PathSink)]
    if scratch_bytes:
        staged = sum(sink.scratch_bytes for sink in sinks)  # which is compressed
        folder = outputs.scratch_folder or Path(tempfile.gettempdir())
        uses.append(DiskUse(folder, scratch_bytes - staged, scratch_bytes))
    by_disk = defaultdict(list)
    for use in uses:
        by_disk[use.folder.stat().st_dev].append(use)
    notes = []
    held = [folder for use in uses for folder in use.held]
    for disk, shared in by_disk.items():
        folder, least, most = shared[0].folder, sum(use.least for use in shared), sum(use.most for use in shared)
        free = shutil.disk_usage(folder).free
        free += sum(_held(one, disk) for one in held) if free < most else 0
        if least > free:
            raise BudgetError(
                f"This run needs {describe_bytes(least)} on the disk of {folder}, which has {free >> 20:,} MiB free. "
                "Make room, pass a folder on another disk as scratch=, or write a compressed .zarr or .tif."
            )
        if most > free:
            notes.append(
                f"Uncompressed, the run needs {describe_bytes(most)} in {folder}, which has {free >> 20:,} MiB free."
            )
    return notes


def _held(folder: Path, disk: int) -> int:
    with suppress(OSError):  # a live run may be changing it
        if folder.stat().st_dev == disk:
            return sum(512 * path.stat().st_blocks for path in folder.rglob("*"))
    return 0
