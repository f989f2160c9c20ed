"""An ENVI header's entries.

GDAL's own reader of these refuses a BOM, stops silently at a long line, and guesses what a header leaves open.
"""

import json
import re
from pathlib import Path
from typing import TypeVar

from tiler.errors import SourceError

T = TypeVar("T")

MAX_BYTES = 16 << 20
_COMMENT = re.compile(r"^\s*[;#].*$", re.MULTILINE)
_ENTRY = re.compile(r"^([^=\n{};#]+)=(\s*\{[^{}]*(?:\{[^{}]*\}[^{}]*)*\}|.*)", re.MULTILINE)


class EnviHeader:
    """Keys are in lower case. Values have single spaces, and no braces."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            data = file.read(MAX_BYTES)
        text = "\n".join(data.decode(json.detect_encoding(data), "replace").splitlines())  # what we use is ASCII
        if not _COMMENT.sub("", text).lstrip().upper().startswith("ENVI"):
            raise SourceError(f"{path} is not an ENVI header: its first line is not ENVI. Add it, if that is all.")
        self._values: dict[str, list[str]] = {}
        for key, value in _ENTRY.findall(text):
            key, value = " ".join(key.lower().replace("_", " ").split()), " ".join(value.split())
            if value.startswith("{") and not value.endswith("}"):
                raise SourceError(f"{path} is truncated or corrupt: the brace after '{key} =' is not closed. Close it.")
            value = value[1:-1] if value.startswith("{") else re.split("[;#]", value)[0].strip("\"' ")
            if value.strip():
                self._values.setdefault(key, []).append(value.strip())

    def text(self, key: str) -> str | None:
        values = self._values.get(key, [])
        if len({value.lower() for value in values}) > 1:
            raise SourceError(f"{self.path} gives '{key}' more than once, as {' and '.join(values)}. Keep one.")
        return values[0] if values else None

    def numbers(self, key: str) -> tuple[float, ...]:
        text = self.text(key)
        try:
            return tuple(float(item) for item in (text or "").split(",") if item.strip())
        except ValueError:
            raise self.unusable(key, "numbers") from None

    def whole_number(self, key: str, minimum: int, default: int | None = None) -> int:
        if (text := self.text(key)) is None:
            if default is None:
                raise self.leaves_open(key, "N")
            return default
        if not re.fullmatch(r"\+?[0-9]{1,18}(\.0)?", text) or int(float(text)) < minimum:
            raise self.unusable(key, f"a whole number, {minimum} or more")
        return int(float(text))

    def choice(self, key: str, choices: dict[str, T], advice: str, default: str | None = None) -> T:
        if (text := self.text(key) or default) is None:
            raise self.leaves_open(key, advice)
        if text.lower() not in choices:
            raise self.unusable(key, advice)
        return choices[text.lower()]

    def leaves_open(self, key: str, advice: str) -> SourceError:
        return SourceError(f"{self.path} leaves the layout open: it has no '{key}'. Add the line: {key} = {advice}.")

    def unusable(self, key: str, advice: str) -> SourceError:
        return SourceError(f"{self.path} has '{key} = {self.text(key)}', which cannot be used. Give {advice}.")
