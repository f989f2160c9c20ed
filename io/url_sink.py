"""Writing a Zarr group to a store that cannot rename. Its chunks go where they will stay, and its metadata last."""

import glob
import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tiler.errors import SinkError
from tiler.io.lease import Lease
from tiler.io.objects import UrlObjects, content_of
from tiler.io.opening import open_raster
from tiler.io.protocols import FORMAT_VERSION
from tiler.io.raster import Raster
from tiler.io.urls import explained
from tiler.io.zarr_group import ZarrGroup
from tiler.io.zarr_pixels import ZarrPixels

# Within the output, so that whoever deletes its chunks also deletes the journal that vouches for them.
_PARTIAL = "tiler.partial"
_JOURNAL, _CONTENTS, _SCRATCH = (f"{_PARTIAL}/{name}" for name in ("journal.json", "contents.json", "scratch"))
_METADATA = "zarr.json"
_OF_AN_ARRAY = re.compile(r"zarr\.json|c(/\d+)*")


class UrlSink:
    efficient_columns = 1
    scratch_bytes = 0
    notes: tuple[str, ...] = ()

    def __init__(self, url: str, group: ZarrGroup) -> None:
        self.url, self._group = url, group
        self.chunks, self.resident_bytes = group.chunks, group.resident_bytes
        self._lease: Lease | None = None
        self._metadata: dict[str, Any] = {}
        self._pixels: Any = None
        self._is_finished = False
        with explained(url) as self.partial_name:
            self._objects = UrlObjects(url)
            if glob.has_magic(self._objects.root):
                raise SinkError(f"fsspec takes the * ? or [ in {self.partial_name} for a pattern. Choose another name.")
            self._check_existing()

    def claim(self) -> None:
        with explained(self.url) as name:
            self._lease = self._lease or Lease(self.url, _PARTIAL, name)
            self._check_existing()

    def journal(self) -> bytes | None:
        with explained(self.url):
            return content_of(self._objects, _JOURNAL)

    def open(self) -> None:
        self.claim()
        with explained(self.url):
            self._clear()
            contents = {"format_version": FORMAT_VERSION, "arrays": sorted(self._group.names)}
            self._objects.put({_CONTENTS: json.dumps(contents).encode()})
            self._check_existing()  # what is left of an earlier run's arrays is not ours
            self._describe()

    def reopen(self) -> bool:
        self.claim()
        with explained(self.url):
            if self._arrays() != self._group.names:
                return False
            self._describe()
            return True

    def write(self, *arguments: Any, **options: Any) -> None:
        self._pixels.write(*arguments, **options)

    def record(self, journal: bytes) -> None:
        with explained(self.url):
            self._require_lease()
            self._objects.put({_JOURNAL: journal})

    def lasting_scratch(self) -> None:
        """Scratch files on this machine would outlive a killed run, with nothing beside them to remove them."""

    def shared(self) -> ZarrPixels:
        return replace(self._pixels)

    @property
    def scratch_url(self) -> str:
        """It lasts as long as the unfinished work."""
        location, mark, query = self.url.partition("?")
        return f"{location}/{_SCRATCH}{mark}{query}"

    def finish(self) -> None:
        if not self._is_finished:
            with explained(self.url):
                self._require_lease()
                self._group.finish()
                self._check_existing()  # again: a run is long
            self._is_finished = True

    def commit(self) -> Raster:
        self.finish()
        documents = {key: data.to_bytes() for key, data in self._metadata.items()}
        with explained(self.url):
            self._require_lease()
            self._objects.put({key: data for key, data in documents.items() if key != _METADATA})
            self._objects.put({_METADATA: documents[_METADATA]})
            self._objects.remove([_JOURNAL])
            self._objects.remove([_CONTENTS])
            self._objects.remove_folder(_SCRATCH)
        self._release()
        return open_raster(self.url, axes=self._group.axes)

    def abort(self) -> None:
        with suppress(Exception):  # the error that led here matters more
            if self._lease and self._lease.is_held() and not self.journal() and _METADATA not in self._objects.names():
                self._clear()
        self._release()

    def _release(self) -> None:
        lease, self._lease = self._lease, None
        with suppress(Exception):  # it expires
            if lease:
                lease.release()

    def _require_lease(self) -> None:
        if not (self._lease and self._lease.is_held()):
            raise SinkError(f"This run no longer holds {self.partial_name}: another has taken it over. Let it finish.")

    def _describe(self) -> None:
        from zarr.storage import FsspecStore, MemoryStore

        assert self._lease
        self._metadata = {}
        pixels = self._group.create(MemoryStore(self._metadata), FsspecStore.from_url(self.url))
        self._pixels = replace(pixels, is_ours=self._lease.is_held)

    def _arrays(self) -> set[str]:
        """Those that an unfinished run said it would write, before it wrote any."""
        with suppress(ValueError, TypeError, KeyError):  # then nothing here is known to be ours
            return set(map(str, json.loads(content_of(self._objects, _CONTENTS) or b"")["arrays"]))
        return set()

    def _check_existing(self) -> None:
        found = set(self._objects.names()) - {_PARTIAL}
        arrays = self._arrays()  # second, since a live run lists them before it writes them
        others, name = sorted(found - arrays), self.partial_name
        if others and arrays and not self._is_published():
            raise SinkError(f"{name} is unfinished, and tiler did not write its {others[0]}. Remove that.")
        if others:
            raise SinkError(
                f"{name} exists. A store that cannot rename is never overwritten, even with overwrite=True. "
                "Remove it, or choose another name."
            )

    def _is_published(self) -> bool:
        return b'"format_version"' in (content_of(self._objects, _METADATA) or b"")

    def _clear(self) -> None:
        """What vouches for chunks goes before them, and what shows them to be ours after them."""
        self._objects.remove([_JOURNAL])
        for array in self._arrays() & set(self._objects.names()):
            for keys in self._objects.walk(array):
                self._objects.remove([key for key in keys if _OF_AN_ARRAY.fullmatch(key.removeprefix(f"{array}/"))])
        self._objects.remove_folder(_SCRATCH)
        self._objects.remove([_CONTENTS])
