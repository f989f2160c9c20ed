"""Trials of a sink that need a process of their own: one limits the size of files, and one measures peak memory."""

import json
import resource
import signal
from pathlib import Path

import numpy as np

from tests.io.copy_in_child import peak_mib
from tests.io.helpers import cut, ramp, sink_for
from tiler.errors import SinkError
from tiler.geometry import Box
from tiler.io.georeferencing import Georeferencing

WHERE = Georeferencing(transform=(10, 0, 5, 0, -10, 5))


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


def fill_disk(folder, name):
    """Prints what comes of each limit, from the start or only once the pixels are written."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)  # so that a write fails, as on a full disk
    out, no_limit = Path(folder, name), resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    pixels = np.random.default_rng(0).integers(0, 256, (600, 530), np.uint8)

    def attempt(limit, is_late):
        sink = sink_for(out, pixels, cog=name == "cog.tif", georeferencing=WHERE, has_mask=True, overwrite=True)
        try:
            limit_files(no_limit if is_late else limit)
            sink.open()
            sink.write(Box.of(pixels.shape), pixels, pixels > 3)
            limit_files(limit)
            sink.commit()
            return "published"
        except SinkError as error:
            sink.abort()
            return str(error)
        finally:
            limit_files(no_limit)

    def contents():
        return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}

    assert attempt(no_limit, False) == "published"
    good = contents()
    size = max(map(len, good.values()))
    outcomes = []
    for limit in (10, size // 9, size // 2, size - 5000, size - 300, size - 5, size - 1):
        outcomes += [attempt(limit, is_late) for is_late in (False, True)]
        assert contents() == good, limit
    print(json.dumps(outcomes))


def measure(folder, name, *heights):
    """Prints how far peak memory has risen after each height, and what the sink said, in MiB."""
    stripes = ramp(512, 512, 3, dtype="uint8")

    def write(height):
        like = np.broadcast_to(np.uint8(0), (int(height), 4096, 3))
        sink = sink_for(Path(folder, name), like, cog=name == "cog.tif", has_mask=True, overwrite=True)
        sink.open()
        for part in cut(Box.of(like.shape), sink.chunks):
            pixels = stripes[: part.rows.size, : part.columns.size]
            sink.write(part, pixels, pixels[:, :, 0] > 0 if part.rows.start == 0 else None)
        sink.commit()
        return peak_mib() - before, sink.resident_bytes / 2**20

    sink_for(Path(folder, name), stripes, overwrite=True)  # imports the libraries
    before = peak_mib()
    print(json.dumps(list(map(write, heights))))
