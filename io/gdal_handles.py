"""Using GDAL safely: pinned drivers, strict decoders, a bounded cache, and no handle in two threads at once."""

import logging
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from tiler.errors import SourceError, TilerError
from tiler.extras import import_extra
from tiler.io.urls import without_secrets
from tiler.machine import ForkSafeLock

READING_OPTIONS = {
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # that shortcut reads a truncated PNG without an error
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # libjpeg only warns of corrupt data, and paints it grey
    "GTIFF_IGNORE_READ_ERRORS": "NO",
    "GDAL_NUM_THREADS": "1",  # the run's own threads decode in parallel
}
DAMAGE = re.compile("Corrupt JPEG data|Premature end|PackBitsDecode|IO error during reading")


def import_rasterio() -> ModuleType:
    return import_extra("rasterio", "geo")


class _CacheLimit:
    """GDAL has one cache for the process, of 5% of RAM. While we use it, it is the sum of what our calls ask for."""

    def __init__(self) -> None:
        self._lock = ForkSafeLock()
        self._asked = self._callers_limit = 0

    @contextmanager
    def __call__(self, cache_bytes: int) -> Iterator[None]:
        self._change(cache_bytes)
        try:
            yield
        finally:
            self._change(-cache_bytes)

    def _change(self, by: int) -> None:
        env = import_rasterio().env
        with self._lock:
            if not self._asked:
                self._callers_limit = env.get_gdal_config("GDAL_CACHEMAX")
            self._asked += by
            env.set_gdal_config("GDAL_CACHEMAX", self._asked or self._callers_limit)


bounded_cache = _CacheLimit()


class _DamageReports(logging.Handler):
    """libtiff only warns of some damage, and rasterio only logs that, in the thread that met it."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._local = threading.local()

    def emit(self, record: logging.LogRecord) -> None:
        if DAMAGE.search(message := record.getMessage()):
            self._local.message = message

    @contextmanager
    def raised(self) -> Iterator[None]:
        logging.getLogger("rasterio").addHandler(self)
        self._local.message = None
        yield
        if self._local.message:
            raise ValueError(self._local.message)


_damage_reports = _DamageReports()


@contextmanager
def reading(name: str, **options: str) -> Iterator[None]:
    """Calls that read the file called `name`."""
    rasterio = import_rasterio()
    try:
        with rasterio.Env(**READING_OPTIONS, **options), _damage_reports.raised():
            yield
    except TilerError:
        raise
    except (rasterio.errors.RasterioError, rasterio._err.CPLE_BaseError, ValueError) as error:
        reason = without_secrets(str(error.__cause__ or error)).rstrip(".")
        raise SourceError(
            f"Cannot read {name}: {reason}. "
            "It is truncated, corrupt, or not what its extension says. Copy or write it again."
        ) from error


def open_dataset(location: str, driver: str) -> Any:
    """Only by `driver`: a VRT, which points at other files and URLs, can have any name."""
    rasterio = import_rasterio()
    # A lasting filter for this module alone, because catch_warnings is not safe in threads.
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning, module=re.escape(__name__))
    return rasterio.io.DatasetReader(location, driver=driver, sharing=False)


class Handles:
    """Open datasets of one file. Each is lent to one thread at a time, and there are only as many as read at once."""

    def __init__(self, name: str, location: str, driver: str, path: Path | None) -> None:
        self.name, self._location, self._driver, self._path = name, location, driver, path
        self._options = {} if path else {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}  # no requests for sidecars
        self._version = self._file_version()
        self._idle_by_process: dict[int, list[Any]] = {}

    @property
    def _idle(self) -> list[Any]:
        """After a fork, the parent's handles share their places in the file with it. Even closing one may move that."""
        return self._idle_by_process.setdefault(os.getpid(), [])

    @contextmanager
    def borrow(self) -> Iterator[Any]:
        """A handle that has failed is not lent again: it may hold a half-decoded block."""
        with reading(self.name, **self._options):
            try:
                dataset = self._idle.pop()
            except IndexError:
                dataset = self._open()
            yield dataset
        self._idle.append(dataset)

    def close_idle(self) -> None:
        self._idle.clear()

    def _open(self) -> Any:
        if self._file_version() != self._version:
            raise SourceError(f"{self.name} has changed since it was opened. Open it again.")
        return open_dataset(self._location, self._driver)

    def _file_version(self) -> tuple[int, ...] | None:
        if self._path is None or not self._path.exists():
            return None
        status = self._path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
