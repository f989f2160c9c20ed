"""Named pieces of bytes, in a folder or under a URL, that several machines read and write."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tiler.extras import import_extra


class FolderObjects:
    def __init__(self, folder: Path) -> None:
        self.location, self._folder = str(folder.absolute()), folder.absolute()

    def get(self, keys: Sequence[str]) -> list[bytes]:
        return [(self._folder / key).read_bytes() for key in keys]

    def put(self, objects: Mapping[str, Any]) -> None:
        """Each is seen whole or not at all. The folder itself is never made again, once it has been removed."""
        for key, data in objects.items():
            new = self._folder / f"{key}.{os.urandom(8).hex()}"
            for parent in () if new.parent.is_dir() else reversed(Path(key).parents[:-1]):
                (self._folder / parent).mkdir(exist_ok=True)
            new.write_bytes(data)
            new.replace(self._folder / key)

    def remove_folder(self, key: str) -> None:
        shutil.rmtree(self._folder / key, ignore_errors=True)


class UrlObjects:
    """Nothing that it lists comes from a cache."""

    def __init__(self, url: str) -> None:
        self.location = url
        self._system, root = import_extra("fsspec", "remote").url_to_fs(url)
        self.root = root.rstrip("/")

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine uses its own credentials."""
        return UrlObjects, (self.location,)

    def get(self, keys: Sequence[str]) -> list[bytes]:
        paths = self._paths(keys)
        found = self._system.cat(paths) if len(paths) > 1 else {path: self._system.cat_file(path) for path in paths}
        if missing := [path for path in paths if path not in found]:
            raise FileNotFoundError(missing[0])
        return [found[path] for path in paths]

    def put(self, objects: Mapping[str, Any]) -> None:
        self._system.pipe(dict(zip(self._paths(list(objects)), map(bytes, objects.values()), strict=True)))

    def create(self, key: str, data: bytes) -> None:
        """FileExistsError if it is there. A store that has conditional writes lets only one of several succeed."""
        self._system.pipe_file(f"{self.root}/{key}", data, mode="create")

    def names(self, key: str = "") -> list[str]:
        """Of the objects and folders directly within a folder."""
        return [name for name, _ in self._entries(key)]

    def walk(self, key: str) -> Iterator[list[str]]:
        """The keys of each folder in turn, since there may be millions in all."""
        entries = self._entries(key)
        yield [f"{key}/{name}" for name, is_folder in entries if not is_folder]
        for name in (name for name, is_folder in entries if is_folder):
            yield from self.walk(f"{key}/{name}")

    def remove(self, keys: Sequence[str]) -> None:
        with suppress(FileNotFoundError):
            if keys:
                self._system.rm(self._paths(keys))

    def remove_folder(self, key: str) -> None:
        for keys in self.walk(key):
            self.remove(keys)

    def _entries(self, key: str) -> list[tuple[str, bool]]:
        folder = f"{self.root}/{key}".rstrip("/")
        self._system.invalidate_cache()
        with suppress(FileNotFoundError):
            listed = self._system.ls(folder, detail=True)
            self._system.invalidate_cache()  # the caller shares this instance, and the folder is about to change
            named = [(one["name"].strip("/").removeprefix(folder.strip("/")).strip("/"), one) for one in listed]
            return [(name, one["type"] == "directory") for name, one in named if name]
        return []

    def _paths(self, keys: Sequence[str]) -> list[str]:
        return [f"{self.root}/{key}" for key in keys]


Objects = FolderObjects | UrlObjects


def content_of(objects: Objects, key: str) -> bytes | None:
    with suppress(FileNotFoundError):
        return objects.get([key])[0]
    return None


def begins_with(objects: Objects, key: str, token: bytes) -> bool:
    return (content_of(objects, key) or b"").startswith(token)
